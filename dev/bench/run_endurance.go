package main

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const (
	usualLength = 15 * time.Minute

	createDelays = `CREATE TABLE delays (n bigint PRIMARY KEY, millis float8 NOT NULL)`
	insertDelay  = `INSERT INTO delays VALUES ($1, $2)`
	readDelays   = `SELECT percentile_disc(0.5) WITHIN GROUP (ORDER BY millis), percentile_disc(0.99) WITHIN GROUP (ORDER BY millis)
		FROM delays WHERE n >= $1 AND n < $2`
	// The claims are left out: they are kept for days.
	tablesSize = `SELECT sum(pg_total_relation_size(oid))::bigint FROM pg_class
		WHERE relnamespace = 'eventkit'::regnamespace AND relkind = 'r' AND relname <> 'inbox'`
	// Vacuum frees an index's pages for reuse, but never shortens its file.
	freeSpace = `SELECT coalesce(sum(avail), 0) FROM pg_class c LEFT JOIN pg_index i ON i.indexrelid = c.oid, pg_freespace(c.oid)
		WHERE relnamespace = 'eventkit'::regnamespace AND relkind IN ('r', 'i') AND coalesce(i.indrelid, c.oid) <> 'eventkit.inbox'::regclass`
)

// A phase is a third of the endurance run. Its figures are of its second half, when it has settled.
type phase int

const (
	beforeSnapshot phase = iota
	duringSnapshot
	afterSnapshot
	phases
)

func enduranceSuite() suite {
	before, during, after := contender{"before", beforeSnapshot.run}, contender{"during", duringSnapshot.run}, contender{"after", afterSnapshot.run}
	return suite{{once: true, rows: []row{
		{"rate", "The steady load", report.Rate, before, nobody, report.Target{}},
		{"latency-during", "`Add` to handler, p99, with the snapshot open, against before", report.P99, during, before, report.Target{}},
		{"latency-after", "The same after it has closed", report.P99, after, before, atMost(sameCost)},
		{"size-during", "The tables' greatest size with the snapshot open, against before", report.Tables, during, before, report.Target{}},
		{"size-after", "The same after it has closed", report.Tables, after, before, atMost(flat)},
		{"used-after", "The same without the space that vacuum has freed for reuse", report.Used, after, before, atMost(flat)},
	}}}
}

// run returns the phase's part of the one run that all three share.
func (p phase) run(ctx context.Context, l *lab) (report.Sample, error) {
	if l.endured == nil {
		l.endured = sync.OnceValues(func() ([]report.Sample, error) { return l.endure(ctx) })
	}
	samples, err := l.endured()
	if err != nil {
		return nil, err
	}
	return samples[p], nil
}

// endure runs a pipeline at half of its top rate, with autovacuum on.
func (l *lab) endure(ctx context.Context) ([]report.Sample, error) {
	if err := l.setAutovacuum(ctx, "on"); err != nil {
		return nil, err
	}
	l.afterRun.add(func() { _ = l.setAutovacuum(context.WithoutCancel(ctx), "off") })
	top, err := l.topRate(ctx)
	if err != nil {
		return nil, fmt.Errorf("finding the top rate: %w", err)
	}
	rate := top / 2
	progress("adding %.0f events a second for %s", rate, l.options.length)
	run, err := l.startLoad(ctx, rate, l.options.length)
	if err != nil {
		return nil, err
	}
	if err := run.db.run(ctx, "CREATE EXTENSION pg_freespacemap"); err != nil {
		return nil, err
	}
	var samples []report.Sample
	for p := range phases {
		sample, err := p.watch(run.writer.ctx, run.db, l.options.length/time.Duration(phases))
		if err != nil {
			return nil, err
		}
		sample[report.Rate] = rate
		samples = append(samples, sample)
	}
	if err := run.awaitEnd(); err != nil {
		return nil, err
	}
	for p, sample := range samples {
		var p50, p99 float64
		end, half := (p+1)*run.events/len(samples), run.events/len(samples)/2
		if err := run.db.QueryRow(ctx, readDelays, end-half, end).Scan(&p50, &p99); err != nil {
			return nil, err
		}
		sample[report.Events], sample[report.P50], sample[report.P99] = float64(half), p50, p99
	}
	return samples, run.stop()
}

// watch lets the phase pass, and returns the tables' greatest sizes in its second half.
func (p phase) watch(ctx context.Context, db database, length time.Duration) (report.Sample, error) {
	if p == duringSnapshot {
		closeSnapshot, err := db.openSnapshot(ctx)
		if err != nil {
			return nil, err
		}
		defer closeSnapshot()
	}
	const looks = 20
	start, greatest := time.Now(), report.Sample{}
	for look := 1; look <= looks; look++ {
		if err := sleep(ctx, time.Until(start.Add(length*time.Duration(look)/looks))); err != nil {
			return nil, err
		}
		size, err := db.count(ctx, tablesSize)
		if err != nil {
			return nil, err
		}
		free, err := db.count(ctx, freeSpace)
		if err != nil {
			return nil, err
		}
		tables, used := float64(size)/1e6, float64(size-free)/1e6
		progress("  phase %d: the tables have %.1f MB, and use %.1f", p+1, tables, used)
		if look > looks/2 {
			greatest[report.Tables] = max(greatest[report.Tables], tables)
			greatest[report.Used] = max(greatest[report.Used], used)
		}
	}
	return greatest, nil
}

func (l *lab) setAutovacuum(ctx context.Context, value string) error {
	if _, err := l.admin.Exec(ctx, "ALTER SYSTEM SET autovacuum = "+value); err != nil {
		return err
	}
	_, err := l.admin.Exec(ctx, "SELECT pg_reload_conf()")
	return err
}

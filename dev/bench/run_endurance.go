package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
)

const (
	usualLength = 15 * time.Minute
	// loadInterval is the time between the transactions of a steady load.
	loadInterval = 10 * time.Millisecond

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

// endure sends events through an outbox, Kafka and Handle at half of Handle's top rate, with autovacuum on.
func (l *lab) endure(ctx context.Context) ([]report.Sample, error) {
	top, err := consumerRun{role: roleHandle, backlog: 20_000}.run(ctx, l)
	if err != nil {
		return nil, fmt.Errorf("finding the top rate: %w", err)
	}
	rate := top[report.Rate] / 2
	w := workload{Events: int(rate * l.options.length.Seconds()), Aggregates: aggregates}
	progress("adding %.0f events a second for %s", rate, l.options.length)
	topic, err := l.createTopics(ctx, 1, partitions)
	if err != nil {
		return nil, err
	}
	db, err := l.fresh(ctx, blank)
	if err != nil {
		return nil, err
	}
	if err := db.run(ctx, "CREATE EXTENSION pg_freespacemap"); err != nil {
		return nil, err
	}
	if err := l.setAutovacuum(ctx, "on"); err != nil {
		return nil, err
	}
	l.afterRun.add(func() { _ = l.setAutovacuum(context.WithoutCancel(ctx), "off") })

	group := l.unique()
	consumer, err := l.start(ctx, db, job{Role: roleNoteDelay, Topic: topic, Group: group, Workload: w})
	if err != nil {
		return nil, err
	}
	if err := l.awaitMember(consumer.ctx, group); err != nil {
		return nil, err
	}
	writer, err := l.start(consumer.ctx, db, job{Role: roleLoad, Topic: topic, Workload: w, Length: l.options.length, Unprofiled: true})
	if err != nil {
		return nil, err
	}
	var samples []report.Sample
	for p := range phases {
		sample, err := p.watch(writer.ctx, db, l.options.length/time.Duration(phases))
		if err != nil {
			return nil, err
		}
		sample[report.Rate] = rate
		samples = append(samples, sample)
	}
	err = await(writer.ctx, time.Second, func() (bool, error) {
		handled, err := db.count(ctx, "SELECT count(*) FROM delays")
		return handled == w.Events, err
	})
	if err != nil {
		return nil, fmt.Errorf("waiting for the last events: %w", err)
	}
	for p, sample := range samples {
		var p50, p99 float64
		end, half := (p+1)*w.Events/len(samples), w.Events/len(samples)/2
		if err := db.QueryRow(ctx, readDelays, end-half, end).Scan(&p50, &p99); err != nil {
			return nil, err
		}
		sample[report.Events], sample[report.P50], sample[report.P99] = float64(half), p50, p99
	}
	return samples, errors.Join(writer.stop(), consumer.stop())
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

// load adds the workload evenly over the job's Length, and relays it. An event occurs when it is
// due, so a writer that falls behind shows in the delays.
func (w *worker) load(ctx context.Context) error {
	box, err := w.outbox()
	if err != nil {
		return err
	}
	tasks, ctx := errgroup.WithContext(ctx)
	tasks.Go(func() error { return w.relayFrom(ctx, box) })
	tasks.Go(func() error {
		start, transactions := time.Now(), int(w.Length/loadInterval)
		for i := range transactions {
			due := start.Add(time.Duration(i) * loadInterval)
			if err := sleep(ctx, time.Until(due)); err != nil {
				return err
			}
			var events []event.Any
			for n := i * w.Workload.Events / transactions; n < (i+1)*w.Workload.Events/transactions; n++ {
				events = append(events, event.WithEnvelope(w.Workload.event(n), envelope.Envelope{ID: envelope.NewID(), OccurredAt: due}))
			}
			if err := pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error { return box.Add(ctx, tx, events...) }); err != nil {
				return err
			}
		}
		return nil
	})
	return tasks.Wait()
}

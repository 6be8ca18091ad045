package main

import (
	"context"
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

// Row i of a pruned table has the id i. Ids grow with time, as ULIDs do.
const (
	rowID = `'01J' || lpad(i::text, 23, '0')`

	// The claims are from yesterday: within the default retention, but not within an hour.
	fillClaims = `INSERT INTO eventkit.inbox (event_id, group_name, outcome, finished_at)
		SELECT ` + rowID + `, 'bench', 'handled', now() - interval '1 day' + i * interval '1 ms' FROM generate_series($1::int, $2) i`
	fillKeys = `INSERT INTO eventkit.outbox_keys (event_id, service, expires_at)
		SELECT ` + rowID + `, 'bench', now() - interval '1 day' + i * interval '1 ms' FROM generate_series($1::int, $2) i`
	fillAggregates = `INSERT INTO eventkit.outbox_aggregates (aggregate_id, service, position, latest, added_at)
		SELECT ` + rowID + `, 'bench', i, '&bench.created=' || ` + rowID + `, now() - interval '1 year' FROM generate_series($1::int, $2) i`
)

// pruneRun is a table of expired rows, and the role that prunes it in the order of their ids.
type pruneRun struct {
	role                      role
	table, id, owner, expired string
	until                     int // the rows to time, if not all
}

var (
	pruneClaims = pruneRun{role: roleHandle, table: "inbox", id: "event_id", owner: "group_name", expired: fillClaims}
	// The relay prunes at a fixed pace, so that a million rows would take a minute.
	pruneKeys       = pruneRun{role: roleRelay, table: "outbox_keys", id: "event_id", owner: "service", expired: fillKeys, until: 30_000}
	pruneAggregates = pruneRun{role: roleRelay, table: "outbox_aggregates", id: "aggregate_id", owner: "service", expired: fillAggregates, until: 30_000}
)

func claimsFixture(rows int) fixture { return pruneClaims.fixture(rows) }

func (r pruneRun) fixture(rows int) fixture {
	return fixture{fmt.Sprintf("%d rows in %s", rows, r.table), &blank, func(ctx context.Context, db database) error {
		return db.run(ctx, r.expired, 1, rows)
	}}
}

func (r pruneRun) run(ctx context.Context, l *lab) (report.Sample, error) {
	s, err := l.stream(ctx, workload{Aggregates: 1, Types: 1, Partitions: partitions})
	if err != nil {
		return nil, err
	}
	rows, until := l.size(million), l.shortened(million, r.until)
	db, err := l.fresh(ctx, r.fixture(rows))
	if err != nil {
		return nil, err
	}
	c, err := l.start(ctx, db, job{Role: r.role, Topic: s.topic, Retention: time.Hour, Trace: true})
	if err != nil {
		return nil, err
	}
	start := time.Now()
	exists := fmt.Sprintf(`SELECT count(*) FROM eventkit.%s WHERE %s = (SELECT %s FROM (SELECT $1::int AS i) n) AND %s = 'bench'`, r.table, r.id, rowID, r.owner)
	err = await(c.ctx, 10*time.Millisecond, func() (bool, error) {
		left, err := db.count(ctx, exists, until)
		return left == 0, err
	})
	if err != nil {
		return nil, err
	}
	elapsed, sample := time.Since(start), l.cost(ctx, c.PID(), c.started, until)
	if err := c.stop(); err != nil {
		return nil, err
	}
	left, err := db.count(ctx, "SELECT count(*) FROM eventkit."+r.table)
	if err != nil {
		return nil, err
	}
	if rows-left < until {
		return nil, fmt.Errorf("%d rows were pruned, want at least %d", rows-left, until)
	}
	last, err := c.lastOutcome(ctx)
	sample[report.Events], sample[report.Rate], sample[report.Longest] = float64(until), float64(until)/elapsed.Seconds(), milliseconds(last.Longest)
	return sample, err
}

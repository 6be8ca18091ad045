package main

import (
	"context"
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

// idle counts the statements of a relay or a consumer that has nothing to do.
func idle(r role) trial {
	return func(ctx context.Context, l *lab) (report.Sample, error) {
		s, err := l.stream(ctx, workload{Aggregates: 1, Types: 1, Partitions: partitions})
		if err != nil {
			return nil, err
		}
		db, err := l.fresh(ctx, blank)
		if err != nil {
			return nil, err
		}
		c, err := l.start(ctx, db, job{Role: r, Topic: s.topic, Watch: 3 * time.Second})
		if err != nil {
			return nil, err
		}
		o, err := c.outcome()
		if err != nil {
			return nil, err
		}
		sample := l.cost(ctx, c.PID(), nil, 0)
		sample[report.Statements] = float64(o.Statements) / o.Elapsed.Seconds()
		return sample, c.stop()
	}
}

// addRun is a number of business transactions, with rows already pending or not.
type addRun struct{ events, pending int }

func (r addRun) eventkit(ctx context.Context, l *lab) (report.Sample, error) {
	return r.run(ctx, l, roleAdd, "eventkit.outbox")
}

func (r addRun) plain(ctx context.Context, l *lab) (report.Sample, error) {
	return r.run(ctx, l, roleInsert, "plain_outbox")
}

func (r addRun) run(ctx context.Context, l *lab, role role, table string) (report.Sample, error) {
	f, pending := blank, l.size(r.pending)
	if pending > 0 {
		f = l.outboxFixture(workload{Events: pending, Aggregates: aggregates})
	}
	db, err := l.fresh(ctx, f)
	if err != nil {
		return nil, err
	}
	w := workload{Events: l.size(r.events), Aggregates: aggregates}
	sample, err := l.timed(ctx, db, job{Role: role, Workload: w, Warm: warmUp(w.Events)})
	if err != nil {
		return nil, err
	}
	rows, err := db.count(ctx, "SELECT count(*) FROM "+table)
	if err == nil && rows != pending+w.Events {
		err = fmt.Errorf("%s has %d rows, want %d", table, rows, pending+w.Events)
	}
	return sample, err
}

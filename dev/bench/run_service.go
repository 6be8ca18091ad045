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
		sample := l.cost(c.PID(), nil, 0)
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
	sample, err := l.timed(ctx, db, job{Role: role, Workload: w})
	if err != nil {
		return nil, err
	}
	rows, err := db.count(ctx, "SELECT count(*) FROM "+table)
	if err == nil && rows != pending+w.Events {
		err = fmt.Errorf("%s has %d rows, want %d", table, rows, pending+w.Events)
	}
	return sample, err
}

// consumerRun is a backlog in Kafka for a consumer.
type consumerRun struct {
	role    role
	backlog int
	fewer   int // a slow contender's backlog instead
	until   int // the events to time, if not all
	claims  int // of earlier events, already in the inbox

	slow, worstOrder bool
}

func (r consumerRun) run(ctx context.Context, l *lab) (report.Sample, error) {
	w := workload{Events: l.shortened(r.backlog, r.fewer), Aggregates: aggregates, Types: 1, Partitions: partitions}
	j := job{Role: r.role, WorstOrder: r.worstOrder, Until: min(w.Events, l.shortened(r.backlog, r.until))}
	if r.slow {
		w.Partitions, j.Wait = 1, 10*time.Millisecond
	}
	if r.worstOrder {
		// However small the scale, each aggregate has an event on each topic.
		w.Types = len(eventTypes)
		w.Aggregates = min(aggregates, w.Events/w.Types)
	}
	s, err := l.stream(ctx, w)
	if err != nil {
		return nil, err
	}
	f := blank
	if r.claims > 0 {
		f = claimsFixture(l.size(r.claims))
	}
	db, err := l.fresh(ctx, f)
	if err != nil {
		return nil, err
	}
	j.Topic, j.Workload = s.topic, w
	sample, err := l.timed(ctx, db, j)
	if err != nil {
		return nil, err
	}
	return sample, db.checkEffects(ctx, j.Until, w.Events)
}

// checkEffects fails unless each aggregate's events took effect once, in order and with no gap.
func (db database) checkEffects(ctx context.Context, least, most int) error {
	var applied, wrong int
	switch err := db.QueryRow(ctx, countEffects).Scan(&applied, &wrong); {
	case err != nil:
		return err
	case wrong > 0:
		return fmt.Errorf("%d aggregates had an event lost, repeated or out of order", wrong)
	case applied < least || applied > most:
		return fmt.Errorf("%d events took effect, want %d to %d", applied, least, most)
	}
	return nil
}

package main

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/topics"
)

const (
	// furtherEvents is how many events a run stores beside the others.
	furtherEvents = 10_000
	// spreadOut is the parked events of each aggregate, a dead letter included, if they are no chain.
	spreadOut = 10

	countDead   = `SELECT count(*) FROM eventkit.failures WHERE state = 'dead' AND copy_at IS NULL`
	timeStoring = `WITH first AS (SELECT min(stored_at) AS at FROM eventkit.events WHERE seq > $1)
		SELECT count(*), coalesce(max(stored_at - at), '0') FROM eventkit.events, first WHERE stored_at > at`
)

// parkedRun is a group with events parked behind dead letters: all behind one, or spread out.
type parkedRun struct {
	parked int
	until  int // the events to time as they drain, if not all
	chain  bool
}

func (r parkedRun) workload(l *lab) workload {
	w := workload{Events: l.size(r.parked), Aggregates: 1, Types: 1, Partitions: partitions}
	if !r.chain {
		w.Aggregates = w.Events / spreadOut
	}
	return w
}

// fixture has a real consumer store the backlog, and then publishes further events.
func (r parkedRun) fixture(l *lab) fixture {
	w := r.workload(l)
	key := fmt.Sprintf("%d events parked behind %d dead letters", w.Events, w.Aggregates)
	return fixture{key, &blank, func(ctx context.Context, db database) error {
		s, err := l.newStream(ctx, w)
		if err != nil {
			return err
		}
		l.topicOf[key] = s.topic
		if err := l.createTopic(ctx, topics.DLQ(s.topic), 1); err != nil {
			return err
		}
		c, err := l.start(ctx, db, job{Role: roleHandleBatch, Topic: s.topic, Workload: w, FailFirst: true, Unprofiled: true})
		if err != nil {
			return err
		}
		err = await(c.ctx, 250*time.Millisecond, func() (bool, error) {
			var stored, dead int
			err := db.QueryRow(ctx, "SELECT ("+countStored+"), ("+countDead+")").Scan(&stored, &dead)
			return stored == w.Events && dead == w.Aggregates, err
		})
		if err != nil {
			return err
		}
		if err := c.stop(); err != nil {
			return err
		}
		return l.publish(ctx, s, l.size(furtherEvents))
	}}
}

// park times storing the further events, by the database's stamps on them. Those of the first
// transaction start the clock, so they do not count.
func (r parkedRun) park(ctx context.Context, l *lab) (report.Sample, error) {
	f, further := r.fixture(l), l.size(furtherEvents)
	db, err := l.fresh(ctx, f)
	if err != nil {
		return nil, err
	}
	first, err := db.count(ctx, lastStored)
	if err != nil {
		return nil, err
	}
	c, err := l.start(ctx, db, job{Role: roleHandle, Topic: l.topicOf[f.key], Workload: r.workload(l)})
	if err != nil {
		return nil, err
	}
	err = await(c.ctx, 20*time.Millisecond, func() (bool, error) {
		last, err := db.count(ctx, lastStored)
		return last >= first+further, err
	})
	if err != nil {
		return nil, err
	}
	sample := l.cost(ctx, c.PID(), c.started, further)
	if err := c.stop(); err != nil {
		return nil, err
	}
	var (
		timed   int
		elapsed time.Duration
	)
	if err := db.QueryRow(ctx, timeStoring, first).Scan(&timed, &elapsed); err != nil {
		return nil, err
	}
	if timed == 0 {
		return nil, errors.New("one transaction stored all events: raise -scale")
	}
	sample[report.Events], sample[report.Rate] = float64(timed), float64(timed)/elapsed.Seconds()
	return sample, errors.Join(db.checkStored(ctx, r.workload(l).Events+further), db.checkEffects(ctx, 0, 0))
}

// drain times running the parked events after their dead letters are replayed.
func (r parkedRun) drain(ctx context.Context, l *lab) (report.Sample, error) {
	parked := r.fixture(l)
	db, err := l.fresh(ctx, fixture{parked.key + ", replayed", &parked, replayAll})
	if err != nil {
		return nil, err
	}
	w, topic, until := r.workload(l), l.topicOf[parked.key], l.shortened(r.parked, r.until)
	sample, err := l.timed(ctx, db, job{Role: roleHandle, Topic: topic, Withheld: []string{topic}, Workload: w, Until: until, Warm: warmUp(until)})
	if err != nil {
		return nil, err
	}
	left, err := db.count(ctx, countStored)
	if err != nil {
		return nil, err
	}
	return sample, db.checkEffects(ctx, max(until, w.Events-left), w.Events-left)
}

func replayAll(ctx context.Context, db database) error {
	queue, err := dlq.New(db.Pool, dlq.Config{})
	if err != nil {
		return err
	}
	rows, _ := db.Query(ctx, "SELECT event_id FROM eventkit.failures WHERE state = 'dead' ORDER BY event_id")
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	return queue.Replay(ctx, dlq.Action{Group: service, Actor: "bench", Reason: "to time draining"}, ids...)
}

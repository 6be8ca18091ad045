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
	// parkedEvents is how many events a run parks beside the others.
	parkedEvents = 2000
	// spreadOut is the parked events of each aggregate, a dead letter included, if they are no chain.
	spreadOut = 10

	// Sequence numbers have no index, and counting rows would cost more than the work that is timed.
	lastParked  = `SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence('eventkit.parked', 'seq')::regclass), 0)`
	countParked = `SELECT count(*), count(*) FILTER (WHERE state = 'dead' AND copy_at IS NULL) FROM eventkit.parked`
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

// stream is the backlog to park, and after it the events that a run parks beside those.
func (r parkedRun) stream(ctx context.Context, l *lab) (*stream, error) {
	s, err := l.newStream(ctx, r.workload(l))
	if err != nil {
		return nil, err
	}
	l.parked[s.workload] = s
	if s.middle, err = l.ends(ctx, s.topic); err != nil {
		return nil, err
	}
	return s, l.createTopic(ctx, topics.DLQ(s.topic), 1)
}

// fixture has a real consumer park the backlog.
func (r parkedRun) fixture(l *lab) fixture {
	w := r.workload(l)
	return fixture{fmt.Sprintf("%d events parked behind %d dead letters", w.Events, w.Aggregates), &blank, func(ctx context.Context, db database) error {
		s, err := r.stream(ctx, l)
		if err != nil {
			return err
		}
		c, err := l.start(ctx, db, job{Role: roleHandleBatch, Topic: s.topic, Workload: w, FailFirst: true, Unprofiled: true})
		if err != nil {
			return err
		}
		err = await(c.ctx, 250*time.Millisecond, func() (bool, error) {
			var parked, dead int
			err := db.QueryRow(ctx, countParked).Scan(&parked, &dead)
			return parked == w.Events && dead == w.Aggregates, err
		})
		if err != nil {
			return err
		}
		if err := c.stop(); err != nil {
			return err
		}
		if err := l.publish(ctx, s, l.size(parkedEvents)); err != nil {
			return err
		}
		s.end, err = l.ends(ctx, s.topic)
		return err
	}}
}

// park times parking more events, by the database's stamps on them.
func (r parkedRun) park(ctx context.Context, l *lab) (report.Sample, error) {
	db, err := l.fresh(ctx, r.fixture(l))
	if err != nil {
		return nil, err
	}
	s, more := l.parked[r.workload(l)], l.size(parkedEvents)
	group, err := l.groupAt(ctx, s.topic, s.middle)
	if err != nil {
		return nil, err
	}
	first, err := db.count(ctx, lastParked)
	if err != nil {
		return nil, err
	}
	c, err := l.start(ctx, db, job{Role: roleHandle, Topic: s.topic, Group: group, Workload: s.workload})
	if err != nil {
		return nil, err
	}
	err = await(c.ctx, 20*time.Millisecond, func() (bool, error) {
		last, err := db.count(ctx, lastParked)
		return last >= first+more, err
	})
	if err != nil {
		return nil, err
	}
	sample := l.cost(c.PID(), c.started, more)
	var seconds float64
	err = await(c.ctx, 20*time.Millisecond, func() (bool, error) {
		var parked int
		err := db.QueryRow(ctx, `SELECT count(*), extract(epoch FROM max(parked_at) - min(parked_at))::float8
			FROM eventkit.parked WHERE seq > $1 AND state = 'waiting'`, first).Scan(&parked, &seconds)
		return parked == more, err
	})
	if err != nil {
		return nil, err
	}
	if seconds == 0 {
		return nil, errors.New("one transaction parked all events: raise -scale")
	}
	sample[report.Events], sample[report.Rate] = float64(more), float64(more)/seconds
	if err := c.stop(); err != nil {
		return nil, err
	}
	return sample, db.checkEffects(ctx, 0, 0)
}

// drain times running the parked events after their dead letters are replayed.
func (r parkedRun) drain(ctx context.Context, l *lab) (report.Sample, error) {
	parked := r.fixture(l)
	db, err := l.fresh(ctx, fixture{parked.key + ", replayed", &parked, replayAll})
	if err != nil {
		return nil, err
	}
	s := l.parked[r.workload(l)]
	group, err := l.groupAt(ctx, s.topic, s.end)
	if err != nil {
		return nil, err
	}
	until := l.shortened(r.parked, r.until)
	sample, err := l.timed(ctx, db, job{Role: roleHandle, Topic: s.topic, Group: group, Workload: s.workload, Until: until, Warm: warmUp(until, false)})
	if err != nil {
		return nil, err
	}
	left, err := db.count(ctx, "SELECT count(*) FROM eventkit.parked")
	if err != nil {
		return nil, err
	}
	return sample, db.checkEffects(ctx, max(until, s.Events-left), s.Events-left)
}

func replayAll(ctx context.Context, db database) error {
	queue, err := dlq.New(db.Pool, dlq.Config{})
	if err != nil {
		return err
	}
	rows, _ := db.Query(ctx, "SELECT event_id FROM eventkit.parked WHERE state = 'dead' ORDER BY seq")
	ids, err := pgx.CollectRows(rows, pgx.RowTo[string])
	if err != nil {
		return err
	}
	return queue.Replay(ctx, dlq.Action{Group: service, Actor: "bench", Reason: "to time draining"}, ids...)
}

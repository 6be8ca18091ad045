package main

import (
	"context"
	"fmt"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const (
	// idleSpan is how long an idle consumer's cost is measured.
	idleSpan = 1500 * time.Millisecond

	countClaim = `SELECT count(*) FROM eventkit.inbox WHERE event_id = $1`
	timeClaims = `SELECT count(*), coalesce(max(finished_at) - $1, '0') FROM eventkit.inbox WHERE finished_at >= $1`
)

// snapshotRun is a consumer that runs through all the rounds of its heat, and gets more events
// in each. An open snapshot cannot be copied with its database, and takes too long to age anew.
type snapshotRun struct {
	role       role
	aggregates int
	events     int // of each round
	aged       int // the events that it has handled before, all with a snapshot open
}

// standing is a consumer that outlasts a run.
type standing struct {
	*child
	db     database
	stream *stream
}

func (r snapshotRun) run(ctx context.Context, l *lab) (report.Sample, error) {
	if l.standing[r] == nil {
		s, err := r.prepare(ctx, l)
		if err != nil {
			return nil, err
		}
		l.standing[r] = s
		l.afterHeat.take(&l.afterRun)
		l.afterHeat.add(func() { delete(l.standing, r) })
	}
	s := l.standing[r]
	ctx = whileAlive(ctx, s.Process, string(r.role))
	idle, err := s.db.idleCost(ctx, idleSpan)
	if err != nil {
		return nil, err
	}
	sample, err := s.lap(ctx, l, l.size(r.events))
	if err == nil && idle > 0 {
		sample[report.IdleCPU] = idle
	}
	return sample, err
}

func (r snapshotRun) prepare(ctx context.Context, l *lab) (*standing, error) {
	s := &standing{}
	var err error
	if s.stream, err = l.newStream(ctx, workload{Events: l.size(r.aged), Aggregates: r.aggregates, Types: 1, Partitions: partitions}); err != nil {
		return nil, err
	}
	if s.db, err = l.fresh(ctx, blank); err != nil {
		return nil, err
	}
	j := job{Role: r.role, Topic: s.stream.topic, Workload: s.stream.workload}
	if r.aged > 0 {
		if err := s.age(ctx, l, j); err != nil {
			return nil, err
		}
	}
	j.First = s.stream.published
	if s.child, err = l.start(context.WithoutCancel(ctx), s.db, j); err != nil {
		return nil, err
	}
	l.afterRun.add(func() { _ = s.stop() }) // so that it writes its profile
	_, err = s.lap(whileAlive(ctx, s.Process, string(r.role)), l, warmUp(l.size(r.events)))
	return s, err
}

// age opens a snapshot, and has a consumer of its own handle the stream so far.
func (s *standing) age(ctx context.Context, l *lab, j job) error {
	progress("handling %d events beside a snapshot", s.stream.published)
	closeSnapshot, err := s.db.openSnapshot(ctx)
	if err != nil {
		return err
	}
	l.afterRun.add(closeSnapshot)
	j.DatabaseURL, j.Unprofiled = s.db.url+withoutFlush, true
	c, err := l.start(ctx, s.db, j)
	if err != nil {
		return err
	}
	if err := s.awaitClaims(c.ctx); err != nil {
		return err
	}
	if err := c.stop(); err != nil {
		return err
	}
	return settle(ctx)
}

// lap gives the consumer more events, and times them by their claims. It is frozen while they are published.
func (s *standing) lap(ctx context.Context, l *lab, events int) (report.Sample, error) {
	var start time.Time
	s.Signal(syscall.SIGSTOP)
	err := l.publish(ctx, s.stream, events)
	before := l.usage(ctx, s.PID())
	if err == nil {
		err = s.db.QueryRow(ctx, "SELECT now()").Scan(&start)
	}
	s.Signal(syscall.SIGCONT)
	if err != nil {
		return nil, err
	}
	if err := s.awaitClaims(ctx); err != nil {
		return nil, err
	}
	sample := l.cost(ctx, s.PID(), before, events)

	var (
		timed   int
		elapsed time.Duration
	)
	if err := s.db.QueryRow(ctx, timeClaims, start).Scan(&timed, &elapsed); err != nil {
		return nil, err
	}
	if elapsed == 0 {
		return nil, fmt.Errorf("%d events took no time: raise -scale", events)
	}
	sample[report.Events], sample[report.Rate] = float64(timed), float64(timed)/elapsed.Seconds()
	return sample, nil
}

// awaitClaims waits until the whole stream is handled. Counting claims is costly, so it first waits for the last event's.
func (s *standing) awaitClaims(ctx context.Context) error {
	err := await(ctx, 50*time.Millisecond, func() (bool, error) {
		claims, err := s.db.count(ctx, countClaim, s.stream.lastID)
		return claims > 0, err
	})
	if err != nil {
		return err
	}
	return await(ctx, 200*time.Millisecond, func() (bool, error) {
		claims, err := s.db.count(ctx, countHandled)
		return claims == s.stream.published, err
	})
}

// openSnapshot keeps the database from removing any row that dies from now on, as a long report does.
func (db database) openSnapshot(ctx context.Context) (closeSnapshot func(), err error) {
	tx, err := db.BeginTx(ctx, pgx.TxOptions{IsoLevel: pgx.RepeatableRead})
	if err != nil {
		return nil, err
	}
	closeSnapshot = func() { _ = tx.Rollback(context.WithoutCancel(ctx)) }
	if _, err := tx.Exec(ctx, "SELECT FROM effects"); err != nil {
		closeSnapshot()
		return nil, err
	}
	return closeSnapshot, nil
}

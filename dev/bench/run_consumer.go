package main

import (
	"context"
	"fmt"
	"net/url"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

const (
	handlerWait = 10 * time.Millisecond

	countStored = `SELECT count(*) FROM eventkit.events`
	// Sequence numbers have no index, and counting rows would cost more than the work that is timed.
	lastStored = `SELECT coalesce(pg_sequence_last_value(pg_get_serial_sequence('eventkit.events', 'seq')::regclass), 0)`
)

// consumerRun is a backlog in Kafka for a consumer.
type consumerRun struct {
	role     role
	backlog  int
	fewer    int // a slow contender's backlog instead
	until    int // the events to time, if not all
	claims   int // of earlier events, already in the inbox
	coalesce int

	cold       bool // no warm-up
	slow       bool // the handler waits, and the topic has one partition
	distant    bool // Postgres's replies are delayed
	busy       bool // the handler waits
	single     bool // one aggregate
	worstOrder bool
}

// prepare returns the run's database, and its job.
func (r consumerRun) prepare(ctx context.Context, l *lab) (database, job, error) {
	w := workload{Events: l.shortened(r.backlog, r.fewer), Aggregates: aggregates, Types: 1, Partitions: partitions}
	j := job{Role: r.role, WorstOrder: r.worstOrder, Coalesce: r.coalesce, Until: min(w.Events, l.shortened(r.backlog, r.until))}
	switch {
	case r.slow:
		w.Partitions, j.Wait = 1, handlerWait
	case r.busy:
		j.Wait = handlerWait
	case r.single:
		w.Aggregates = 1
	case r.worstOrder:
		// However small the scale, each aggregate has an event on each topic.
		w.Types, j.AllTypes = len(eventTypes), true
		w.Aggregates = min(aggregates, w.Events/w.Types)
	}
	s, err := l.stream(ctx, w)
	if err != nil {
		return database{}, j, err
	}
	j.Topic, j.Workload = s.topic, w
	f := blank
	if r.claims > 0 {
		f = claimsFixture(l.size(r.claims))
	}
	db, err := l.fresh(ctx, f)
	if err == nil && r.distant {
		j.DatabaseURL, err = l.distant(db)
	}
	return db, j, err
}

// distant returns a URL, good for this run, that reaches db through a proxy which delays its replies.
func (l *lab) distant(db database) (string, error) {
	address, err := url.Parse(db.url)
	if err != nil {
		return "", err
	}
	proxy, err := faultproxy.Start(address.Host)
	if err != nil {
		return "", err
	}
	l.afterRun.add(proxy.Close)
	proxy.Delay(distance)
	address.Host = proxy.Addr()
	return address.String(), nil
}

func (r consumerRun) run(ctx context.Context, l *lab) (report.Sample, error) {
	db, j, err := r.prepare(ctx, l)
	if err != nil {
		return nil, err
	}
	if !r.cold {
		j.Warm = warmUp(j.Until)
	}
	sample, err := l.timed(ctx, db, j)
	if err != nil {
		return nil, err
	}
	if r.role != roleJob {
		return sample, db.checkEffects(ctx, j.Until, j.Workload.Events)
	}
	return sample, db.checkStored(ctx, 0) // the child has checked the jobs' order
}

// behind gives the peak memory of a consumer that is far behind, and the most events that it had stored at once.
func (r consumerRun) behind(ctx context.Context, l *lab) (report.Sample, error) {
	db, j, err := r.prepare(ctx, l)
	if err != nil {
		return nil, err
	}
	c, err := l.start(ctx, db, j)
	if err != nil {
		return nil, err
	}
	most := 0
	err = await(c.ctx, 50*time.Millisecond, func() (bool, error) {
		stored, err := db.count(ctx, countStored)
		most = max(most, stored)
		return len(c.outcomes) > 0, err
	})
	if err != nil {
		return nil, err
	}
	sample := l.cost(ctx, c.PID(), nil, 0)
	sample[report.Events], sample[report.Stored] = float64(j.Until), float64(most)
	if err := c.stop(); err != nil {
		return nil, err
	}
	return sample, db.checkEffects(ctx, j.Until, j.Workload.Events)
}

const (
	// pauseSpan is how long a consumer reads with its handler paused. With -whole it reads to the end.
	pauseSpan = 3 * time.Second

	pauseHandler = `INSERT INTO eventkit.holds (group_name, kind, handler, reason) VALUES ($1, 'pause', $2, 'to measure memory')`
)

// paused gives the peak memory of a consumer that reads its backlog with the handler paused,
// and is then resumed.
func (r consumerRun) paused(ctx context.Context, l *lab) (report.Sample, error) {
	db, j, err := r.prepare(ctx, l)
	if err != nil {
		return nil, err
	}
	if err := db.run(ctx, pauseHandler, service, eventTypes[0]); err != nil {
		return nil, err
	}
	c, err := l.start(ctx, db, j)
	if err != nil {
		return nil, err
	}
	stored, end := 0, time.Now().Add(pauseSpan)
	err = await(c.ctx, 100*time.Millisecond, func() (_ bool, err error) {
		stored, err = db.count(ctx, lastStored)
		return stored >= j.Workload.Events || stored > 0 && !l.options.whole && time.Now().After(end), err
	})
	if err != nil {
		return nil, fmt.Errorf("waiting for the paused handler's events to be stored: %w", err)
	}
	if err := db.checkEffects(ctx, 0, 0); err != nil {
		return nil, fmt.Errorf("during the pause: %w", err)
	}
	if err := db.run(ctx, resumeAll); err != nil {
		return nil, err
	}
	if _, err := c.outcome(); err != nil {
		return nil, err
	}
	sample := l.cost(ctx, c.PID(), nil, 0)
	sample[report.Stored] = float64(stored)
	if err := c.stop(); err != nil {
		return nil, err
	}
	return sample, db.checkEffects(ctx, j.Until, j.Workload.Events)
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

func (db database) checkStored(ctx context.Context, want int) error {
	stored, err := db.count(ctx, countStored)
	if err == nil && stored != want {
		err = fmt.Errorf("%d events are still stored, want %d", stored, want)
	}
	return err
}

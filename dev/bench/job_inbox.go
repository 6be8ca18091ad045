package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/kafka"
)

// Every consumer's effect is this upsert. It also notes a step that does not follow the
// last, which is what an event that is lost, repeated or out of order leaves behind.
const (
	createEffects = `CREATE TABLE effects (review_id bigint PRIMARY KEY, step int NOT NULL, applied int NOT NULL, wrong boolean NOT NULL) WITH (fillfactor = 50)`
	upsertEffect  = `INSERT INTO effects AS e VALUES ($1, $2, 1, $2 <> 0) ON CONFLICT (review_id)
		DO UPDATE SET step = excluded.step, applied = e.applied + 1, wrong = e.wrong OR excluded.step <> e.step + 1`
	countEffects = `SELECT coalesce(sum(applied), 0), count(*) FILTER (WHERE wrong) FROM effects`
	countApplied = `SELECT coalesce(sum(applied), 0) FROM effects`
	// A job that does nothing leaves only its claim.
	countHandled = `SELECT count(*) FROM eventkit.inbox WHERE outcome = 'handled'`
)

// stopwatch times a consumer from the end of its warm-up, or else from its first event.
// Either leaves out joining the group.
type stopwatch struct {
	*worker
	calls   atomic.Int64
	reached chan struct{}

	once    sync.Once
	start   time.Time
	untimed int
}

func (s *stopwatch) begin(untimed int) {
	s.once.Do(func() {
		s.start, s.untimed = time.Now(), untimed
		if s.Warm > 0 {
			s.tell(outcome{})
		}
	})
}

// count takes the events of one call of the handler.
func (s *stopwatch) count(events int) {
	total := int(s.calls.Add(int64(events)))
	before := total - events
	if total > s.Warm {
		s.begin(min(before, s.Warm))
	}
	if before < s.Until && total >= s.Until {
		close(s.reached)
	}
}

// startStopwatch tells the parent once w.Until events have committed.
func (w *worker) startStopwatch(ctx context.Context) *stopwatch {
	s := &stopwatch{worker: w, reached: make(chan struct{})}
	committed := countApplied
	if w.Role == roleJob {
		committed = countHandled
	}
	go func() {
		select {
		case <-s.reached:
		case <-ctx.Done():
			return
		}
		var done int
		err := await(ctx, 2*time.Millisecond, func() (bool, error) {
			err := w.pool.QueryRow(ctx, committed).Scan(&done)
			return done >= w.Until, err
		})
		if err != nil {
			w.logger.Error("counting the effects failed", "error", err)
			return
		}
		w.tell(outcome{Events: done - s.untimed, Elapsed: time.Since(s.start)})
	}()
	return s
}

// apply is the handler of both eventkit and the hand-written consumer.
func (w *worker) apply(ctx context.Context, tx pgx.Tx, watch *stopwatch, r review) error {
	watch.count(1)
	if w.Wait > 0 {
		time.Sleep(w.Wait)
	}
	_, err := tx.Exec(ctx, upsertEffect, r.ReviewID, w.Workload.step(r.N))
	return err
}

func (w *worker) consume(ctx context.Context) error {
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: []string{w.Broker}})
	if err != nil {
		return err
	}
	defer broker.Close()
	consumer, err := inbox.New(w.pool, inbox.Config{Service: service, Retention: w.Retention, Logger: w.logger})
	if err != nil {
		return err
	}
	watch := w.startStopwatch(ctx)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	switch w.Role {
	case roleJob:
		steps := make([]atomic.Int64, w.Workload.Aggregates)
		inbox.HandleJob(consumer, func(_ context.Context, e event.Event[created]) error {
			watch.count(1)
			if n := e.Payload.N; steps[e.Payload.ReviewID].Add(1)-1 != int64(w.Workload.step(n)) {
				fail(fmt.Errorf("the job of event %d ran twice or out of order", n))
			}
			return nil
		})
	case roleHandleBatch:
		inbox.HandleBatch(consumer, func(ctx context.Context, tx pgx.Tx, events []event.Event[created]) error {
			if w.FailFirst {
				return errFirst
			}
			watch.count(len(events))
			var batch pgx.Batch
			for _, e := range events {
				batch.Queue(upsertEffect, e.Payload.ReviewID, w.Workload.step(e.Payload.N))
			}
			return tx.SendBatch(ctx, &batch).Close()
		})
	default:
		handle[created](w, consumer, watch)
	}
	if w.Workload.Types > 1 {
		handle[updated](w, consumer, watch)
		handle[replied](w, consumer, watch)
	}
	source := &regrouped{Broker: broker, group: w.Group}
	if w.WorstOrder {
		source.gate = newGate(w.Topic, w.Workload, func() { watch.begin(0) })
	}
	return cmp.Or(consumer.Run(ctx, source), context.Cause(ctx))
}

var errFirst = dlq.Permanent(errors.New("the benchmark fails each aggregate's first event"))

type reviewEvent interface {
	event.Payload
	content() review
}

func (r review) content() review { return r }

func handle[T reviewEvent](w *worker, consumer *inbox.Consumer, watch *stopwatch) {
	var option inbox.Option
	if w.Coalesce > 0 {
		option = inbox.Coalesce(w.Coalesce)
	}
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
		return w.apply(ctx, tx, watch, e.Payload.content())
	}, option)
}

package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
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

// apply is the handler of both eventkit and the hand-written consumer.
func (w *worker) apply(ctx context.Context, tx pgx.Tx, watch *stopwatch, r review) error {
	watch.count(r)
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
	committed := countApplied
	if w.Role == roleJob {
		committed = countHandled
	}
	watch := w.startStopwatch(ctx, committed)
	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	order := newOrderCheck(w.Workload, w.First, fail)
	switch w.Role {
	case roleJob:
		inbox.HandleJob(consumer, func(_ context.Context, e event.Event[created]) error {
			watch.count(e.Payload.review)
			order.note(e.Payload.N)
			return nil
		})
	case roleAppend:
		// Beside an open snapshot the upsert itself gets slower and slower, which would hide what eventkit does.
		inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[created]) error {
			r := e.Payload
			order.note(r.N)
			_, err := tx.Exec(ctx, insertReview, r.N, r.PlaceID, r.UserID, r.Rating, r.Text)
			return err
		})
	case roleNoteDelay:
		inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[created]) error {
			order.note(e.Payload.N)
			_, err := tx.Exec(ctx, insertDelay, e.Payload.N, milliseconds(time.Since(e.OccurredAt)))
			return err
		})
	case roleHandleBatch:
		inbox.HandleBatch(consumer, func(ctx context.Context, tx pgx.Tx, events []event.Event[created]) error {
			if w.FailFirst {
				return errFirst
			}
			var batch pgx.Batch
			for _, e := range events {
				watch.count(e.Payload.review)
				batch.Queue(upsertEffect, e.Payload.ReviewID, w.Workload.step(e.Payload.N))
			}
			return tx.SendBatch(ctx, &batch).Close()
		})
	default:
		handle[created](w, consumer, watch)
	}
	if w.AllTypes {
		handle[updated](w, consumer, watch)
		handle[replied](w, consumer, watch)
	}
	return cmp.Or(consumer.Run(ctx, gated(broker, watch)), context.Cause(ctx))
}

// orderCheck is for handlers that leave no step in the table of effects.
type orderCheck struct {
	next []atomic.Int64 // each aggregate's event
	fail context.CancelCauseFunc
}

func newOrderCheck(w workload, first int, fail context.CancelCauseFunc) orderCheck {
	c := orderCheck{make([]atomic.Int64, w.Aggregates), fail}
	for n := first; n < first+w.Aggregates; n++ {
		c.next[n%w.Aggregates].Store(int64(n))
	}
	return c
}

func (c orderCheck) note(n int) {
	if c.next[n%len(c.next)].Swap(int64(n+len(c.next))) != int64(n) {
		c.fail(fmt.Errorf("event %d ran twice or out of order", n))
	}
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

package main

import (
	"context"
	"errors"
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

	batchSize = 250 // HandleBatch's default
)

// stopwatch times a consumer from its first event, which leaves out joining the group.
type stopwatch struct {
	once    sync.Once
	start   time.Time
	calls   atomic.Int64
	want    int64
	reached chan struct{}
}

func (s *stopwatch) begin() { s.once.Do(func() { s.start = time.Now() }) }

func (s *stopwatch) count(events int) {
	s.begin()
	if total := s.calls.Add(int64(events)); total >= s.want && total-int64(events) < s.want {
		close(s.reached)
	}
}

// startStopwatch tells the parent once the effects of w.Until events have committed.
func (w *worker) startStopwatch(ctx context.Context) *stopwatch {
	s := &stopwatch{want: int64(w.Until), reached: make(chan struct{})}
	go func() {
		select {
		case <-s.reached:
		case <-ctx.Done():
			return
		}
		var applied, wrong int
		err := await(ctx, 2*time.Millisecond, func() (bool, error) {
			err := w.pool.QueryRow(ctx, countEffects).Scan(&applied, &wrong)
			return applied >= w.Until, err
		})
		if err != nil {
			w.logger.Error("counting the effects failed", "error", err)
			return
		}
		w.tell(outcome{Events: applied, Elapsed: time.Since(s.start)})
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
	if w.Role == roleHandleBatch {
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
	} else {
		handle[created](w, consumer, watch)
	}
	if w.Workload.Types > 1 {
		handle[updated](w, consumer, watch)
		handle[replied](w, consumer, watch)
	}
	source := &regrouped{Broker: broker, group: w.Group}
	if w.WorstOrder {
		source.gate = newGate(w.Topic, w.Workload, watch.begin)
	}
	return consumer.Run(ctx, source)
}

var errFirst = dlq.Permanent(errors.New("the benchmark fails each aggregate's first event"))

type reviewEvent interface {
	event.Payload
	content() review
}

func (r review) content() review { return r }

func handle[T reviewEvent](w *worker, consumer *inbox.Consumer, watch *stopwatch) {
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
		return w.apply(ctx, tx, watch, e.Payload.content())
	})
}

// upserts is the consumer's limit: the handler's SQL with no broker and no claim.
func (w *worker) upserts(ctx context.Context) error {
	size := 1
	if w.Role == roleUpsertBatches {
		size = batchSize
	}
	return w.inLanes(size, func(events []int) error {
		var batch pgx.Batch
		for _, n := range events {
			batch.Queue(upsertEffect, n%w.Workload.Aggregates, w.Workload.step(n))
		}
		return w.pool.SendBatch(ctx, &batch).Close()
	})
}

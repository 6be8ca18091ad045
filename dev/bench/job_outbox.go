package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
)

const (
	createReviews = `CREATE TABLE reviews (id bigint PRIMARY KEY, place_id bigint NOT NULL, user_id bigint NOT NULL, rating int NOT NULL, text text NOT NULL)`
	insertReview  = `INSERT INTO reviews VALUES ($1, $2, $3, $4, $5)`

	createPlainOutbox = `CREATE TABLE plain_outbox (id bigserial PRIMARY KEY, added_at timestamptz NOT NULL DEFAULT now(),
		event_id text NOT NULL, topic text NOT NULL, key text NOT NULL, headers bytea NOT NULL, value bytea NOT NULL)`
	insertPlain = `INSERT INTO plain_outbox (event_id, topic, key, headers, value) VALUES ($1, $2, $3, $4, $5)`
)

func (w *worker) outbox() (*outbox.Outbox, error) {
	return outbox.New(w.pool, outbox.Config{Service: service, Logger: w.logger})
}

func (w *worker) relay(ctx context.Context) error {
	box, err := w.outbox()
	if err != nil {
		return err
	}
	return w.relayFrom(ctx, box)
}

func (w *worker) relayFrom(ctx context.Context, box *outbox.Outbox) error {
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: []string{w.Broker}})
	if err != nil {
		return err
	}
	defer broker.Close()
	return box.Relay(ctx, broker)
}

func (w *worker) add(ctx context.Context) error {
	box, err := w.outbox()
	if err != nil {
		return err
	}
	return w.transact(ctx, func(tx pgx.Tx, n int) error { return box.Add(ctx, tx, w.Workload.event(n)) })
}

// insert is what a service would write by hand: the payload and the basic headers, with no order.
func (w *worker) insert(ctx context.Context) error {
	return w.transact(ctx, func(tx pgx.Tx, n int) error {
		r := w.Workload.review(n)
		value, err := json.Marshal(r)
		if err != nil {
			return err
		}
		headers := fmt.Appendf(nil, `{"Event-Type":%q,"Schema-Version":"1","Source-Service":%q,"Correlation-Id":%q}`, eventTypes[0], service, envelope.NewID())
		_, err = tx.Exec(ctx, insertPlain, envelope.NewID(), w.Topic, r.AggregateID(), headers, value)
		return err
	})
}

// transact times a transaction, with a business row and an event, for each of the workload's events.
func (w *worker) transact(ctx context.Context, publish func(tx pgx.Tx, n int) error) error {
	commit := func(n int) error {
		r := w.Workload.review(n)
		return pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, insertReview, r.N, r.PlaceID, r.UserID, r.Rating, r.Text); err != nil {
				return err
			}
			return publish(tx, n)
		})
	}
	if w.Warm > 0 {
		if err := w.onEachConnection(0, w.Warm, commit); err != nil {
			return err
		}
		w.tell(outcome{})
	}
	start := time.Now()
	if err := w.onEachConnection(w.Warm, w.Workload.Events, commit); err != nil {
		return err
	}
	w.tell(outcome{Events: w.Workload.Events - w.Warm, Elapsed: time.Since(start)})
	return nil
}

// onEachConnection shares the events in [from, to) among as many writers as the pool has
// connections. An aggregate stays with one writer.
func (w *worker) onEachConnection(from, to int, do func(n int) error) error {
	var writers errgroup.Group
	for writer := range poolSize {
		writers.Go(func() (err error) {
			for n := from; n < to && err == nil; n++ {
				if n%w.Workload.Aggregates%poolSize == writer {
					err = do(n)
				}
			}
			return err
		})
	}
	return writers.Wait()
}

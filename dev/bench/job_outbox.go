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

	selectPending = `SELECT id, position, aggregate_id, topic, after, headers, value FROM eventkit.outbox WHERE id > $1 ORDER BY id LIMIT 1000`
	deletePending = `DELETE FROM eventkit.outbox WHERE id = ANY ($1)`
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

// selectAndDelete is the relay's limit: it reads one batch while it deletes the last, and sends nothing.
func (w *worker) selectAndDelete(ctx context.Context) error {
	var (
		deleting              errgroup.Group
		id, position          int64
		aggregate, topic, aft string
		headers, value        []byte
	)
	deleting.SetLimit(1)
	start, events := time.Now(), 0
	for {
		ids := make([]int64, 0, 1000)
		rows, _ := w.pool.Query(ctx, selectPending, id)
		_, err := pgx.ForEachRow(rows, []any{&id, &position, &aggregate, &topic, &aft, &headers, &value}, func() error {
			ids = append(ids, id)
			return nil
		})
		if err != nil {
			return err
		}
		if len(ids) == 0 {
			break
		}
		events += len(ids)
		deleting.Go(func() error {
			_, err := w.pool.Exec(ctx, deletePending, ids)
			return err
		})
	}
	if err := deleting.Wait(); err != nil {
		return err
	}
	w.tell(outcome{Events: events, Elapsed: time.Since(start)})
	return nil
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

// transact commits a business row and an event for each of the workload's events.
func (w *worker) transact(ctx context.Context, publish func(tx pgx.Tx, n int) error) error {
	return w.inLanes(1, func(events []int) error {
		r := w.Workload.review(events[0])
		return pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, insertReview, r.N, r.PlaceID, r.UserID, r.Rating, r.Text); err != nil {
				return err
			}
			return publish(tx, r.N)
		})
	})
}

// inLanes times do over all events, at most batch a call, with a lane for each
// connection. An aggregate stays in one lane.
func (w *worker) inLanes(batch int, do func(events []int) error) error {
	var lanes errgroup.Group
	start := time.Now()
	for lane := range poolSize {
		lanes.Go(func() error {
			var events []int
			for n := range w.Workload.Events {
				if n%w.Workload.Aggregates%poolSize == lane {
					events = append(events, n)
				}
				if len(events) == batch || len(events) > 0 && n == w.Workload.Events-1 {
					if err := do(events); err != nil {
						return err
					}
					events = events[:0]
				}
			}
			return nil
		})
	}
	if err := lanes.Wait(); err != nil {
		return err
	}
	w.tell(outcome{Events: w.Workload.Events, Elapsed: time.Since(start)})
	return nil
}

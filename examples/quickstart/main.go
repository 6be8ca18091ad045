// Quickstart commits a review together with its event, and acts on that event once.
package main

import (
	"context"
	"log"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
)

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	pool := must(pgxpool.New(ctx, os.Getenv("DATABASE_URL")))
	broker := must(kafka.Connect(ctx, kafka.Config{Brokers: strings.Split(os.Getenv("KAFKA_BROKERS"), ",")}))
	defer broker.Close()
	box := must(outbox.New(pool, outbox.Config{Service: "review"}))
	consumer := must(inbox.New(pool, inbox.Config{Service: "quickstart"}))
	check(broker.EnsureTopics(ctx, event.KazMaps.Topics()...))
	check(box.Migrate(ctx))
	must(pool.Exec(ctx, `CREATE TABLE IF NOT EXISTS reviews (id bigint); CREATE TABLE IF NOT EXISTS thanks (review_id bigint)`))

	// The event exists if and only if the transaction commits.
	review := event.ReviewCreated{ReviewID: time.Now().UnixMilli(), PlaceID: 7, UserID: 1234, Rating: 5}
	check(pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO reviews VALUES ($1)`, review.ReviewID); err != nil {
			return err
		}
		return box.Add(ctx, tx, event.New(review))
	}))
	// What the handler writes in tx takes effect once, however often the event is delivered.
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewCreated]) error {
		log.Printf("thanking user %d for review %d", e.Payload.UserID, e.Payload.ReviewID)
		_, err := tx.Exec(ctx, `INSERT INTO thanks VALUES ($1)`, e.Payload.ReviewID)
		return err
	})

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return box.Relay(ctx, broker) })
	group.Go(func() error { return consumer.Run(ctx, broker) })
	check(group.Wait())
}

func must[T any](value T, err error) T { check(err); return value }

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

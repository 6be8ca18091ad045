// Quickstart commits a review together with its event, and acts on that event once.
package main

import (
	"context"
	"errors"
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

const tables = `CREATE TABLE IF NOT EXISTS reviews (id bigint); CREATE TABLE IF NOT EXISTS thanks (review_id bigint)`

// addReview stores a review. Its event exists if and only if the transaction commits.
func addReview(ctx context.Context, pool *pgxpool.Pool, box *outbox.Outbox, review event.ReviewCreated) error {
	return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO reviews VALUES ($1)`, review.ReviewID); err != nil {
			return err
		}
		return box.Add(ctx, tx, event.New(review))
	})
}

// thank handles the event. What it writes in tx takes effect once, however often the event is delivered.
func thank(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewCreated]) error {
	log.Printf("thanking user %d for review %d", e.Payload.UserID, e.Payload.ReviewID)
	_, err := tx.Exec(ctx, `INSERT INTO thanks VALUES ($1)`, e.Payload.ReviewID)
	return err
}

func run(ctx context.Context) error {
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		return err
	}
	defer pool.Close()
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: strings.Split(os.Getenv("KAFKA_BROKERS"), ",")})
	if err != nil {
		return err
	}
	defer broker.Close()
	box, err := outbox.New(pool, outbox.Config{Service: "review"})
	if err != nil {
		return err
	}
	consumer, err := inbox.New(pool, inbox.Config{Service: "quickstart"})
	if err != nil {
		return err
	}
	inbox.Handle(consumer, thank)

	_, err = pool.Exec(ctx, tables)
	if err := errors.Join(err, box.Migrate(ctx), broker.EnsureTopics(ctx, event.KazMaps.Topics()...)); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return box.Relay(ctx, broker) })
	group.Go(func() error { return consumer.Run(ctx, broker) })
	review := event.ReviewCreated{ReviewID: time.Now().UnixMilli(), PlaceID: 7, UserID: 1234, Rating: 5}
	group.Go(func() error { return addReview(ctx, pool, box, review) })
	return group.Wait()
}

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	if err := run(ctx); err != nil {
		log.Fatal(err)
	}
}

package inbox_test

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/kafka"
)

func Example() {
	run := func(ctx context.Context) error {
		pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
		if err != nil {
			return err
		}
		defer pool.Close()
		broker, err := kafka.Connect(ctx, kafka.Config{Brokers: []string{"localhost:9092"}})
		if err != nil {
			return err
		}
		defer func() { _ = broker.Close() }()

		consumer, err := inbox.New(pool, inbox.Config{Service: "notification"})
		if err != nil {
			return err
		}
		if err := consumer.Migrate(ctx); err != nil {
			return err
		}
		inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[event.ReviewReplied]) error {
			_, err := tx.Exec(ctx, `INSERT INTO notifications (review_id) VALUES ($1)`, e.Payload.ReviewID)
			return err
		})
		return consumer.Run(ctx, broker)
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

func ExampleHandleBatch() {
	// Nothing connects before Migrate or Run.
	pool, err := pgxpool.New(context.Background(), "postgres://localhost/places")
	if err != nil {
		log.Fatal(err)
	}
	consumer, err := inbox.New(pool, inbox.Config{Service: "place"})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	inbox.HandleBatch(consumer, func(ctx context.Context, tx pgx.Tx, events []event.Event[event.ReviewCreated]) error {
		var batch pgx.Batch
		for _, e := range events {
			batch.Queue(`INSERT INTO ratings (review_id, rating) VALUES ($1, $2)`, e.Payload.ReviewID, e.Payload.Rating)
		}
		return tx.SendBatch(ctx, &batch).Close()
	})
	for _, spec := range consumer.Handled() {
		fmt.Println(spec.Topic)
	}
	// Output: review.created
}

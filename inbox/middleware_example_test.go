package inbox_test

import (
	"context"
	"log"
	"os"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/topics"
)

func ExampleMiddleware() {
	// The service has these already.
	var (
		router     *message.Router
		publisher  message.Publisher
		subscriber message.Subscriber
	)
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
	if err != nil {
		log.Fatal(err)
	}
	consumer, err := inbox.New(pool, inbox.Config{Service: "notification"})
	if err != nil {
		log.Fatal(err)
	}
	if err := consumer.Migrate(ctx); err != nil {
		log.Fatal(err)
	}
	deadLetters, err := dlq.Middleware(publisher, dlq.MiddlewareConfig{Group: "notification"})
	if err != nil {
		log.Fatal(err)
	}

	router.AddMiddleware(deadLetters, inbox.Middleware(consumer))
	router.AddConsumerHandler("notify", topics.ReviewReplied, subscriber, func(msg *message.Message) error {
		e, err := inbox.Decode[event.ReviewReplied](msg)
		if err != nil {
			return err
		}
		tx, _ := inbox.TxFromContext(msg.Context())
		_, err = tx.Exec(msg.Context(), `INSERT INTO notifications (review_id) VALUES ($1)`, e.Payload.ReviewID)
		return err
	})
}

package dlq_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/pubsub/gochannel"

	"github.com/kazmaps/eventkit/dlq"
)

func ExampleMiddleware() {
	broker := gochannel.NewGoChannel(gochannel.Config{Persistent: true}, nil)
	deadLetters, err := dlq.Middleware(broker, dlq.MiddlewareConfig{
		Group:  "notification",
		Retry:  dlq.Retry{Attempts: 3, Initial: time.Millisecond},
		Logger: slog.New(slog.DiscardHandler),
	})
	if err != nil {
		log.Fatal(err)
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	if err != nil {
		log.Fatal(err)
	}
	router.AddMiddleware(deadLetters)
	router.AddConsumerHandler("notify", "review.replied", broker, func(*message.Message) error {
		return errors.New("no such user")
	})
	go func() { _ = router.Run(context.Background()) }()
	defer router.Close()

	letters, _ := broker.Subscribe(context.Background(), "review.replied.dlq")
	_ = broker.Publish("review.replied", message.NewMessage("event-1", []byte(`{}`)))
	letter := <-letters
	letter.Ack()
	fmt.Println(letter.UUID, letter.Metadata["Dlq-Attempts"], letter.Metadata["reason_poisoned"])
	// Output: event-1 3 no such user
}

// Courier is a consumer of another stack's records, to be built against the released commit.
// Its arguments are a database URL, a schema, a broker, a topic and a group.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"os/signal"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/kafka"
)

type delivered struct {
	Parcel int64  `json:"parcel_id,omitempty"`
	Note   string `json:"note,omitempty"`
}

func (delivered) Spec() event.Spec {
	return event.Spec{Type: "delivered", Topic: os.Args[4], Publisher: "courier", External: true}
}
func (p delivered) AggregateID() string { return fmt.Sprint("parcel:", p.Parcel) }

func main() {
	ctx, _ := signal.NotifyContext(context.Background(), os.Interrupt)
	pool, poolErr := pgxpool.New(ctx, os.Args[1])
	broker, brokerErr := kafka.Connect(ctx, kafka.Config{Brokers: os.Args[3:4]})
	consumer, err := inbox.New(pool, inbox.Config{Service: "shop", Schema: os.Args[2], Group: os.Args[5]})
	if err := errors.Join(poolErr, brokerErr, err); err != nil {
		log.Fatal(err)
	}
	defer broker.Close()
	inbox.Handle(consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[delivered]) error {
		if e.CorrelationID == "broken" {
			return dlq.Permanent(errors.New("a bug"))
		}
		_, err := tx.Exec(ctx, `INSERT INTO deliveries (effect) VALUES ($1)`, fmt.Sprintf("old %s %s", e.AggregateID, e.Payload.Note))
		return err
	})
	if err := consumer.Run(ctx, broker); err != nil {
		log.Fatal(err)
	}
}

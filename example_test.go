package eventkit_test

import (
	"context"
	"fmt"
	"log"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

type ParcelSent struct {
	ParcelID int64 `json:"parcel_id"`
}

func (ParcelSent) Spec() event.Spec      { return event.Spec{Type: "parcel.sent", Publisher: "shop"} }
func (p ParcelSent) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }

func Example() {
	defer testenv.SetUpExample()() // sets DATABASE_URL and KAFKA_BROKERS

	// A real service stops on a signal: signal.NotifyContext(ctx, os.Interrupt, syscall.SIGTERM).
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	s, err := eventkit.Open(ctx, eventkit.Config{Service: "shop", Topics: event.MustCatalog(ParcelSent{}).Topics()})
	if err != nil {
		log.Fatal(err)
	}
	defer s.Close()

	inbox.Handle(s.Consumer, func(_ context.Context, _ pgx.Tx, e event.Event[ParcelSent]) error {
		fmt.Println("charging for parcel", e.Payload.ParcelID)
		stop()
		return nil
	})
	err = pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error {
		return s.Outbox.Add(ctx, tx, event.New(ParcelSent{ParcelID: 7}))
	})
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println("stopped:", s.Run(ctx))
	// Output:
	// charging for parcel 7
	// stopped: <nil>
}

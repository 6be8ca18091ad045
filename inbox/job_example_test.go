package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"log/slog"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// serve opens a service on servers of its own, adds the events, and runs it until stop is called.
func serve(register func(c *inbox.Consumer, stop func()), events ...event.Any) {
	defer testenv.SetUpExample()()
	must := func(err error) {
		if err != nil {
			log.Fatal(err)
		}
	}
	ctx, stop := context.WithCancel(context.Background())
	defer stop()
	topics := event.MustCatalog(opened{}, closed{}).Topics()
	s, err := eventkit.Open(ctx, eventkit.Config{Service: "doors", Topics: topics, Logger: slog.New(slog.DiscardHandler)})
	must(err)
	defer s.Close()
	register(s.Consumer, stop)
	must(pgx.BeginFunc(ctx, s.Pool, func(tx pgx.Tx) error { return s.Outbox.Add(ctx, tx, events...) }))
	must(s.Run(ctx))
}

// Both handlers call one provider, which takes one message at a time and 100 a second.
func ExampleShared() {
	serve(func(consumer *inbox.Consumer, stop func()) {
		sms := inbox.Shared("sms", inbox.RateLimit(100, time.Second), inbox.Concurrency(1))
		inbox.HandleJob(consumer, func(_ context.Context, e event.Event[opened]) error {
			fmt.Println("texting that", e.AggregateID, "is open")
			return nil
		}, sms)
		inbox.HandleJob(consumer, func(_ context.Context, e event.Event[closed]) error {
			fmt.Println("texting that", e.AggregateID, "is closed")
			stop()
			return nil
		}, sms)
	}, opening("a1"), closing("a2"))
	// Output:
	// texting that a is open
	// texting that a is closed
}

// One call takes three events, and fails one of them.
func ExampleHandleJobBatch() {
	serve(func(consumer *inbox.Consumer, stop func()) {
		inbox.HandleJobBatch(consumer, func(_ context.Context, events []event.Event[opened]) error {
			fmt.Println("indexing", len(events), "doors")
			at := slices.IndexFunc(events, func(e event.Event[opened]) bool { return e.AggregateID == "b" })
			return inbox.BatchErrors{events[at].ID: dlq.Permanent(errors.New("no such door"))}
		}, inbox.BatchSize(3), inbox.Linger(time.Minute))

		consumer.OnFailure(func(_ context.Context, f inbox.Failure) {
			fmt.Println(f.Envelope.AggregateID, "failed:", f.Err)
			stop()
		})
	}, opening("a1"), opening("b1"), opening("c1"))
	// Output:
	// indexing 3 doors
	// b failed: no such door
}

// The job gets the events of every topic that begins with "door.", in their aggregate's order.
func ExampleHandleRawJob() {
	serve(func(consumer *inbox.Consumer, stop func()) {
		inbox.HandleRawJob(consumer, []string{"door.*"}, func(_ context.Context, e inbox.Raw) error {
			fmt.Printf("%s %s\n", e.Record.Topic, e.Record.Value)
			if e.Record.Topic == "door.closed" {
				stop()
			}
			return nil
		})
	}, opening("a1"), closing("a2"))
	// Output:
	// door.opened {"name":"a1"}
	// door.closed {"name":"a2"}
}

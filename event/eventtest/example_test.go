package eventtest_test

import (
	"context"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/event/eventtest/servers"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/outbox"
)

// The helpers need a testing.TB, so this example is the body of a test.
func Example() { _ = aReplyNotifies }

func aReplyNotifies(t *testing.T) {
	ctx, pool, broker := t.Context(), servers.Pool(t), eventtest.NewBroker(t)
	box := broker.Outbox(pool, outbox.Config{Service: "review"})
	consumer, err := inbox.New(pool, inbox.Config{Service: "notification"})
	if err != nil {
		t.Fatal(err)
	}
	notified := make(chan int64, 1)
	inbox.Handle(consumer, func(_ context.Context, _ pgx.Tx, e event.Event[event.ReviewReplied]) error {
		notified <- e.Payload.ReviewID
		return nil
	})
	broker.Run(consumer)

	reply := event.ReviewReplied{ReviewID: 1001, PlaceID: 7, ReplyUserID: 88}
	if err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		err := box.Add(ctx, tx, event.New(reply))
		eventtest.AssertAdded(t, tx, reply)
		return err
	}); err != nil {
		t.Fatal(err)
	}
	broker.Wait()
	if len(notified) != 1 || <-notified != 1001 {
		t.Error("the reply was not notified")
	}
}

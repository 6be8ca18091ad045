package recipes

import (
	"context"
	"errors"
	"testing"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAMailThatFailsHoldsNothingBackInAnotherGroup(t *testing.T) {
	setUpServers(t)
	s := open(t)
	mailCustomer := func(context.Context, event.Event[ParcelSent]) error {
		return dlq.Permanent(errors.New("no such address"))
	}

	inbox.Handle(s.Consumer, charge)     // parcel.sent
	inbox.Handle(s.Consumer, closeOrder) // parcel.delivered, which must come after the charge

	inbox.HandleJob(s.Group("shop-mail"), mailCustomer) // parcel.sent again

	run(t, s)
	publish(t, s, ParcelSent{1})
	queue, err := dlq.New(s.Pool, dlq.Config{})
	testenv.Check(t, err)
	testenv.Eventually(t, "the mail is a dead letter", func() bool {
		letters, err := queue.List(t.Context(), dlq.Filter{})
		testenv.Check(t, err)
		return len(letters) == 1
	})
	publish(t, s, ParcelDelivered{1})
	awaitEffects(t, s, "charge parcel:1", "close parcel:1")
}

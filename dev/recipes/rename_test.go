package recipes

import (
	"testing"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/outbox"
)

// beforeTheRename leaves the shop stopped, with parcel 1 charged and its delivery still in the outbox.
func beforeTheRename(t *testing.T) {
	setUpServers(t)
	s := open(t)
	inbox.Handle(s.Consumer, charge)
	inbox.Handle(s.Consumer, closeOrder)
	stop := run(t, s)
	publish(t, s, ParcelSent{1})
	awaitEffects(t, s, "charge parcel:1")
	stop()
	publish(t, s, ParcelDelivered{1})
}

func TestANewNameRepeatsEventsAndLeavesTheOldOutbox(t *testing.T) {
	beforeTheRename(t)
	s := openAs(t, eventkit.Config{Service: "store"})
	inbox.Handle(s.Consumer, charge)
	inbox.Handle(s.Consumer, closeOrder)
	stop := run(t, s)
	awaitEffects(t, s, "charge parcel:1", "charge parcel:1")
	stop()
	var left int
	if err := s.Pool.QueryRow(t.Context(), `SELECT count(*) FROM eventkit.outbox_pending`).Scan(&left); err != nil || left != 1 {
		t.Errorf("the old outbox has %d rows (%v), want 1", left, err)
	}
}

func TestAServiceThatKeepsItsOldNamesGoesOnWhereItWas(t *testing.T) {
	beforeTheRename(t)

	config := eventkit.Config{
		Service: "store",
		Inbox:   inbox.Config{Group: "shop"},
		Outbox:  outbox.Config{Service: "shop"}, // as in its events' Spec.Publisher
	}

	s := openAs(t, config)
	inbox.Handle(s.Consumer, charge)
	inbox.Handle(s.Consumer, closeOrder)
	run(t, s)
	publish(t, s, ParcelSent{1})
	awaitEffects(t, s, "charge parcel:1", "close parcel:1", "charge parcel:1")
}

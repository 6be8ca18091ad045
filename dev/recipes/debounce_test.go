package recipes

import (
	"context"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/inbox"
)

type (
	ParcelEdited struct {
		ParcelID int64 `json:"parcel_id"`
	}
	EditsSettled struct {
		ParcelID int64 `json:"parcel_id"`
	}
)

func (ParcelEdited) Spec() event.Spec      { return event.Spec{Type: "parcel.edited", Publisher: "shop"} }
func (p ParcelEdited) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }

func (EditsSettled) Spec() event.Spec      { return event.Spec{Type: "edits.settled", Publisher: "shop"} }
func (p EditsSettled) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }

func TestABurstOfEditsPrintsOneLabel(t *testing.T) {
	s, broker := withOwnClock(t)
	printLabel := record[EditsSettled]("label")

	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, e event.Event[ParcelEdited]) error {
		settled := event.New(EditsSettled{ParcelID: e.Payload.ParcelID})
		return s.Outbox.Schedule(ctx, tx, "settle:"+e.AggregateID, time.Now().Add(time.Hour), settled)
	})
	inbox.Handle(s.Consumer, printLabel) // edits.settled

	broker.Run(s.Consumer)
	publish(t, s, ParcelEdited{2})
	for range 3 {
		publish(t, s, ParcelEdited{1})
		broker.Advance(40 * time.Minute)
	}
	awaitEffects(t, s, "label parcel:2")
	broker.Advance(24 * time.Hour)
	awaitEffects(t, s, "label parcel:2", "label parcel:1")
	if settled := eventtest.Published[EditsSettled](broker); len(settled) != 2 {
		t.Errorf("four edits of two parcels settled %d times", len(settled))
	}
}

package event_test

import (
	"context"
	"fmt"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/topics"
)

type TableReserved struct {
	BookingID int64   `json:"booking_id"`
	Guests    int     `json:"guests"`
	Note      *string `json:"note,omitempty"`
}

func (TableReserved) Spec() event.Spec {
	return event.Spec{
		Type: topics.Name("booking", "table", "reserved"), Version: "1",
		Publisher: "booking", Consumers: []string{"notification"},
		Purpose: "A guest reserved a table.",
	}
}

func (p TableReserved) AggregateID() string { return fmt.Sprint("booking:", p.BookingID) }

func Example() {
	e := event.New(TableReserved{BookingID: 12, Guests: 4})

	// The outbox and the inbox make these two calls for a service.
	records, _ := event.Encode(context.Background(), "booking", e)
	received, _ := event.Decode[TableReserved](records[0])

	fmt.Printf("%s %s %s\n", records[0].Topic, records[0].Key, records[0].Value)
	fmt.Println(received.ID == e.ID, received.Payload.Guests)
	// Output:
	// kazmaps.booking.table.reserved booking:12 {"booking_id":12,"guests":4}
	// true 4
}

func ExampleWithIdempotencyKey() {
	first := event.New(TableReserved{BookingID: 12, Guests: 4}, event.WithIdempotencyKey("request-7"))
	retry := event.New(TableReserved{BookingID: 12, Guests: 4}, event.WithIdempotencyKey("request-7"))
	fmt.Println(first.ID == retry.ID)
	// Output: true
}

// ParcelDelivered comes from a courier's system, which knows nothing of eventkit.
type ParcelDelivered struct {
	ParcelID int64 `json:"parcel_id"`
}

func (ParcelDelivered) Spec() event.Spec {
	return event.Spec{Type: "kazmaps.courier.parcel.delivered", Publisher: "courier", External: true, IDHeader: "Message-Id"}
}

func (p ParcelDelivered) AggregateID() string { return fmt.Sprint("parcel:", p.ParcelID) }

func ExampleDecode() {
	// As Kafka Connect writes it, with the publisher's own id in a header.
	e, err := event.Decode[ParcelDelivered](envelope.Record{
		Topic:   "kazmaps.courier.parcel.delivered",
		Headers: map[string]string{"Message-Id": "77"},
		Value:   []byte(`{"schema":{"type":"struct"},"payload":{"parcel_id":5}}`),
	})
	fmt.Println(e.ID, e.AggregateID, err)
	// Output: kazmaps.courier.parcel.delivered:77 parcel:5 <nil>
}

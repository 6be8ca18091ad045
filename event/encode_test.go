package event_test

import (
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
)

var review = event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5}

func encode(t testing.TB, e event.Any) []envelope.Record {
	t.Helper()
	_, spec, err := event.Describe(e)
	if err != nil {
		t.Fatal(err)
	}
	records, err := event.Encode(t.Context(), spec.Publisher, e)
	if err != nil {
		t.Fatal(err)
	}
	return records
}

var errNoStars = errors.New("stars is 0")

type reviewV2 struct {
	ReviewID int64 `json:"review_id"`
	Stars    int   `json:"stars"`
}

func (reviewV2) Spec() event.Spec {
	return event.Spec{Type: "review.created", Topic: "kazmaps.review.review.created.v2", Version: "2.1", Publisher: "review"}
}

func (p reviewV2) AggregateID() string {
	return event.ReviewCreated{ReviewID: p.ReviewID}.AggregateID()
}

// Validate has a pointer receiver, which must not keep it from running.
func (p *reviewV2) Validate() error {
	if p.Stars == 0 {
		return errNoStars
	}
	return nil
}

type ticketSold struct {
	EventID   string `json:"eventId"`
	EventName string `json:"eventName"`
}

func (ticketSold) Spec() event.Spec    { return event.Spec{Type: "ticket.sold", Publisher: "review"} }
func (ticketSold) AggregateID() string { return "ticket:1" }

func TestEncodeTakesItsOriginFromTheContext(t *testing.T) {
	t.Parallel()
	cause := envelope.Envelope{ID: "cause", CorrelationID: "request", TraceParent: "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"}
	e := event.New(review, event.WithIdempotencyKey("k"))
	records, err := event.Encode(envelope.WithCause(t.Context(), cause), "review", e)
	if err != nil || len(records) != 1 {
		t.Fatal(records, err)
	}
	want := e
	want.CausationID, want.CorrelationID, want.TraceParent, want.Source = "cause", "request", cause.TraceParent, "review"
	if got, err := event.Decode[event.ReviewCreated](records[0]); got != want || err != nil {
		t.Errorf("got %#v, %v, want %#v", got, err, want)
	}
	if _, listed := records[0].Headers["Schema-Versions"]; listed {
		t.Error("one schema needs no Schema-Versions")
	}
}

func TestIdempotencyKeyTypeAndAggregateDetermineTheID(t *testing.T) {
	t.Parallel()
	id := func(p event.Payload, key string) string { return event.New(p, event.WithIdempotencyKey(key)).ID }
	// Pinned: a request retried across an upgrade must remain one event.
	const want = "2GA6HDMCE15Z3YTGPAX64TDVAP"
	if got := id(review, "k"); got != want || id(reviewV2{ReviewID: 1001}, "k") != want {
		t.Errorf("got %s, want %s in every version", got, want)
	}
	seen := map[string]bool{want: true}
	for _, other := range []string{
		id(review, "other"), id(event.ReviewCreated{ReviewID: 100}, "1k"), id(event.ReviewDeleted{ReviewID: 1001}, "k"),
		id(review, ""), id(review, ""),
	} {
		if seen[other] {
			t.Errorf("id %s is repeated", other)
		}
		seen[other] = true
	}
}

func TestAlsoAsSharesOneIdentityHighestVersionFirst(t *testing.T) {
	t.Parallel()
	v2 := reviewV2{1001, 5}
	for _, e := range []event.Any{event.New(review, event.AlsoAs(v2)), event.New(v2, event.AlsoAs(review))} {
		records := encode(t, e)
		if len(records) != 2 || records[0].Topic != v2.Spec().Topic || records[1].Topic != "review.created" {
			t.Fatalf("got %+v", records)
		}
		newer, errNewer := event.Decode[reviewV2](records[0])
		older, errOlder := event.Decode[event.ReviewCreated](records[1])
		newer.SchemaVersion = older.SchemaVersion
		if errors.Join(errNewer, errOlder) != nil || newer.Envelope != older.Envelope || newer.Payload != v2 || older.Payload != review {
			t.Errorf("got %#v, %v and %#v, %v", newer, errNewer, older, errOlder)
		}
		for _, r := range records {
			if got := r.Headers["Schema-Versions"]; got != "2.1,1" {
				t.Errorf("got Schema-Versions %q", got)
			}
		}
	}
}

func TestEncodeRefusesWithTheCause(t *testing.T) {
	t.Parallel()
	type E = event.Event[event.ReviewCreated]
	edited := func(edit func(*E)) E {
		e := event.New(review)
		edit(&e)
		return e
	}
	for _, c := range []struct {
		e    event.Any
		want string
	}{
		{nil, "event is nil"},
		{(*E)(nil), "event is nil"},
		{event.New[event.Payload](nil), "payload is nil"},
		{event.New(&review), "is a pointer: use event.ReviewCreated"},
		{event.New((*event.ReviewCreated)(nil)), "is a pointer"},
		{E{Payload: review}, "make the event with event.New"},
		{event.New(event.UserUnbanned{UserID: 1}), `user.unbanned: its publisher is "user", so service "review" may not add it`},
		{edited(func(e *E) { e.Payload.ReviewID++ }), "AggregateID differs"},
		{edited(func(e *E) { e.Type = "other" }), `has type "other"`},
		{edited(func(e *E) { e.SchemaVersion = "2" }), "want major version 1"},
		{edited(func(e *E) { e.OccurredAt = time.Time{} }), "OccurredAt is not set"},
		{edited(func(e *E) { e.CorrelationID = "a\nb" }), "CorrelationID contains a control character"},
		{event.New(review, event.WithIdempotencyKey(strings.Repeat("k", 256))), "IdempotencyKey is 256 bytes"},
		{event.New(review, event.AlsoAs(nil)), "AlsoAs: payload is nil"},
		{event.New(review, event.AlsoAs(review)), "repeats major version 1"},
		{event.New(review, event.AlsoAs(reviewV2{2, 5})), "another aggregate id"},
		{event.New(review, event.AlsoAs(event.ReviewDeleted{ReviewID: 1001})), "want the same type"},
		{event.New(review, event.AlsoAs(reviewV2{1001, 0})), "version 2.1: stars is 0"},
		{event.New(ticketSold{"concert-1", "ticket.sold"}), "would take the payload's eventId"},
	} {
		records, err := event.Encode(t.Context(), "review", c.e)
		wantError(t, err, c.want)
		if records != nil {
			t.Errorf("%s: got records too", c.want)
		}
	}
	if _, err := event.Encode(t.Context(), "review", event.New(reviewV2{ReviewID: 1})); !errors.Is(err, errNoStars) {
		t.Errorf("got %v, want Validate's own error", err)
	}
	encode(t, event.New(ticketSold{"concert-1", "A concert"}))
}

func BenchmarkEncode(b *testing.B) {
	b.ReportAllocs()
	for b.Loop() {
		if _, err := event.Encode(b.Context(), "review", event.New(review)); err != nil {
			b.Fatal(err)
		}
	}
}

package event_test

import (
	"encoding/json"
	"reflect"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
)

// legacy is a record as services without this library send it.
func legacy(value string) envelope.Record {
	return envelope.Record{Topic: "review.created", Key: []byte("1001"), Value: []byte(value), Headers: map[string]string{
		"Event-Type": "review.created", "Schema-Version": "1", "Source-Service": "review", "Correlation-Id": "c1",
		"Published-At": "2026-10-15T05:00:00.5Z", "traceparent": "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
		"_watermill_message_uuid": "uuid-1",
	}}
}

const reviewJSON = `{"review_id":1001,"place_id":7,"user_id":1234,"rating":5}`

func TestALegacyRecordIsAnOrdinaryEventAndWriteRulesDoNotApply(t *testing.T) {
	t.Parallel()
	r := legacy(`{"review_id":1001,"place_id":7,"user_id":1234,"rating":9,"added_later":true}`)
	r.Headers["Schema-Version"] = "1.3"
	e, err := event.Decode[event.ReviewCreated](r)
	if err != nil || e.ID != "uuid-1" || e.AggregateID != "review:1001" || e.Payload.Rating != 9 || e.OccurredAt.Unix() != 1792040400 {
		t.Errorf("got %#v, %v", e, err)
	}
}

func TestAnExternalEventNeedsNoHeaders(t *testing.T) {
	t.Parallel()
	e, err := event.Decode[event.ModerationApproved](envelope.Record{Topic: "moderation.approved", Offset: 4, Value: []byte(`{"photo_id":8}`)})
	if err != nil || e.ID != "moderation.approved/0/4" || e.Type != "moderation.approved" || e.SchemaVersion != "1" || e.AggregateID != "photo:8" {
		t.Errorf("got %#v, %v", e, err)
	}
}

func TestDecodeNamesTheCauseAndKeepsTheIdentity(t *testing.T) {
	t.Parallel()
	type R = envelope.Record
	for want, spoil := range map[string]func(*R){
		"has no type":                        func(r *R) { delete(r.Headers, "Event-Type") },
		`has type "review.deleted"`:          func(r *R) { r.Headers["Event-Type"] = "review.deleted" },
		"has no schema version":              func(r *R) { delete(r.Headers, "Schema-Version") },
		"version 2, want major version 1":    func(r *R) { r.Headers["Schema-Version"] = "2" },
		`version "latest" is not a number`:   func(r *R) { r.Headers["Schema-Version"] = "latest" },
		"tombstone":                          func(r *R) { r.Value = nil },
		"not valid JSON":                     func(r *R) { r.Value = r.Value[:20] },
		"review.created: user_id is missing": func(r *R) { r.Value = []byte(`{"review_id":1001,"place_id":7}`) },
	} {
		r := legacy(reviewJSON)
		spoil(&r)
		e, err := event.Decode[event.ReviewCreated](r)
		wantError(t, err, want)
		if e.ID != "uuid-1" || e.AggregateID != "1001" || e.Payload != (event.ReviewCreated{}) {
			t.Errorf("%s: got %#v", want, e)
		}
	}
	_, err := event.Decode[*event.ReviewCreated](legacy(reviewJSON))
	wantError(t, err, "is a pointer")
}

func TestAnEventsJSONIsTheDocumentWithItsPayload(t *testing.T) {
	t.Parallel()
	const document = `{"eventId":"uuid-1","eventName":"review.created","version":"1","aggregateId":"review:1001","correlationId":"c1",` +
		`"idempotencyKey":"uuid-1","occurredAt":"2026-10-15T05:00:00.5Z","review_id":1001,"place_id":7,"user_id":1234,"rating":5}`
	e, _ := event.Decode[event.ReviewCreated](legacy(reviewJSON))
	if got, err := json.Marshal(e); string(got) != document {
		t.Errorf("got %s, %v", got, err)
	}
	var back event.Event[event.ReviewCreated]
	if err := json.Unmarshal([]byte(document), &back); err != nil || back.Payload != review || back.ID != e.ID || !back.OccurredAt.Equal(e.OccurredAt) {
		t.Errorf("got %#v, %v", back, err)
	}
	wantError(t, json.Unmarshal([]byte(reviewJSON), &back), "not an event document")
	wantError(t, json.Unmarshal([]byte(strings.Replace(document, "rating", "stars", 1)), &back), "rating is missing")
	wantError(t, json.Unmarshal([]byte(document), new(event.Event[event.ReviewDeleted])), `has type "review.created"`)
}

func TestEventsRoundTripInBothForms(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(rt *rapid.T) {
		e := event.New(event.PhotoTagged{
			PhotoID: rapid.Int64Min(1).Draw(rt, "photo"), PlaceID: rapid.Int64Min(0).Draw(rt, "place"),
			Tags: rapid.SliceOf(rapid.OneOf(rapid.String(), rapid.Just("eventId"), rapid.Just(`\u0065`))).Draw(rt, "tags"),
		})
		document, err := json.MarshalIndent(e, "", "\t")
		if err != nil {
			rt.Fatal(err)
		}
		for _, r := range []envelope.Record{encode(t, e)[0], {Value: document}} {
			got, err := event.Decode[event.PhotoTagged](r)
			if err != nil || !reflect.DeepEqual(got.Payload, e.Payload) || got.ID != e.ID || got.AggregateID != e.AggregateID || !got.OccurredAt.Equal(e.OccurredAt) {
				rt.Fatalf("%s: got %#v, %v", r.Value, got, err)
			}
		}
	})
}

func BenchmarkDecode(b *testing.B) {
	r := encode(b, event.New(review))[0]
	b.ReportAllocs()
	for b.Loop() {
		if _, err := event.Decode[event.ReviewCreated](r); err != nil {
			b.Fatal(err)
		}
	}
}

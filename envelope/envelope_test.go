package envelope_test

import (
	"encoding/json"
	"maps"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/oklog/ulid/v2"
	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/envelope"
)

const traceParent = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01"

var noon = time.Date(2026, 10, 15, 12, 0, 0, 0, time.UTC)

func valid() envelope.Envelope {
	return envelope.Envelope{
		ID: "e1", Type: "review.created", SchemaVersion: "1", AggregateID: "review:1", CorrelationID: "c1",
		Source: "review", TraceParent: traceParent, OccurredAt: noon,
	}
}

func TestHeadersHaveTheirWireNames(t *testing.T) {
	t.Parallel()
	e := valid()
	want := map[string]string{
		"Event-Id": "e1", "_watermill_message_uuid": "e1", "Event-Type": "review.created", "Schema-Version": "1",
		"Source-Service": "review", "Aggregate-Id": "review:1", "Correlation-Id": "c1", "traceparent": traceParent,
		"Occurred-At": "2026-10-15T12:00:00Z",
	}
	if got := e.Headers(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	e.CausationID, e.IdempotencyKey, e.TraceState = "e0", "k", "a=b"
	e.PublishedAt = noon.Add(5).In(time.FixedZone("", 5*3600))
	maps.Copy(want, map[string]string{
		"Causation-Id": "e0", "Idempotency-Key": "k", "tracestate": "a=b", "Published-At": "2026-10-15T12:00:00.000000005Z",
	})
	if got := e.Headers(); !maps.Equal(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestValidateNamesTheField(t *testing.T) {
	t.Parallel()
	type E = envelope.Envelope
	for want, spoil := range map[string]func(*E){
		"ID is empty":                       func(e *E) { e.ID = "" },
		"ID is 256 bytes":                   func(e *E) { e.ID = strings.Repeat("x", 256) },
		"Type is empty":                     func(e *E) { e.Type = "" },
		"SchemaVersion: version":            func(e *E) { e.SchemaVersion = "one" },
		"AggregateID contains a control":    func(e *E) { e.AggregateID = "a\x00" },
		"CorrelationID is empty":            func(e *E) { e.CorrelationID = "" },
		"CausationID is not valid UTF-8":    func(e *E) { e.CausationID = "\xff" },
		"IdempotencyKey contains a control": func(e *E) { e.IdempotencyKey = "\u0085" },
		"Source is empty":                   func(e *E) { e.Source = "" },
		"TraceParent":                       func(e *E) { e.TraceParent = "00-0" },
		"TraceState":                        func(e *E) { e.TraceState = "no equals sign" },
		"OccurredAt is not set":             func(e *E) { e.OccurredAt = time.Time{} },
		"PublishedAt is in the year 12026":  func(e *E) { e.PublishedAt = noon.AddDate(10000, 0, 0) },
	} {
		e := valid()
		spoil(&e)
		wantError(t, e.Validate(), want)
	}
}

func TestVersionsCompareByMajorNumber(t *testing.T) {
	t.Parallel()
	for version, want := range map[string]int{"1": 1, "1.0": 1, "1.3": 1, "12.0.4": 12, "0.9": 0} {
		if got, err := envelope.Major(version); got != want || err != nil {
			t.Errorf("Major(%q) = %d, %v, want %d", version, got, err, want)
		}
	}
	for _, version := range []string{"", "v1", "+1", "-1", "1.", ".1", "1.x", "1,2", "99999999999"} {
		_, err := envelope.Major(version)
		wantError(t, err, "is not a number")
	}
}

func TestNewIDsAreDistinctULIDs(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{}
	for range 1000 {
		id := envelope.NewID()
		if _, err := ulid.ParseStrict(id); err != nil || seen[id] {
			t.Fatalf("%q is repeated or no ULID: %v", id, err)
		}
		seen[id] = true
	}
}

func drawEnvelope(t *rapid.T) envelope.Envelope {
	text := rapid.StringOfN(rapid.Rune().Filter(func(r rune) bool { return !unicode.IsControl(r) }), 1, -1, 255)
	name := rapid.StringMatching(`[A-Za-z][a-z._"\\]{0,20}`)
	return envelope.Envelope{
		ID: text.Draw(t, "id"), Type: name.Draw(t, "type"), SchemaVersion: rapid.StringMatching(`[0-9]{1,3}(\.[0-9])?`).Draw(t, "version"),
		AggregateID: text.Draw(t, "aggregate"), CorrelationID: text.Draw(t, "correlation"), CausationID: text.Draw(t, "cause"),
		IdempotencyKey: text.Draw(t, "key"), Source: name.Draw(t, "source"), TraceParent: traceParent, TraceState: "a=1,b=2",
		OccurredAt: time.Unix(0, rapid.Int64().Draw(t, "occurred")).UTC(), PublishedAt: time.Unix(0, rapid.Int64().Draw(t, "published")).UTC(),
	}
}

func TestHeadersRoundTripInAnyLetterCase(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		e := drawEnvelope(t)
		recase := rapid.SampledFrom([]func(string) string{strings.ToLower, strings.ToUpper, strings.Clone}).Draw(t, "case")
		headers := map[string]string{}
		for name, value := range e.Headers() {
			headers[recase(name)] = value
		}
		got, err := envelope.Read(envelope.Record{Headers: headers})
		if got != e || err != nil || e.Validate() != nil {
			t.Fatalf("got %#v, %v, want %#v (%v)", got, err, e, e.Validate())
		}
	})
}

func TestDocumentsRoundTrip(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		e := drawEnvelope(t)
		e.CausationID, e.Source, e.TraceParent, e.TraceState, e.PublishedAt = "", "", "", "", time.Time{}
		data, err := json.Marshal(e)
		if err != nil {
			t.Fatal(err)
		}
		var got envelope.Envelope
		if err := json.Unmarshal(data, &got); got != e || err != nil {
			t.Fatalf("got %#v, %v, want %#v", got, err, e)
		}
	})
}

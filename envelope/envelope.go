// Package envelope is an event's metadata: who sent it, when, about what, and
// because of what.
//
// On Kafka an [Envelope] travels in headers ([Envelope.Headers]). Archive events
// and webhooks also carry it inside the JSON value ([Envelope.Document]).
// Writing is strict: [Envelope.Validate] names the field that is wrong. Reading
// is careful: [Read] gives any record an identity, whoever wrote it.
//
// The correlation id, the trace and baggage travel in a context. Wrap an HTTP handler in
// [Middleware], and every event added during a request carries that request's;
// an event added inside an event handler keeps them and names its cause. None of
// this needs an OpenTelemetry SDK.
package envelope

import (
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"
)

// Envelope is the metadata of one event.
type Envelope struct {
	// ID identifies the event; consumers deduplicate on it.
	ID string
	// Type names the event, such as "review.created".
	Type string
	// SchemaVersion is the payload's version, such as "1" or "1.0". See Major.
	SchemaVersion string
	// AggregateID is the scope of ordering, and the Kafka key.
	AggregateID string
	// CorrelationID is shared by everything that one request set off.
	CorrelationID string
	// CausationID is the id of the event whose handler added this one, if any.
	CausationID string
	// IdempotencyKey is the key that ID was derived from, if any.
	IdempotencyKey string
	// Source is the publishing service.
	Source string
	// TraceParent and TraceState are the W3C trace context.
	TraceParent, TraceState string
	// Baggage is the W3C baggage header: the OpenTelemetry baggage of the context in which
	// the event was added, up to 64 members and 8 KiB. A handler's context has it parsed.
	Baggage string
	// OccurredAt is when the event happened.
	OccurredAt time.Time
	// PublishedAt is when it was sent to the broker; zero until then.
	PublishedAt time.Time
}

// Validate checks an envelope that is about to be written, and names the first
// field that is wrong.
func (e Envelope) Validate() error {
	if err := e.validateIdentity(); err != nil {
		return err
	}
	if err := checkTexts(
		text{"CorrelationID", e.CorrelationID, true},
		text{"CausationID", e.CausationID, false},
		text{"Source", e.Source, true},
	); err != nil {
		return err
	}
	if !parseTrace(e.TraceParent, "").IsValid() {
		return fmt.Errorf("TraceParent %.64q is not a W3C traceparent", e.TraceParent)
	}
	if !validTraceState(e.TraceState) {
		return errors.New("TraceState is not a W3C tracestate")
	}
	if len(e.Baggage) > maxBaggageBytes || strings.ContainsFunc(e.Baggage, func(r rune) bool { return r < ' ' || r > '~' }) {
		return fmt.Errorf("Baggage is not a W3C baggage header of at most %d bytes", maxBaggageBytes) //nolint:staticcheck // the field's name
	}
	return checkYear("PublishedAt", e.PublishedAt)
}

// validateIdentity checks the fields that an event has from its creation.
func (e Envelope) validateIdentity() error {
	if err := checkTexts(
		text{"ID", e.ID, true},
		text{"Type", e.Type, true},
		text{"SchemaVersion", e.SchemaVersion, true},
		text{"AggregateID", e.AggregateID, true},
		text{"IdempotencyKey", e.IdempotencyKey, false},
	); err != nil {
		return err
	}
	if _, err := Major(e.SchemaVersion); err != nil {
		return fmt.Errorf("SchemaVersion: %w", err)
	}
	if e.OccurredAt.IsZero() {
		return errors.New("OccurredAt is not set")
	}
	return checkYear("OccurredAt", e.OccurredAt)
}

func checkYear(field string, t time.Time) error {
	if year := t.UTC().Year(); year < 0 || year > 9999 {
		return fmt.Errorf("%s is in the year %d, want 0 to 9999", field, year)
	}
	return nil
}

// Major returns the number by which versions compare: "1", "1.0" and "1.3" are
// all 1, and one schema.
func Major(version string) (int, error) {
	first, _, _ := strings.Cut(version, ".")
	major, err := strconv.ParseInt(first, 10, 32)
	ok := err == nil
	for part := range strings.SplitSeq(version, ".") {
		ok = ok && part != "" && !strings.ContainsFunc(part, func(r rune) bool { return r < '0' || r > '9' })
	}
	if !ok {
		return 0, fmt.Errorf("version %.32q is not a number such as 1 or 1.0", version)
	}
	return int(major), nil
}

package outbox

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/relay"
)

// entry is a valid event, ready to be stored.
type entry struct {
	outboxdb.Event
	// span is the create span, which whoever has the entry must end.
	span trace.Span
}

// encode validates e. Unless due is zero, the event occurs then.
func (o *Outbox) encode(ctx context.Context, e event.Any, due time.Time) (entry, error) {
	described, spec, err := event.Describe(e)
	if err != nil {
		return entry{}, invalidError{err}
	}
	if wasReceived(ctx, described, !due.IsZero()) {
		return entry{}, invalidError{fmt.Errorf("%s: this event was received, and has happened already: %w", spec.Type, errOneOccurrence)}
	}
	if !due.IsZero() {
		described.OccurredAt = due
		e = event.WithEnvelope(e, described)
	}
	out := entry{Event: outboxdb.Event{OccurredAt: described.OccurredAt}}
	if described.IdempotencyKey != "" {
		out.KeyLife = spec.Retention
	}
	ctx, out.span = o.telemetry.StartCreate(ctx, spec.Topic, spec.Type, described.ID, cmp.Or(described.CorrelationID, envelope.CorrelationID(ctx)))
	out.Records, err = event.Encode(ctx, o.config.Service, e)
	if err == nil {
		err = o.checkSize(out.Event)
	}
	if err != nil {
		relay.EndSpan(out.span, relay.ErrorInvalid, err)
		return entry{}, invalidError{err}
	}
	relay.SetCorrelation(out.span, out.Header(envelope.HeaderCorrelationID))
	return out, nil
}

func (o *Outbox) checkSize(e outboxdb.Event) error {
	for _, r := range e.Records {
		size := len(r.Key) + len(r.Value)
		for name, value := range r.Headers {
			size += len(name) + len(value)
		}
		if size > o.config.MaxEventBytes {
			part, partSize := largestPart(r)
			return fmt.Errorf("%s: the event is %d bytes, want at most %d (Config.MaxEventBytes): %s is %d bytes",
				e.Type(), size, o.config.MaxEventBytes, part, partSize)
		}
	}
	return nil
}

// largestPart names the payload field or header that takes most room.
func largestPart(r envelope.Record) (part string, size int) {
	var fields map[string]json.RawMessage
	if json.Unmarshal(r.Value, &fields) != nil {
		part, size = "the payload", len(r.Value)
	}
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if len(fields[name]) > size {
			part, size = "field "+name, len(fields[name])
		}
	}
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		if len(r.Headers[name]) > size {
			part, size = "header "+name, len(r.Headers[name])
		}
	}
	return part, size
}

// ErrInvalid is matched by the error for an event that is refused: it is invalid, too large,
// another service's to publish or given for a second occurrence, or its schedule has a bad key
// or time. Nothing was stored, and the transaction is still usable. Retrying cannot help.
var ErrInvalid = errors.New("outbox: invalid event")

type invalidError struct{ cause error }

func (e invalidError) Error() string   { return "outbox: " + e.cause.Error() }
func (e invalidError) Unwrap() []error { return []error{ErrInvalid, e.cause} }

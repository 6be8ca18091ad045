package outbox

import (
	"context"
	"errors"
	"fmt"
	"reflect"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
)

// An event has one id, and consumers drop all but the first record with that id. So one event that
// is given for two occurrences loses the second in silence. We refuse that wherever it can be seen:
// here, and in outboxdb for what is scheduled.
var errOneOccurrence = errors.New("consumers would drop it as a repeat; use event.New for each occurrence, each with its own idempotency key if it has one")

// wasReceived reports whether e has been published before, or is the event that is being handled in ctx.
func wasReceived(ctx context.Context, e envelope.Envelope, scheduling bool) bool {
	if !e.PublishedAt.IsZero() {
		return true
	}
	if e.ID == "" || e.ID != envelope.CausationID(ctx) {
		return false
	}
	// A handler may run code that makes its event anew under the same idempotency key. Adding that
	// is meant to do nothing. A document that had no key is read with its id for one.
	hasKey := e.IdempotencyKey != "" && e.IdempotencyKey != e.ID
	return scheduling || !hasKey
}

// checkDistinct refuses two of these valid events that have one id and different payloads.
func checkDistinct(events []event.Any) error {
	if len(events) == 1 {
		return nil
	}
	first := make(map[string]event.Any, len(events))
	for _, e := range events {
		described, spec, _ := event.Describe(e)
		earlier, seen := first[described.ID]
		if !seen {
			first[described.ID] = e
			continue
		}
		if !samePayloads(earlier, e) {
			return invalidError{fmt.Errorf("%s: two events with different payloads have the id %s: %w", spec.Type, described.ID, errOneOccurrence)}
		}
	}
	return nil
}

func samePayloads(a, b event.Any) bool {
	return reflect.DeepEqual(event.WithEnvelope(a, envelope.Envelope{}), event.WithEnvelope(b, envelope.Envelope{}))
}

package dlq

import (
	"context"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/wire/match"
)

// Erasure selects the events, of every group and outbox in the database, that have one of the
// aggregate ids or one of the payload fields.
type Erasure struct {
	Aggregates []string
	Match      []Field
	// Actor and Reason are as in [Action]. The audit gets the reason without the erased values.
	Actor, Reason string
	// DryRun changes nothing.
	DryRun bool
}

// Field is a payload field's exact value. The name is found at any depth, and may begin with
// those of the objects around it, as in "author.email".
type Field struct{ Name, Value string }

// Receipt is what an erasure did. It has none of the erased values.
type Receipt struct {
	// Removed are the dead letters, scheduled events and rejected outbox rows that were ended.
	Removed []Erased
	// UnderWay are the events that were left to finish. Erase again until there is none.
	UnderWay []Erased
	// Corrections and DiscardedRecords count the rows that were deleted from those tables.
	Corrections, DiscardedRecords int64
	// Topics are the names or patterns of those that may hold copies until their retention ends.
	Topics []string
}

// Erased is one event of a [Receipt].
type Erased struct {
	// Service is set instead of Group for an outbox's event.
	Group, Service string
	ID, Type       string
	// State is a [State], an outbox row's, or "scheduled".
	State string
}

// Erase removes every payload, error, step result and correction of the selected events, other than
// those that are on their way. It works in batches beside running consumers. After an error the
// receipt has what was done, and the same call finishes the work.
func (q *Queue) Erase(ctx context.Context, e Erasure) (Receipt, error) {
	r, err := q.store.Erase(ctx, admin.Erasure{
		Aggregates: e.Aggregates, Fields: each(e.Match, func(f Field) match.Field { return match.Field(f) }),
		Actor: e.Actor, Reason: e.Reason, DryRun: e.DryRun,
	})
	erased := func(e admin.Erased) Erased { return Erased(e) }
	return Receipt{
		Removed: each(r.Removed, erased), UnderWay: each(r.UnderWay, erased),
		Corrections: r.Corrections, DiscardedRecords: r.DiscardedRecords, Topics: r.Topics,
	}, wrapped(err)
}

package dlq

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// State is how a parked event stands. An event is parked from its arrival until it is finished.
type State string

// The states of a parked event.
const (
	Waiting  State = "waiting"  // for an earlier event of its aggregate, or for its handler's turn
	Retrying State = "retrying" // its handler failed, and will be tried again
	Dead     State = "dead"     // it waits for an operator
	Running  State = "running"  // its handler or job is under way
	Snoozed  State = "snoozed"  // its handler returned [Snooze]
)

// Letter describes a parked event. It has no payload, and the values of the
// payload's fields named like "token" are masked wherever it quotes them.
type Letter struct {
	Group, ID, Type, AggregateID, CorrelationID string

	State State
	// Attempts counts the failures since the last replay, and Error is the latest.
	Attempts int
	Error    string
	// Blocked counts the waiting events of its aggregate; 0 if it is one of them.
	Blocked int64
	// Late says that a later event of its aggregate has gone ahead, so that a replay runs it out of
	// order. MayStand says that its handler's writes may be committed, so that a replay may repeat them.
	Late, MayStand bool
	// DeadAt is zero unless it is Dead.
	ParkedAt, DeadAt time.Time
	// Seq grows in the order in which events were parked.
	Seq int64
}

// Filter selects parked events. The zero value selects the first 100 dead letters.
type Filter struct {
	Group, Type, AggregateID string
	// State is Dead by default.
	State State
	// Since and Until bound DeadAt or, in other states, ParkedAt.
	Since, Until time.Time
	// AfterSeq gets the next page: it is the Seq of the last Letter of the one before.
	AfterSeq int64
	// Limit is 100 by default.
	Limit int
}

// List returns the events that f selects, in the order they were parked.
func (q *Queue) List(ctx context.Context, f Filter) ([]Letter, error) {
	letters, err := q.store.List(ctx, admin.Filter{
		Group: f.Group, Type: f.Type, AggregateID: f.AggregateID, State: inboxdb.State(f.State),
		Since: f.Since, Until: f.Until, AfterSeq: f.AfterSeq, Limit: f.Limit,
	})
	if err != nil {
		return nil, wrapped(err)
	}
	return each(letters, letterOf), nil
}

// Detail is a parked event in full.
type Detail struct {
	Letter
	// Record is as it arrived, with nothing masked.
	Record envelope.Record
	// Failures are the latest 20 at most, oldest first.
	Failures []Failure
	// Behind are the first 50 events that wait for it, nearest first.
	Behind []Letter
	// Revision changes with each correction of its payload. It is 0 before the first.
	Revision int64
}

// Failure is one failed attempt.
type Failure struct {
	At    time.Time
	Error string
}

// Show returns one parked event, in any state.
func (q *Queue) Show(ctx context.Context, group, id string) (Detail, error) {
	d, err := q.store.Show(ctx, group, id)
	if err != nil {
		return Detail{}, wrapped(err)
	}
	return Detail{
		Letter: letterOf(d.Letter), Record: d.Record, Revision: d.Revision, Behind: each(d.Behind, letterOf),
		Failures: each(d.Failures, func(f admin.Failure) Failure { return Failure(f) }),
	}, nil
}

func letterOf(l admin.Letter) Letter {
	return Letter{
		Group: l.Group, ID: l.ID, Type: l.Type, AggregateID: l.AggregateID, CorrelationID: l.CorrelationID,
		State: State(l.State), Attempts: l.Attempts, Error: l.Error, Blocked: l.Blocked, Late: l.Late, MayStand: l.MayStand,
		ParkedAt: l.ParkedAt, DeadAt: l.DeadAt, Seq: l.Seq,
	}
}

func each[From, To any](all []From, convert func(From) To) []To {
	converted := make([]To, len(all))
	for i, item := range all {
		converted[i] = convert(item)
	}
	return converted
}

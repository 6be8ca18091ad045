package dlq

import (
	"context"
	"errors"

	"github.com/kazmaps/eventkit/internal/admin"
)

// Action says in which group something is to be done, by whom, and why.
type Action struct {
	// Group is required. Other groups are never affected.
	Group string
	// Actor names the person. The audit adds the database role, which cannot be forged.
	Actor string
	// Reason is required, and at most 2,000 bytes long.
	Reason string
}

func (a Action) internal() admin.Action {
	return admin.Action{Group: a.Group, Actor: a.Actor, Reason: a.Reason}
}

// Replay makes dead letters due again, under the same ids and with a full set of
// attempts; a retrying or snoozed event only loses its wait. It returns before a
// consumer has run them: [Queue.Audit] has the outcome. However many callers replay an event, it
// takes effect once.
//
// An id that cannot be replayed does not stop the others. The error then joins one
// for each such id, matching [ErrNotFound] or [ErrNotDead].
func (q *Queue) Replay(ctx context.Context, a Action, ids ...string) error {
	return q.apply(ctx, admin.Replay, a, ids)
}

// Discard ends parked events, in any state, without running them, and lets their
// successors go on. The group drops any later copy. Events of one aggregate are ended
// together, so none of them runs in between. A handler that is running can no longer
// commit, and a job is cancelled; Discard waits up to 20 s for them to return. A record that may not be in Kafka, such as a
// dead letter whose copy is still to be sent, is kept in the table discarded_records.
//
// An id that is not parked does not stop the others. The error then joins one for
// each such id, matching [ErrNotFound].
func (q *Queue) Discard(ctx context.Context, a Action, ids ...string) error {
	return q.apply(ctx, admin.Discard, a, ids)
}

func (q *Queue) apply(ctx context.Context, verb admin.Verb, a Action, ids []string) error {
	results, err := q.store.Apply(ctx, verb, a.internal(), ids)
	errs := each(results, func(r admin.Result) error { return wrapped(r.Refused) })
	return errors.Join(append(errs, wrapped(err))...)
}

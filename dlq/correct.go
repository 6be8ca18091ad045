package dlq

import (
	"context"

	"github.com/kazmaps/eventkit/internal/admin"
)

// Correction is a dead letter's new payload.
type Correction struct {
	ID      string
	Payload []byte
	// Revision is that of the [Detail] from which Payload was made; 0 if the event had no correction.
	Revision int64
}

// Correct replaces a dead letter's payload in the action's group, and replays it under the same id,
// in the same place. The payload may not change the event's aggregate. The handler's own decoding
// checks the rest, so a payload that does not fit is a dead letter again. The table corrections
// keeps the payloads before and after, until [Queue.Erase].
//
// A refusal matches [ErrNotFound], [ErrNotDead], [ErrConflict] or [ErrPayload].
func (q *Queue) Correct(ctx context.Context, a Action, c Correction) error {
	_, err := q.store.Correct(ctx, a.internal(), admin.Correction{ID: c.ID, Data: c.Payload, Revision: &c.Revision})
	return wrapped(err)
}

package inboxdb

import (
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/internal/retry"
)

// maxError bounds each stored error.
const maxError = 8 << 10

// State is that of a stored event, as people see it.
type State string

// The states. An event that is Waiting has not had its turn: it is blocked, behind another, or ready.
const (
	Waiting  State = "waiting"
	Running  State = "running"
	Retrying State = "retrying"
	Snoozed  State = "snoozed"
	Dead     State = "dead"
)

// Return gives a queue back, with what became of the events that are not finished.
type Return struct {
	Lease    int64
	Failures []Failure
	// Reroute gives the first event to the handler that its record is now routed to.
	Reroute *Reroute
	// Refused are events that could not be finished. One that has a final claim by now is dropped,
	// and one that was taken for absent no longer is.
	Refused []string
}

// Reroute names an event and its new handler.
type Reroute struct{ EventID, Handler string }

// Failure is the new state of an event that is not finished: Retrying, Snoozed or Dead.
type Failure struct {
	EventID           string
	State             State
	Delay             time.Duration
	Attempts, Crashes int
	Unavailable       bool
	// MayStand means that the handler ended its transaction, so that its writes may be committed.
	MayStand bool
	// Err is added to the event's errors, unless it is nil. Its cause leaves out the tokens of Payload.
	Err     error
	Payload []byte
}

const (
	failSQL = `SELECT {{schema}}.inbox_fail($1, $2, $3, $4::interval, $5::integer, $6::integer, $7::boolean, $8::boolean, $9::text, $10::bytea)`

	lockLeasedSQL = `SELECT {{schema}}.inbox_lock_leased($1, $2::bigint[])`
	failLeasedSQL = failSQL + ` WHERE {{schema}}.inbox_leased($11, $12::bigint, $2) IS NOT NULL`
	leasedEvent   = ` WHERE event_id = $2 AND group_name = $1 AND {{schema}}.inbox_leased($3, $4::bigint, $2) IS NOT NULL`
	rerouteSQL    = `UPDATE {{schema}}.events SET handler = $5` + leasedEvent
	dropCopySQL   = `WITH gone AS (DELETE FROM {{schema}}.events` + leasedEvent + `
		AND EXISTS (SELECT FROM {{schema}}.inbox WHERE event_id = $2 AND group_name = $1 AND outcome <> 'absent') RETURNING event_id)
		SELECT {{schema}}.inbox_tidy($1, ARRAY[event_id], 'skipped') FROM gone`
	notAbsentSQL = `DELETE FROM {{schema}}.inbox` + leasedEvent + ` AND outcome = 'absent'`
	releaseSQL   = `SELECT {{schema}}.inbox_release($1, $2::bigint[])`
)

// args are those of failSQL.
func (f Failure) args(group string) []any {
	var (
		cause *string
		text  []byte
	)
	if f.Err != nil {
		text = []byte(retry.Clip(f.Err.Error(), maxError))
		cause = new(retry.Cause(string(text), f.Payload))
	}
	return []any{group, f.EventID, string(f.State), f.Delay, f.Attempts, f.Crashes, f.Unavailable, f.MayStand, cause, text}
}

// addReturns locks the queues before it looks for their next events, or it could miss one that
// intake is adding. The map that it returns fills with the ids whose failures are recorded.
func (s *Store) addReturns(b *batch, replica string, returns []Return) (recorded map[string]bool) {
	if len(returns) == 0 {
		return nil
	}
	recorded = map[string]bool{}
	leases := column(returns, func(r Return) int64 { return r.Lease })
	b.add(lockLeasedSQL, replica, leases)
	for _, r := range returns {
		for _, f := range r.Failures {
			b.add(failLeasedSQL, append(f.args(s.group), replica, r.Lease)...).Exec(func(tag pgconn.CommandTag) error {
				recorded[f.EventID] = tag.RowsAffected() > 0
				return nil
			})
		}
		if r.Reroute != nil {
			b.add(rerouteSQL, s.group, r.Reroute.EventID, replica, r.Lease, r.Reroute.Handler)
		}
		for _, id := range r.Refused {
			b.add(dropCopySQL, s.group, id, replica, r.Lease)
			b.add(notAbsentSQL, s.group, id, replica, r.Lease)
		}
	}
	b.add(releaseSQL, replica, leases)
	return recorded
}

package park

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// These statements serve eventtest, which cannot wait out real delays.
const (
	asleep = `(state = 'retrying' AND cause = '` + SnoozedCause + `' AND due_at > now()
		AND event_id NOT IN (SELECT event_id FROM {{schema}}.running_jobs WHERE group_name = $1))`
	shiftSnoozesSQL = `UPDATE {{schema}}.parked SET due_at = due_at - $2::bigint * interval '1 microsecond'
		WHERE group_name = $1 AND ` + asleep + ` RETURNING due_at - now()`
	hurrySQL = `WITH probed AS (
			UPDATE {{schema}}.holds SET until = now() WHERE group_name = $1 AND kind = 'outage' AND prober IS NULL AND until > now()
		), allowed AS (DELETE FROM {{schema}}.rate_calls WHERE group_name = $1)
		UPDATE {{schema}}.parked SET due_at = now() WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {{schema}}.parked WHERE group_name = $1 AND due_at > now() AND NOT ($2::boolean AND ` + asleep + `)
				AND event_id NOT IN (SELECT event_id FROM {{schema}}.running_jobs WHERE group_name = $1)
			FOR UPDATE SKIP LOCKED))`
	leftoversSQL = `SELECT event_id, event_type, state, coalesce(errors[cardinality(errors)], ''),
			due_at IS NOT NULL AND NOT ($2::boolean AND ` + asleep + `) OR awaited_topic IS NOT NULL OR copy_at IS NOT NULL
		FROM {{schema}}.parked WHERE group_name = $1 ORDER BY seq`
	eraseSQL = `WITH unparked AS (DELETE FROM {{schema}}.parked WHERE group_name = $1 AND event_id = $2)
		DELETE FROM {{schema}}.inbox WHERE group_name = $1 AND event_id = $2`
)

// Hurry makes every retry, snooze and probe due now, and forgets what rates have counted.
func (s *Store) Hurry(ctx context.Context, keepSnoozes bool) error {
	_, err := s.exec(ctx, hurrySQL, keepSnoozes)
	return err
}

// ShiftSnoozes makes every snooze end sooner by d, and returns how long each has left.
func (s *Store) ShiftSnoozes(ctx context.Context, d time.Duration) ([]time.Duration, error) {
	return collect(ctx, s, pgx.RowTo[time.Duration], shiftSnoozesSQL, d.Microseconds())
}

// Leftover is a parked event in brief.
type Leftover struct {
	ID, Type  string
	State     State
	LastError []byte
	// Active means that a running consumer will do more with it unasked.
	Active bool
}

// Leftovers lists all the group's parked events, from one snapshot.
func (s *Store) Leftovers(ctx context.Context, keepSnoozes bool) ([]Leftover, error) {
	return collect(ctx, s, pgx.RowToStructByPos[Leftover], leftoversSQL, keepSnoozes)
}

// Erase makes the group forget that it ever saw an event.
func (s *Store) Erase(ctx context.Context, id string) error {
	_, err := s.exec(ctx, eraseSQL, id)
	return err
}

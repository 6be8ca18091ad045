package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// These statements serve eventtest, which cannot wait out real delays.
const (
	shiftSQL = `WITH waiting AS (
			SELECT q.queue_id, f.event_id FROM {{schema}}.failures f
			JOIN {{schema}}.events e USING (event_id, group_name) JOIN {{schema}}.queues q ON q.queue_id = coalesce(e.own_queue, e.queue_id)
			WHERE f.group_name = $1 AND f.state = ANY ($3::text[]) AND f.due_at > now() AND q.state = f.state
			ORDER BY q.queue_id FOR NO KEY UPDATE OF q
		), queues AS (
			UPDATE {{schema}}.queues SET due_at = greatest(due_at - $2::interval, now()) WHERE queue_id IN (SELECT queue_id FROM waiting))
		UPDATE {{schema}}.failures SET due_at = greatest(due_at - $2::interval, now()) WHERE group_name = $1 AND event_id IN (SELECT event_id FROM waiting)
		RETURNING due_at - now()`
	hurryLimitsSQL = `WITH probed AS (UPDATE {{schema}}.holds SET until = now() WHERE group_name IN ($1, '') AND kind = 'outage' AND until > now())
		DELETE FROM {{schema}}.rate_calls WHERE group_name IN ($1, '')`
	leftoversSQL = `SELECT e.event_id, e.event_type, e.state, coalesce(e.errors[cardinality(e.errors)], ''),
			e.copy_at IS NOT NULL OR e.awaited_topic IS NOT NULL OR q.review_at IS NOT NULL OR coalesce(
				q.state NOT IN ('idle', 'dead') AND NOT ($2::boolean AND q.state = 'snoozed' AND q.due_at > now()), false)
		FROM {{schema}}.stored_events e LEFT JOIN {{schema}}.queues q ON q.queue_id = coalesce(e.own_queue, e.queue_id)
		WHERE (e.group_name = $1) IS TRUE ORDER BY e.seq`

	queuesOfEvent   = `ARRAY(SELECT unnest(ARRAY[queue_id, coalesce(own_queue, queue_id)]) FROM {{schema}}.events WHERE event_id = $2 AND group_name = $1)`
	lockEventSQL    = `SELECT {{schema}}.inbox_lock($1, ` + queuesOfEvent + `)`
	forgetStoredSQL = `WITH gone AS (DELETE FROM {{schema}}.events WHERE event_id = $2 AND group_name = $1 RETURNING *)
		SELECT ARRAY(SELECT unnest(ARRAY[queue_id, coalesce(own_queue, queue_id)]) FROM gone)`
	forgetBesidesSQL = `SELECT {{schema}}.inbox_tidy($1, ARRAY[$2::text], 'skipped')`
	forgetClaimSQL   = `DELETE FROM {{schema}}.inbox WHERE event_id = $2 AND group_name = $1`
)

// ShiftSnoozes makes every snooze end sooner by d, and returns how long each has left.
func (s *Store) ShiftSnoozes(ctx context.Context, d time.Duration) ([]time.Duration, error) {
	return collect(ctx, s, pgx.RowTo[time.Duration], shiftSQL, d, []string{string(Snoozed)})
}

// Hurry makes every retry and probe due now, and every snooze too unless they are to be kept. It
// forgets what rates have counted.
func (s *Store) Hurry(ctx context.Context, keepSnoozes bool) error {
	states := []string{string(Retrying)}
	if !keepSnoozes {
		states = append(states, string(Snoozed))
	}
	b := s.begin()
	b.add(hurryLimitsSQL, s.group)
	b.add(shiftSQL, s.group, 200*365*24*time.Hour, states)
	return s.commit(ctx, b)
}

// Leftover is a stored event in brief.
type Leftover struct {
	ID, Type  string
	State     State
	LastError []byte
	// Active means that a running consumer will do more with it, or with its queue, unasked.
	Active bool
}

// Leftovers lists all the group's stored events, from one snapshot. With keepSnoozes, one that snoozes is not Active.
func (s *Store) Leftovers(ctx context.Context, keepSnoozes bool) ([]Leftover, error) {
	return collect(ctx, s, pgx.RowToStructByPos[Leftover], leftoversSQL, keepSnoozes)
}

// Forget makes the group forget that it ever saw an event.
func (s *Store) Forget(ctx context.Context, id string) error {
	conn, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	defer release(ctx, conn)
	var queues []int64
	b := s.begin()
	b.add(lockEventSQL, s.group, id)
	b.add(forgetStoredSQL, s.group, id).QueryRow(into(&queues))
	b.add(forgetBesidesSQL, s.group, id)
	b.add(forgetClaimSQL, s.group, id)
	if err := s.send(ctx, conn.Conn(), &b.Batch, Timeout); err != nil {
		return err
	}
	b = &batch{schema: s.schema}
	b.add(settleSQL, queues)
	return s.commitOn(ctx, conn.Conn(), b, false)
}

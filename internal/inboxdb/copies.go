package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/deadletter"
)

const (
	takeUncopiedSQL = `WITH due AS (
			SELECT f.event_id, ` + RecordColumns + ` FROM {{schema}}.failures f,
			LATERAL (SELECT * FROM {{schema}}.events e WHERE e.event_id = f.event_id AND e.group_name = f.group_name LIMIT 1) e
			WHERE f.group_name = $1 AND f.copy_at <= now() AND e.topic <> ALL ($4::text[])
			ORDER BY f.copy_at LIMIT $2::integer FOR UPDATE OF f SKIP LOCKED)
		UPDATE {{schema}}.failures f SET copy_at = now() + $3::interval FROM due WHERE f.event_id = due.event_id AND f.group_name = $1
		RETURNING f.event_id, attempts, coalesce(dead_at, now()), errors[cardinality(errors)], copy_at, ` + RecordColumns
	// The condition on copy_at keeps the duty to copy a second death that came meanwhile.
	copiedSQL = `UPDATE {{schema}}.failures SET copy_at = now() + $4::interval
		WHERE group_name = $1 AND event_id = $2 AND (copy_at = $3::timestamptz) IS TRUE`
)

// Uncopied is a dead letter that is not yet in its dead-letter topic.
type Uncopied struct {
	deadletter.Letter
	takenUntil time.Time
}

// TakeUncopied returns up to limit dead letters of other topics than those given, which no
// other replica takes for so long.
func (s *Store) TakeUncopied(ctx context.Context, limit int, d time.Duration, notTopics []string) ([]Uncopied, error) {
	return collect(ctx, s, func(row pgx.CollectableRow) (Uncopied, error) {
		var (
			u      Uncopied
			reason []byte
			record RecordRow
		)
		err := row.Scan(append([]any{&u.EventID, &u.Attempts, &u.Time, &reason, &u.takenUntil}, record.Targets()...)...)
		u.Record, u.Group, u.Reason = record.Record(), s.group, string(reason)
		return u, err
	}, takeUncopiedSQL, limit, d, append([]string{}, notTopics...))
}

// Copied records that the letter needs no further copy.
func (s *Store) Copied(ctx context.Context, u Uncopied) error {
	_, err := s.exec(ctx, copiedSQL, u.EventID, u.takenUntil, (*time.Duration)(nil))
	return err
}

// CopyLater gives the letter back, to be tried again after delay.
func (s *Store) CopyLater(ctx context.Context, u Uncopied, delay time.Duration) error {
	_, err := s.exec(ctx, copiedSQL, u.EventID, u.takenUntil, delay)
	return err
}

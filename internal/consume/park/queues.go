package park

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/deadletter"
)

const (
	dueSQL = `SELECT ` + StoredColumns + ` FROM (
			SELECT *, sum(size) OVER (ORDER BY due_at, seq) - size AS before FROM (
				SELECT *, coalesce(octet_length(record_value), 0) AS size FROM {{schema}}.parked
				WHERE group_name = $1 AND due_at <= now() AND (handler <> ALL ($2) AND seq <> ALL ($3)) IS TRUE
				ORDER BY due_at LIMIT $4) due) sized
		WHERE before < $5 ORDER BY seq`
	awaitingSQL = `SELECT awaited_topic, max(seq), max(parked_at) FROM {{schema}}.parked
		WHERE group_name = $1 AND awaited_topic IS NOT NULL GROUP BY awaited_topic`
	// A row that is locked is being looked at; if it still waits, the next round has it.
	releaseSQL = `UPDATE {{schema}}.parked SET due_at = now(), awaited_topic = NULL WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM {{schema}}.parked WHERE group_name = $1 AND awaited_topic = $2 AND seq <= $3
		LIMIT $4 FOR UPDATE SKIP LOCKED))`
	takeUncopiedSQL = `UPDATE {{schema}}.parked SET copy_at = now() + $3::bigint * interval '1 microsecond' WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {{schema}}.parked WHERE group_name = $1 AND copy_at <= now()
			ORDER BY copy_at LIMIT $2 FOR UPDATE SKIP LOCKED))
		RETURNING ` + StoredColumns + `, attempts, coalesce(dead_at, now()), errors[cardinality(errors)], copy_at`
	// The condition on copy_at keeps the duty to copy a second death that came meanwhile.
	copiedSQL = `UPDATE {{schema}}.parked SET copy_at = now() + $4::bigint * interval '1 microsecond'
		WHERE group_name = $1 AND event_id = $2 AND (copy_at = $3) IS TRUE`
	// The note allows for a producer's clock being ahead: by a day at the default retention.
	pruneSQL = `WITH old AS (
			SELECT ctid AS place, finished_at FROM {{schema}}.inbox
			WHERE group_name = $1 AND finished_at < now() - $2::bigint * interval '1 microsecond'
			ORDER BY finished_at LIMIT $3 FOR UPDATE SKIP LOCKED
		), noted AS (
			INSERT INTO {{schema}}.inbox_pruned AS p
			SELECT $1::text, max(finished_at) + $2::bigint / 120 * interval '1 microsecond' FROM old HAVING count(*) > 0
			ON CONFLICT (group_name) DO UPDATE SET through = greatest(p.through, excluded.through))
		DELETE FROM {{schema}}.inbox WHERE ctid = ANY (ARRAY(SELECT place FROM old))`
	censusSQL = `SELECT state, count(*), extract(epoch FROM now() - min(parked_at))::float8
		FROM {{schema}}.parked WHERE group_name = $1 GROUP BY state`
)

// page bounds the rows that one statement changes, so that no lock is held for long.
const page = 5000

// Due returns up to limit due events, of about maxBytes at most, except those of
// the given handlers and sequence numbers.
func (s *Store) Due(ctx context.Context, notHandlers []string, notSeqs []int64, limit, maxBytes int) ([]Stored, error) {
	return collect(ctx, s, scanStored, dueSQL, append([]string{}, notHandlers...), append([]int64{}, notSeqs...), limit, maxBytes)
}

// Awaiting is a topic from which parked events expect a predecessor, with a
// stamp that covers them all.
type Awaiting struct {
	Topic string
	Stamp
}

// Awaiting lists the topics that parked events wait on.
func (s *Store) Awaiting(ctx context.Context) ([]Awaiting, error) {
	return collect(ctx, s, pgx.RowToStructByPos[Awaiting], awaitingSQL)
}

// Release makes the events up to seq that wait on topic due.
func (s *Store) Release(ctx context.Context, topic string, seq int64) error {
	return s.inPages(ctx, releaseSQL, topic, seq, page)
}

// Prune deletes the claims that are older than retention.
func (s *Store) Prune(ctx context.Context, retention time.Duration) error {
	return s.inPages(ctx, pruneSQL, retention.Microseconds(), page)
}

// PrunePage is one step of Prune, for a caller that has other work waiting.
func (s *Store) PrunePage(ctx context.Context, retention time.Duration) (more bool, err error) {
	deleted, err := s.exec(ctx, pruneSQL, retention.Microseconds(), page)
	return deleted == page, err
}

func (s *Store) inPages(ctx context.Context, sql string, args ...any) error {
	for {
		if changed, err := s.exec(ctx, sql, args...); err != nil || changed < page {
			return err
		}
	}
}

// Uncopied is a dead letter that is not yet in its dead-letter topic.
type Uncopied struct {
	deadletter.Letter
	lease time.Time
}

// TakeUncopied returns up to limit dead letters, which no other replica takes for lease.
func (s *Store) TakeUncopied(ctx context.Context, limit int, lease time.Duration) ([]Uncopied, error) {
	return collect(ctx, s, func(row pgx.CollectableRow) (Uncopied, error) {
		var (
			u      Uncopied
			reason []byte
		)
		stored, err := ScanStored(row, &u.Attempts, &u.Time, &reason, &u.lease)
		u.Record, u.EventID, u.Group, u.Reason = stored.Record, stored.ID, s.group, string(reason)
		return u, err
	}, takeUncopiedSQL, limit, lease.Microseconds())
}

// Copied records that the letter needs no further copy.
func (s *Store) Copied(ctx context.Context, u Uncopied) error {
	_, err := s.exec(ctx, copiedSQL, u.EventID, u.lease, (*int64)(nil))
	return err
}

// CopyLater gives the letter back, to be tried again after delay.
func (s *Store) CopyLater(ctx context.Context, u Uncopied, delay time.Duration) error {
	_, err := s.exec(ctx, copiedSQL, u.EventID, u.lease, delay.Microseconds())
	return err
}

// Count is how many events are parked in one state.
type Count struct {
	State         State
	Events        int64
	OldestSeconds float64
}

// Census counts the group's parked events, leaving out the states that have none.
func (s *Store) Census(ctx context.Context) ([]Count, error) {
	return collect(ctx, s, pgx.RowToStructByPos[Count], censusSQL)
}

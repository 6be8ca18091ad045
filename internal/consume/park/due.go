package park

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/deadletter"
)

const (
	dueSQL = `SELECT ` + StoredColumns + `, source = 'orphan' FROM (
			SELECT *, sum(size) OVER (PARTITION BY source ORDER BY seq) - size AS before FROM (
				(SELECT *, '' AS source, coalesce(octet_length(record_value), 0) AS size FROM {{schema}}.parked
				WHERE group_name = $1 AND due_at <= now() AND (handler <> ALL ($2::text[]) AND seq <> ALL ($4::bigint[])) IS TRUE
				ORDER BY due_at LIMIT $7)
				UNION ALL
				(SELECT orphan.* FROM {{schema}}.starts s, LATERAL (
					SELECT *, 'orphan', coalesce(octet_length(record_value), 0) FROM {{schema}}.parked p
					WHERE p.event_id = s.event_id AND p.group_name = $1 AND (handler = ANY ($8::text[]) AND seq <> ALL ($4::bigint[])
						AND (due_at = s.until OR starts_with(awaited_topic, '` + QueuePrefix + `'))) IS TRUE LIMIT 1) orphan
				WHERE s.group_name = $1 AND s.until <= now() LIMIT $5 / 4)
				UNION ALL
				SELECT queued.* FROM unnest($3::text[]) queue, LATERAL (
					SELECT *, queue, coalesce(octet_length(record_value), 0) FROM {{schema}}.parked
					WHERE group_name = $1 AND awaited_topic = queue AND (seq <> ALL ($4::bigint[])) IS TRUE
					ORDER BY seq LIMIT $5) queued) ready) sized
		WHERE before < $6 ORDER BY source <> 'orphan', seq`
	enqueueSQL = `UPDATE {{schema}}.parked SET due_at = NULL, awaited_topic = ($3::text[])[array_position($2::text[], handler)]
		WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {{schema}}.parked
			WHERE group_name = $1 AND due_at <= now() AND (handler = ANY ($2::text[]) AND seq <> ALL ($4::bigint[])) IS TRUE
			LIMIT $5 FOR UPDATE SKIP LOCKED))`
	awaitingSQL = `SELECT * FROM {{schema}}.inbox_awaiting($1, $2)`
	// A row that is locked is being looked at; if it still waits, the next round has it.
	releaseSQL = `UPDATE {{schema}}.parked p SET awaited_topic = NULL, due_at = CASE
			WHEN lane = (SELECT lane FROM {{schema}}.parked WHERE event_id = p.waits_for AND group_name = $1) THEN due_at ELSE now() END
		WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {{schema}}.parked WHERE group_name = $1 AND awaited_topic = $2 AND seq <= $3
			LIMIT $4 FOR UPDATE SKIP LOCKED))`
	takeUncopiedSQL = `UPDATE {{schema}}.parked SET copy_at = now() + $3::bigint * interval '1 microsecond' WHERE ctid = ANY (ARRAY(
			SELECT ctid FROM {{schema}}.parked WHERE group_name = $1 AND copy_at <= now() AND (topic <> ALL ($4::text[])) IS TRUE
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
	// An operator or a replica of format 1 may have finished their events.
	leftStepsSQL = `DELETE FROM {{schema}}.steps s WHERE group_name = $1 AND (
		SELECT p.seq FROM {{schema}}.parked p WHERE p.event_id = s.event_id AND p.group_name = $1) IS DISTINCT FROM s.seq`
	leftStartsSQL = `DELETE FROM {{schema}}.starts s WHERE group_name = $1 AND coalesce(until, started_at) < now() AND (
		SELECT c.outcome FROM {{schema}}.inbox c WHERE c.event_id = s.event_id AND c.group_name = $1) <> 'absent'`
	// With no event to probe with, as after its handler was removed, nothing else would end an outage.
	leftOutagesSQL = `DELETE FROM {{schema}}.holds WHERE group_name = $1 AND kind = 'outage' AND until < now() - interval '5 minutes'`
	censusSQL      = `SELECT ` + ShownStateSQL + `, count(*), extract(epoch FROM now() - min(parked_at))::float8
		FROM {{schema}}.parked WHERE group_name = $1 GROUP BY 1`
)

// page bounds the rows that one statement changes, so that no lock is held for long.
const page = 5000

// Wanted says which parked events a replica has room for. Handlers go by their stored keys.
type Wanted struct {
	// Open are its handlers that have room, and Full its others.
	Open, Full []string
	// Elsewhere are the handlers that only other replicas have.
	Elsewhere []string
	// Loaded are the sequence numbers that it has in memory.
	Loaded []int64
	// Events and Bytes bound what comes from the due events, and from each handler's queue.
	Events, Bytes int
}

// Ready returns the orphans, and then the events that are due or in the queue of an open
// handler; an orphan may be among those too. It first moves the due events of full handlers
// to their queues, so that they are in nobody's way.
func (s *Store) Ready(ctx context.Context, w Wanted) ([]Stored, error) {
	loaded, due := append([]int64{}, w.Loaded...), w.Events
	if len(w.Open) == 0 && len(w.Full) == 1 {
		due = 0 // they are in no other handler's way
	} else if len(w.Full) > 0 {
		if err := s.inPages(ctx, enqueueSQL, w.Full, queues(w.Full), loaded, page); err != nil {
			return nil, err
		}
	}
	return collect(ctx, s, func(row pgx.CollectableRow) (Stored, error) {
		var orphan bool
		stored, err := ScanStored(row, &orphan)
		stored.Orphan = orphan
		return stored, err
	}, dueSQL, append(append([]string{}, w.Full...), w.Elsewhere...), queues(w.Open), loaded, w.Events, w.Bytes, due, slices.Concat(w.Open, w.Full))
}

func queues(handlers []string) []string {
	names := make([]string, len(handlers))
	for i, h := range handlers {
		names[i] = Queue(h)
	}
	return names
}

// Awaiting is a topic from which parked events expect a predecessor, with a
// stamp that covers them all.
type Awaiting struct {
	Topic string
	Stamp
}

// Awaiting lists the topics that parked events wait on.
func (s *Store) Awaiting(ctx context.Context) ([]Awaiting, error) {
	return collect(ctx, s, pgx.RowToStructByPos[Awaiting], awaitingSQL, QueuePrefix)
}

// Release makes the events up to seq that wait on topic due. One whose predecessor has come,
// and is parked in its aggregate, needs no look: it waits on, for the end of that.
func (s *Store) Release(ctx context.Context, topic string, seq int64) error {
	return s.inPages(ctx, releaseSQL, topic, seq, page)
}

// Prune deletes the claims that are older than retention, and what finished events have left.
func (s *Store) Prune(ctx context.Context, retention time.Duration) error {
	for _, sql := range []string{leftStepsSQL, leftStartsSQL, leftOutagesSQL} {
		if _, err := s.exec(ctx, sql); err != nil {
			return err
		}
	}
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

// TakeUncopied returns up to limit dead letters of other topics than those given, which no
// other replica takes for lease.
func (s *Store) TakeUncopied(ctx context.Context, limit int, lease time.Duration, notTopics []string) ([]Uncopied, error) {
	return collect(ctx, s, func(row pgx.CollectableRow) (Uncopied, error) {
		var (
			u      Uncopied
			reason []byte
		)
		stored, err := ScanStored(row, &u.Attempts, &u.Time, &reason, &u.lease)
		u.Record, u.EventID, u.Group, u.Reason = stored.Record, stored.ID, s.group, string(reason)
		return u, err
	}, takeUncopiedSQL, limit, lease.Microseconds(), append([]string{}, notTopics...))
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

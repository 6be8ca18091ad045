package inboxdb

import (
	"context"
	"time"
)

const (
	// The note allows for a producer's clock being ahead: by a day at the default retention.
	pruneClaimsSQL = `WITH old AS (
			SELECT ctid AS place, event_id, finished_at FROM {{schema}}.inbox
			WHERE group_name = $1 AND finished_at < now() - $2::interval
			ORDER BY finished_at LIMIT $3::integer FOR UPDATE SKIP LOCKED
		), noted AS (
			INSERT INTO {{schema}}.inbox_pruned AS p
			SELECT $1::text, max(finished_at) + $2::interval / 120 FROM old HAVING count(*) > 0
			ON CONFLICT (group_name) DO UPDATE SET through = greatest(p.through, excluded.through)
		), letters AS (
			DELETE FROM {{schema}}.router_letters WHERE event_id = ANY (ARRAY(SELECT event_id FROM old)) AND group_name = $1)
		DELETE FROM {{schema}}.inbox WHERE ctid = ANY (ARRAY(SELECT place FROM old))`
	// An aggregate's last Position is kept for as long as its claims.
	pruneQueuesSQL = `DELETE FROM {{schema}}.queues WHERE ctid = ANY (ARRAY(
		SELECT ctid FROM {{schema}}.queues
		WHERE group_name = $1 AND state = 'idle' AND changed_at < now() - $2::interval AND first_place > last_place AND review_at IS NULL
		LIMIT $3::integer FOR UPDATE SKIP LOCKED))`

	// A step or a spare can be stored just as its event ends.
	leftOver      = ` x WHERE (group_name = $1) IS TRUE AND (SELECT true FROM {{schema}}.events e WHERE e.event_id = x.event_id AND e.group_name = $1) IS NULL`
	leftStepsSQL  = `DELETE FROM {{schema}}.steps` + leftOver
	leftSparesSQL = `DELETE FROM {{schema}}.spares` + leftOver
	// With no event to probe with, as after its handler was removed, nothing else would end an outage.
	leftOutagesSQL  = `DELETE FROM {{schema}}.holds WHERE group_name IN ($1, '') AND kind = 'outage' AND until < now() - interval '5 minutes'`
	leftReplicasSQL = `DELETE FROM {{schema}}.replicas WHERE group_name = $1 AND expired AND seen_at < now() - interval '1 day'`
)

// Prune deletes the claims and the idle queues that are older than retention, and whatever else has been left.
func (s *Store) Prune(ctx context.Context, retention time.Duration) error {
	if err := s.inPages(ctx, pruneClaimsSQL, retention); err != nil {
		return err
	}
	if err := s.inPages(ctx, pruneQueuesSQL, retention); err != nil {
		return err
	}
	for _, sql := range []string{leftOutagesSQL, leftReplicasSQL, leftStepsSQL, leftSparesSQL} {
		if _, err := s.exec(ctx, sql); err != nil {
			return err
		}
	}
	return nil
}

// PruneClaims deletes one page of old claims, for a caller that has other work waiting.
func (s *Store) PruneClaims(ctx context.Context, retention time.Duration) (more bool, err error) {
	deleted, err := s.exec(ctx, pruneClaimsSQL, retention, page)
	return deleted == page, err
}

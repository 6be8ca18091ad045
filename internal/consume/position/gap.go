package position

import (
	"context"
	"slices"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	thePosition = `group_name = $1 AND topic = $2 AND kafka_partition = $3::integer AND $6::text IN ('', topic_id)`

	// The position may be further already, if a look has counted some of these records.
	skippedSQL = `WITH old AS (
			SELECT topic_id, greatest(next_offset, $4::bigint) AS from_offset FROM {{schema}}.positions
			WHERE ` + thePosition + ` AND next_offset < $5::bigint FOR UPDATE
		), moved AS (
			UPDATE {{schema}}.positions SET next_offset = $5::bigint, version = version + 1
			WHERE ` + thePosition + ` AND EXISTS (SELECT FROM old))
		INSERT INTO {{schema}}.losses AS l (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
		SELECT $1::text, $2::text, $3::integer, topic_id, 'expired', from_offset, $5::bigint FROM old
		ON CONFLICT (group_name, topic, kafka_partition, topic_id, cause, from_offset) DO UPDATE
		SET to_offset = greatest(l.to_offset, excluded.to_offset), accepted = false`

	// A look has usually found the cut, between $7 and $5, and an operator may have accepted it.
	cutSQL = `WITH moved AS (
			UPDATE {{schema}}.positions SET next_offset = least(next_offset, $5::bigint), version = version + 1
			WHERE ` + thePosition + ` RETURNING topic_id
		), lost AS (
			INSERT INTO {{schema}}.losses (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
			SELECT $1::text, $2::text, $3::integer, topic_id, 'truncated', $5::bigint, $4::bigint FROM moved
			WHERE NOT EXISTS (SELECT FROM {{schema}}.losses
				WHERE ` + thePosition + ` AND cause = 'truncated' AND from_offset BETWEEN $7::bigint AND $5::bigint)
			ON CONFLICT DO NOTHING)
		INSERT INTO {{schema}}.origins AS o SELECT $1::text, $2::text, $3::integer, topic_id, $5::bigint FROM moved ` + mergeOrigin
)

// RecordGap remembers what a subscriber could not read. It is the subscriber's gap handler,
// so the group's commit moves past a loss only once that is recorded.
func (s *Store) RecordGap(ctx context.Context, log transport.History, gap transport.Gap) error {
	// A look finds a recreated topic by itself, and leaves a position in the present one.
	sight, err := s.Look(ctx, log, []string{gap.Topic}, Running)
	at := slices.IndexFunc(sight.Partitions, func(p Standing) bool { return p.ID == gap.Partition })
	switch {
	case at < 0 || gap.Cause == Recreated:
		return err
	case gap.Cause == Expired:
		return s.exec(ctx, skippedSQL, gap.Topic, gap.Partition, gap.From, gap.To, gap.TopicID)
	}
	kept := gap.To
	if now := sight.Partitions[at]; gap.To <= now.First {
		// Without an epoch, a subscriber knows only that it was beyond the end, and starts over.
		kept = min(now.End.Offset, gap.From)
	}
	if kept >= gap.From {
		kept = gap.To
	}
	return s.exec(ctx, cutSQL, gap.Topic, gap.Partition, gap.From, kept, gap.TopicID, gap.To)
}

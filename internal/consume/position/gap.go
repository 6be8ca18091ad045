package position

import (
	"context"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// The position may be further already, if a look has counted some of these records.
	skippedSQL = `WITH old AS (
			SELECT topic_id, greatest(next_offset, $4::bigint) AS from_offset FROM {{schema}}.positions
			WHERE group_name = $1 AND topic = $2 AND kafka_partition = $3::integer AND next_offset < $5::bigint FOR UPDATE
		), moved AS (
			UPDATE {{schema}}.positions SET next_offset = $5::bigint, version = version + 1
			WHERE group_name = $1 AND topic = $2 AND kafka_partition = $3::integer AND EXISTS (SELECT FROM old))
		INSERT INTO {{schema}}.losses AS l (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
		SELECT $1::text, $2::text, $3::integer, topic_id, 'expired', from_offset, $5::bigint FROM old
		ON CONFLICT (group_name, topic, kafka_partition, topic_id, cause, from_offset) DO UPDATE
		SET to_offset = greatest(l.to_offset, excluded.to_offset), accepted = false`

	// A look has usually found the same cut, and an operator may have accepted it.
	cutSQL = `WITH moved AS (
			UPDATE {{schema}}.positions SET next_offset = least(next_offset, $5::bigint), version = version + 1
			WHERE group_name = $1 AND topic = $2 AND kafka_partition = $3::integer RETURNING topic_id
		), lost AS (
			INSERT INTO {{schema}}.losses AS l (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
			SELECT $1::text, $2::text, $3::integer, topic_id, 'truncated', $5::bigint, $4::bigint FROM moved WHERE $5::bigint < $4::bigint
			ON CONFLICT (group_name, topic, kafka_partition, topic_id, cause, from_offset) DO UPDATE
			SET to_offset = greatest(l.to_offset, excluded.to_offset))
		INSERT INTO {{schema}}.origins AS o SELECT $1::text, $2::text, $3::integer, topic_id, $5::bigint FROM moved ` + mergeOrigin
)

// RecordGap remembers what a subscriber could not read. It is the subscriber's gap handler,
// so the group's commit moves past a loss only once that is recorded.
func (s *Store) RecordGap(ctx context.Context, log transport.History, gap transport.Gap) error {
	// A look finds a recreated topic by itself, and leaves a position in the present one.
	if _, err := s.Look(ctx, log, []string{gap.Topic}, Running); err != nil {
		return err
	}
	switch gap.Cause {
	case Expired:
		return s.exec(ctx, skippedSQL, gap.Topic, gap.Partition, gap.From, gap.To)
	case Truncated:
		return s.exec(ctx, cutSQL, gap.Topic, gap.Partition, gap.From, gap.To)
	}
	return nil
}

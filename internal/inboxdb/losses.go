package inboxdb

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Cause says why a group did not get some records.
type Cause = transport.GapCause

// The causes of a loss.
const (
	Expired         = transport.Expired
	Truncated       = transport.Truncated
	Recreated       = transport.Recreated
	Deleted   Cause = "deleted" // and not created again
	Passed    Cause = "passed"  // another client committed past them; Kafka may still have them
)

// Loss is the records of a partition between two offsets. Its JSON is eventctl's.
type Loss struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	TopicID   string `json:"topic_id"`
	Cause     Cause  `json:"cause"`
	From      int64  `json:"from_offset"`
	To        int64  `json:"to_offset"`
	// Records counts offsets, of which a transaction's marker takes one. For a topic that
	// is gone, it is those unread when the topic was last seen.
	Records int64 `json:"records"`
	// FoundAt is zero for a loss that has only just been found.
	FoundAt time.Time `json:"found_at,omitzero"`
}

// String is a clause: "100 records of t partition 0 expired unread (offsets 5 to 104)".
func (l Loss) String() string {
	records := fmt.Sprintf("%d records", l.Records)
	if l.Records == 1 {
		records = "1 record"
	}
	switch {
	case l.Cause == Expired:
		return fmt.Sprintf("%s of %s partition %d expired unread (offsets %d to %d)", records, l.Topic, l.Partition, l.From, l.To-1)
	case l.Cause == Passed:
		return fmt.Sprintf("another client committed past %s of %s partition %d (offsets %d to %d)", records, l.Topic, l.Partition, l.From, l.To-1)
	case l.Cause == Truncated:
		return fmt.Sprintf("%s partition %d was truncated by %s (offsets %d to %d)", l.Topic, l.Partition, records, l.From, l.To-1)
	case l.Records == 0:
		return fmt.Sprintf("topic %s was %s, with whatever partition %d had from offset %d on", l.Topic, l.Cause, l.Partition, l.From)
	default:
		return fmt.Sprintf("topic %s was %s, with %s or more unread in partition %d (from offset %d)", l.Topic, l.Cause, records, l.Partition, l.From)
	}
}

const (
	// LossColumns are the columns of losses that ScanLoss reads.
	LossColumns = `topic, kafka_partition, topic_id, cause, from_offset, to_offset, to_offset - from_offset, found_at`
	lossesSQL   = `SELECT ` + LossColumns + ` FROM {{schema}}.losses WHERE group_name = $1 AND NOT accepted`
	widenLoss   = `ON CONFLICT (group_name, topic, kafka_partition, topic_id, cause, from_offset) DO UPDATE
		SET to_offset = greatest(l.to_offset, excluded.to_offset), accepted = false`

	thePartition = `group_name = $1 AND topic = $2 AND kafka_partition = $3::integer AND $6::text IN ('', topic_id)`
	// The partition's row may be further already, if a look has counted some of these records.
	expiredSQL = `WITH old AS (
			SELECT topic_id, greatest(next_offset, $4::bigint) AS from_offset FROM {{schema}}.partitions
			WHERE ` + thePartition + ` AND next_offset < $5::bigint FOR UPDATE
		), moved AS (
			UPDATE {{schema}}.partitions SET next_offset = $5::bigint, version = version + 1
			WHERE ` + thePartition + ` AND EXISTS (SELECT FROM old))
		INSERT INTO {{schema}}.losses AS l (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
		SELECT $1::text, $2::text, $3::integer, topic_id, 'expired', from_offset, $5::bigint FROM old ` + widenLoss
	// A look has usually found the cut, between $7 and $5, and an operator may have accepted it.
	cutSQL = `WITH moved AS (
			UPDATE {{schema}}.partitions SET next_offset = least(next_offset, $5::bigint), version = version + 1
			WHERE ` + thePartition + ` RETURNING topic_id
		), lost AS (
			INSERT INTO {{schema}}.losses (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
			SELECT $1::text, $2::text, $3::integer, topic_id, 'truncated', $5::bigint, $4::bigint FROM moved
			WHERE NOT EXISTS (SELECT FROM {{schema}}.losses
				WHERE ` + thePartition + ` AND cause = 'truncated' AND from_offset BETWEEN $7::bigint AND $5::bigint)
			ON CONFLICT DO NOTHING)
		INSERT INTO {{schema}}.origins AS o SELECT $1::text, $2::text, $3::integer, topic_id, $5::bigint FROM moved ` + mergeOrigin
)

// Losses returns the remembered losses that no operator has accepted.
func (s *Store) Losses(ctx context.Context) ([]Loss, error) {
	return collect(ctx, s, ScanLoss, lossesSQL)
}

// ScanLoss reads LossColumns.
func ScanLoss(row pgx.CollectableRow) (Loss, error) {
	l, err := pgx.RowToStructByPos[Loss](row)
	l.FoundAt = l.FoundAt.UTC()
	return l, err
}

// RecordExpired remembers records that a subscriber found to be gone.
func (s *Store) RecordExpired(ctx context.Context, gap transport.Gap) error {
	_, err := s.exec(ctx, expiredSQL, gap.Topic, gap.Partition, gap.From, gap.To, gap.TopicID)
	return err
}

// RecordCut remembers that a subscriber found its log cut back to kept.
func (s *Store) RecordCut(ctx context.Context, gap transport.Gap, kept int64) error {
	_, err := s.exec(ctx, cutSQL, gap.Topic, gap.Partition, gap.From, kept, gap.TopicID, gap.To)
	return err
}

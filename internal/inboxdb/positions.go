package inboxdb

import (
	"cmp"
	"context"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Position is where a group reads next in a partition.
type Position struct {
	transport.Partition
	TopicID string
	// At is NoCommit for the oldest record.
	At transport.Point
	// PassedUntil is how far another client has committed. Records below it are not run.
	PassedUntil int64
	// Exact is false for one from format 2, which may lag behind what was read.
	Exact bool
}

// Positions are all that a group has stored.
type Positions struct {
	// Database is this database's id, which commits in Kafka name.
	Database string
	Stored   map[transport.Partition]Position
}

const (
	databaseSQL  = `SELECT database_id::text FROM {{schema}}.identity`
	positionsSQL = `SELECT topic, kafka_partition, topic_id, next_offset, leader_epoch, passed_until, exact FROM {{schema}}.positions WHERE group_name = $1`
	positionSQL  = `INSERT INTO {{schema}}.positions (group_name, topic, kafka_partition, topic_id, next_offset, leader_epoch, passed_until)
		VALUES ($1, $2, $3::integer, $4, $5::bigint, $6::integer, $7::bigint)
		ON CONFLICT (group_name, topic, kafka_partition) DO UPDATE
		SET (topic_id, next_offset, leader_epoch, passed_until, exact) =
			(excluded.topic_id, excluded.next_offset, excluded.leader_epoch, excluded.passed_until, true)`
	// The position may be ahead: after a rebalance, the last owner can store one more batch.
	moveSQL = `UPDATE {{schema}}.positions
		SET next_offset = greatest(next_offset, $6::bigint), leader_epoch = CASE WHEN next_offset < $6::bigint THEN $7::integer ELSE leader_epoch END
		WHERE group_name = $1 AND topic = $2 AND kafka_partition = $3::integer AND topic_id = $4 AND next_offset >= $5::bigint
		RETURNING passed_until`
)

// Positions reads the group's.
func (s *Store) Positions(ctx context.Context) (Positions, error) {
	positions := Positions{Stored: map[transport.Partition]Position{}}
	b := s.begin()
	b.add(databaseSQL).QueryRow(into(&positions.Database))
	b.add(positionsSQL, s.group).Query(each(func(rows pgx.Rows) error {
		var p Position
		err := rows.Scan(&p.Topic, &p.ID, &p.TopicID, &p.At.Offset, &p.At.Epoch, &p.PassedUntil, &p.Exact)
		positions.Stored[p.Partition] = p
		return err
	}))
	err := s.commit(ctx, b)
	return positions, err
}

// SetPositions stores positions, wherever they were. They are Exact from then on.
func (s *Store) SetPositions(ctx context.Context, positions ...Position) error {
	b := s.begin()
	for _, p := range positions {
		b.add(positionSQL, s.group, p.Topic, p.ID, p.TopicID, p.At.Offset, p.At.Epoch, p.PassedUntil)
	}
	return s.commit(ctx, b)
}

// addMoves moves each batch's position to its end, unless that is behind its start. The map that it
// returns fills with the PassedUntil of those that have moved. No two batches may be of one partition.
func (s *Store) addMoves(b *batch, batches []transport.Batch) map[transport.Partition]int64 {
	passedUntil := map[transport.Partition]int64{}
	inLockOrder := slices.SortedFunc(slices.Values(batches), func(a, b transport.Batch) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.ID, b.ID))
	})
	for _, moved := range inLockOrder {
		b.add(moveSQL, s.group, moved.Topic, moved.ID, moved.TopicID, moved.From, moved.To.Offset, moved.To.Epoch).Query(each(func(rows pgx.Rows) error {
			var until int64
			err := rows.Scan(&until)
			passedUntil[moved.Partition] = until
			return err
		}))
	}
	return passedUntil
}

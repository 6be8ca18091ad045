package inboxdb

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Partition is a partition as the group last saw it in Kafka. Package position finds losses by it.
type Partition struct {
	transport.Partition
	TopicID string
	// Next is an offset below which all is finished, stored, or recorded as lost. It never falls,
	// but for a truncation or a reset. So records that are deleted after a rewind with Kafka's
	// own tools, and were handled before it, are no loss.
	Next        int64
	End, Commit transport.Point
	// Began is the commit when this topic was first seen, or 0.
	Began int64
	// Version grows with each change, so that an older sight of the log cannot replace a newer.
	Version int64
}

// Origin is the part of a partition's history in which an offset names one record only.
type Origin struct {
	TopicID string
	// RewrittenFrom is the lowest offset to which its log was cut, or NeverCut.
	RewrittenFrom int64
}

// NeverCut is above every offset.
const NeverCut = 1<<63 - 1

// Sighting is a change to a Partition, with what was lost on the way.
type Sighting struct {
	Partition
	Losses []Loss
	// Origin is set for a partition that is new to the group, or was cut.
	Origin *Origin
}

// ErrOvertaken means that a partition has changed since it was read.
var ErrOvertaken = errors.New("the group's partitions changed meanwhile")

const (
	partitionsSQL = `SELECT topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version
		FROM {{schema}}.partitions WHERE group_name = $1`
	// A loss is written only with the row that has moved past it, so it is counted once.
	sightingSQL = `WITH moved AS (
			INSERT INTO {{schema}}.partitions AS p
			VALUES ($1, $2, $3::integer, $4, $5::bigint, $6::bigint, $7::integer, $8::bigint, $9::integer, $10::bigint, $11::bigint + 1)
			ON CONFLICT (group_name, topic, kafka_partition) DO UPDATE
			SET (topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) = (excluded.topic_id, excluded.next_offset,
				excluded.end_offset, excluded.end_epoch, excluded.commit_offset, excluded.commit_epoch, excluded.began, excluded.version)
			WHERE p.version = excluded.version - 1
			RETURNING group_name, topic, kafka_partition
		), lost AS (
			INSERT INTO {{schema}}.losses AS l (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
			SELECT * FROM moved, unnest($12::text[], $13::text[], $14::bigint[], $15::bigint[]) n ` + widenLoss + `
		), begun AS (
			INSERT INTO {{schema}}.origins AS o SELECT *, $16::text, $17::bigint FROM moved WHERE $16::text IS NOT NULL ` + mergeOrigin + `)
		SELECT count(*) FROM moved`
	rewindSQL = `UPDATE {{schema}}.partitions SET next_offset = least(next_offset, $4::bigint), version = version + 1
		WHERE group_name = $1 AND topic = $2 AND kafka_partition = $3::integer`

	originsSQL = `SELECT topic, kafka_partition, topic_id, rewritten_from FROM {{schema}}.origins WHERE group_name = $1`
	// The first topic id stays. A cut in a later topic changes nothing: all its records have a suffix.
	mergeOrigin = `ON CONFLICT (group_name, topic, kafka_partition) DO UPDATE
		SET topic_id = coalesce(nullif(o.topic_id, ''), excluded.topic_id), rewritten_from = least(o.rewritten_from, excluded.rewritten_from)
		WHERE o.topic_id = '' AND excluded.topic_id <> ''
			OR excluded.topic_id IN ('', o.topic_id) AND excluded.rewritten_from < coalesce(o.rewritten_from, excluded.rewritten_from + 1)`
	noteOriginSQL = `INSERT INTO {{schema}}.origins AS o VALUES ($1, $2, $3::integer, $4, $5::bigint) ` + mergeOrigin

	// "0" follows "/", so this is the ids that begin with $2 and a slash.
	lastClaimSQL = `SELECT max(finished_at) FROM (SELECT finished_at FROM {{schema}}.inbox
		WHERE event_id > $2::text || '/' AND event_id < $2::text || '0' AND (group_name = $1) IS TRUE LIMIT 10000) some_claims`
)

// Partitions reads the group's.
func (s *Store) Partitions(ctx context.Context) (map[transport.Partition]Partition, error) {
	all, err := collect(ctx, s, func(row pgx.CollectableRow) (p Partition, err error) {
		err = row.Scan(&p.Topic, &p.ID, &p.TopicID, &p.Next, &p.End.Offset, &p.End.Epoch, &p.Commit.Offset, &p.Commit.Epoch, &p.Began, &p.Version)
		return p, err
	}, partitionsSQL)
	known := make(map[transport.Partition]Partition, len(all))
	for _, p := range all {
		known[p.Partition] = p
	}
	return known, err
}

// SaveSightings stores those whose Version is still the stored one. If any other is among them, it
// returns ErrOvertaken. They must be sorted, since that is the order of their locks.
func (s *Store) SaveSightings(ctx context.Context, sightings []Sighting) error {
	if len(sightings) == 0 {
		return nil
	}
	saved := 0
	b := s.begin()
	for _, p := range sightings {
		var (
			originID *string
			cut      *int64
		)
		if p.Origin != nil {
			originID, cut = &p.Origin.TopicID, p.Origin.cut()
		}
		b.add(sightingSQL, s.group, p.Topic, p.ID, p.TopicID, p.Next, p.End.Offset, p.End.Epoch, p.Commit.Offset, p.Commit.Epoch, p.Began, p.Version,
			column(p.Losses, func(l Loss) string { return l.TopicID }),
			column(p.Losses, func(l Loss) string { return string(l.Cause) }),
			column(p.Losses, func(l Loss) int64 { return l.From }),
			column(p.Losses, func(l Loss) int64 { return l.To }),
			originID, cut,
		).QueryRow(func(row pgx.Row) error {
			var moved int
			err := row.Scan(&moved)
			saved += moved
			return err
		})
	}
	if err := s.commit(ctx, b); err != nil || saved == len(sightings) {
		return err
	}
	return ErrOvertaken
}

// RewindPartitions notes that the group is to handle its records again from these offsets on.
func (s *Store) RewindPartitions(ctx context.Context, to transport.Offsets) error {
	b := s.begin()
	for topic, partitions := range to {
		for id, offset := range partitions {
			b.add(rewindSQL, s.group, topic, id, offset)
		}
	}
	return s.commit(ctx, b)
}

// cut is the column rewritten_from.
func (o Origin) cut() *int64 {
	if o.RewrittenFrom == NeverCut {
		return nil
	}
	return &o.RewrittenFrom
}

// Origins reads the group's.
func (s *Store) Origins(ctx context.Context) (map[transport.Partition]Origin, error) {
	origins := map[transport.Partition]Origin{}
	b := s.begin()
	b.add(originsSQL, s.group).Query(each(func(rows pgx.Rows) error {
		var (
			p   transport.Partition
			o   = Origin{RewrittenFrom: NeverCut}
			cut *int64
		)
		err := rows.Scan(&p.Topic, &p.ID, &o.TopicID, &cut)
		if cut != nil {
			o.RewrittenFrom = *cut
		}
		origins[p] = o
		return err
	}))
	err := s.commit(ctx, b)
	return origins, err
}

// NoteOrigin stores a partition's origin if it has none, or else a lower cut of the same topic.
func (s *Store) NoteOrigin(ctx context.Context, p transport.Partition, o Origin) error {
	_, err := s.exec(ctx, noteOriginSQL, p.Topic, p.ID, o.TopicID, o.cut())
	return err
}

// LastClaimUnder returns when the latest of some claims was made whose ids are this prefix, a
// slash and more. It is nil if there is none.
func (s *Store) LastClaimUnder(ctx context.Context, prefix string) (*time.Time, error) {
	return one(ctx, s, pgx.RowTo[*time.Time], lastClaimSQL, prefix)
}

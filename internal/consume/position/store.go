package position

import (
	"context"
	"encoding/json"
	"sync"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Store is one group's positions, losses and origins. It is safe for concurrent use.
type Store struct {
	pool   *pgxpool.Pool
	schema schema.Name
	group  string

	mu    sync.Mutex
	noted map[source]bool
}

// New returns the group's Store.
func New(pool *pgxpool.Pool, name schema.Name, group string) *Store {
	return &Store{pool: pool, schema: name, group: group, noted: map[source]bool{}}
}

const (
	positionsSQL = `SELECT topic, kafka_partition, topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version
		FROM {{schema}}.positions WHERE group_name = $1`
	// LossColumns are the columns of losses that ScanLoss reads.
	LossColumns = `topic, kafka_partition, topic_id, cause, from_offset, to_offset, to_offset - from_offset, found_at`
	lossesSQL   = `SELECT ` + LossColumns + ` FROM {{schema}}.losses WHERE group_name = $1 AND NOT accepted`

	// A loss is written only with the position that has moved past it, so it is counted once.
	saveSQL = `WITH found AS (
			SELECT * FROM jsonb_to_recordset($2::text::jsonb) AS f (topic text, partition integer, topic_id text, next bigint,
				"end" jsonb, commit jsonb, began bigint, version bigint, losses jsonb, rewritten_from bigint, new_origin boolean)
		), moved AS (
			INSERT INTO {{schema}}.positions AS p
			SELECT $1::text, topic, partition, topic_id, next, ("end"->'Offset')::bigint, ("end"->'Epoch')::integer,
				(commit->'Offset')::bigint, (commit->'Epoch')::integer, began, version + 1
			FROM found ORDER BY topic, partition
			ON CONFLICT (group_name, topic, kafka_partition) DO UPDATE
			SET (topic_id, next_offset, end_offset, end_epoch, commit_offset, commit_epoch, began, version) = (excluded.topic_id, excluded.next_offset,
				excluded.end_offset, excluded.end_epoch, excluded.commit_offset, excluded.commit_epoch, excluded.began, excluded.version)
			WHERE p.version = excluded.version - 1
			RETURNING topic COLLATE "default" AS topic, kafka_partition AS partition
		), lost AS (
			INSERT INTO {{schema}}.losses AS l (group_name, topic, kafka_partition, topic_id, cause, from_offset, to_offset)
			SELECT $1::text, topic, partition, n.topic_id, n.cause, n.from_offset, n.to_offset
			FROM moved JOIN found USING (topic, partition),
				jsonb_to_recordset(losses) AS n (topic_id text, cause text, from_offset bigint, to_offset bigint)
			ON CONFLICT (group_name, topic, kafka_partition, topic_id, cause, from_offset) DO UPDATE
			SET to_offset = greatest(l.to_offset, excluded.to_offset), accepted = false
		), begun AS (
			INSERT INTO {{schema}}.origins AS o
			SELECT $1::text, topic, partition, topic_id, rewritten_from FROM moved JOIN found USING (topic, partition) WHERE new_origin
			` + mergeOrigin + `)
		SELECT count(*) FROM moved`

	rewindSQL = `UPDATE {{schema}}.positions p SET next_offset = least(next_offset, r.to_offset::bigint), version = version + 1
		FROM jsonb_each($2::text::jsonb) AS t (topic, partitions), jsonb_each_text(t.partitions) AS r (id, to_offset)
		WHERE p.group_name = $1 AND p.topic = t.topic AND p.kafka_partition = r.id::integer`
)

// rows runs one of the group's statements, with the group as $1.
func rows[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, park.Timeout)
	defer cancel()
	return query.Rows(ctx, s.pool, scan, s.schema.SQL(sql), append([]any{s.group}, args...)...)
}

func (s *Store) exec(ctx context.Context, sql string, args ...any) error {
	_, err := rows(ctx, s, pgx.RowTo[bool], sql, args...)
	return err
}

func (s *Store) positions(ctx context.Context) (map[transport.Partition]position, error) {
	all, err := rows(ctx, s, func(row pgx.CollectableRow) (p position, err error) {
		err = row.Scan(&p.Topic, &p.ID, &p.topicID, &p.next, &p.end.Offset, &p.end.Epoch, &p.commit.Offset, &p.commit.Epoch, &p.began, &p.version)
		return p, err
	}, positionsSQL)
	known := make(map[transport.Partition]position, len(all))
	for _, p := range all {
		known[p.Partition] = p
	}
	return known, err
}

// Losses returns the remembered losses that no operator has accepted.
func (s *Store) Losses(ctx context.Context) ([]Loss, error) {
	losses, err := rows(ctx, s, ScanLoss, lossesSQL)
	return Merged(losses), err
}

// ScanLoss reads LossColumns.
func ScanLoss(row pgx.CollectableRow) (Loss, error) {
	l, err := pgx.RowToStructByPos[Loss](row)
	l.FoundAt = l.FoundAt.UTC()
	return l, err
}

func (s *Store) save(ctx context.Context, changes []change) error {
	if len(changes) == 0 {
		return nil
	}
	type found struct {
		Topic         string          `json:"topic"`
		Partition     int32           `json:"partition"`
		TopicID       string          `json:"topic_id"`
		Next          int64           `json:"next"`
		End           transport.Point `json:"end"`
		Commit        transport.Point `json:"commit"`
		Began         int64           `json:"began"`
		Version       int64           `json:"version"`
		Losses        []Loss          `json:"losses,omitempty"`
		NewOrigin     bool            `json:"new_origin"`
		RewrittenFrom *int64          `json:"rewritten_from"`
	}
	all := make([]found, len(changes))
	for i, c := range changes {
		all[i] = found{c.Topic, c.ID, c.topicID, c.next, c.end, c.commit, c.began, c.version, c.losses, c.origin != nil, c.origin.cut()}
	}
	encoded, err := json.Marshal(all)
	if err != nil {
		return err
	}
	moved, err := rows(ctx, s, pgx.RowTo[int], saveSQL, string(encoded))
	if err == nil && moved[0] < len(changes) {
		return errOvertaken
	}
	return err
}

// Rewind notes that the group is to handle its records again from these offsets on.
func (s *Store) Rewind(ctx context.Context, to transport.Offsets) error {
	encoded, err := json.Marshal(to)
	if err != nil {
		return err
	}
	return s.exec(ctx, rewindSQL, string(encoded))
}

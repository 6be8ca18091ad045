package inboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/admit"
)

const (
	awaitingSQL = `SELECT * FROM {{schema}}.inbox_awaiting($1)`
	awaitersSQL = `SELECT queue_id FROM {{schema}}.events
		WHERE group_name = $1 AND admission = 'blocked' AND awaited_topic = $2 AND seq <= $3::bigint AND stored_at <= $4::timestamptz
		ORDER BY seq LIMIT $5::integer`
	// A migration leaves whole backlogs blocked, so this takes queues only until they hold a page of events.
	toReviewSQL = `WITH RECURSIVE due (ids) AS (
			SELECT ARRAY(SELECT queue_id FROM {{schema}}.queues WHERE group_name = $1 AND review_at <= now() ORDER BY review_at LIMIT $2::integer)
		), taken (queues, events) AS (
			SELECT 0, 0::bigint
			UNION ALL
			SELECT queues + 1, events + (SELECT count(*) FROM {{schema}}.events WHERE queue_id = ids[queues + 1] AND place IS NULL)
			FROM taken, due WHERE queues < cardinality(ids) AND events < $3::integer)
		SELECT unnest(ids[:(SELECT max(queues) FROM taken)]) FROM due`
)

// Awaiting lists the topics that blocked events wait on. Each says what will be known of those
// events once the group has read all that the topic holds by now.
func (s *Store) Awaiting(ctx context.Context) ([]admit.Drained, error) {
	return collect(ctx, s, pgx.RowToStructByPos[admit.Drained], awaitingSQL)
}

// Awaiters returns the queues of up to limit blocked events that wait on a topic which is drained.
func (s *Store) Awaiters(ctx context.Context, d admit.Drained, limit int) ([]int64, error) {
	return collect(ctx, s, pgx.RowTo[int64], awaitersSQL, d.Topic, d.Seq, d.At, limit)
}

// ToReview returns up to limit queues whose blocked events an operator or a migration has changed.
// It returns fewer if they are long.
func (s *Store) ToReview(ctx context.Context, limit int) ([]int64, error) {
	return collect(ctx, s, pgx.RowTo[int64], toReviewSQL, limit, page)
}

package inboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"
)

// Backlog is what a group has stored that is on its way. Each count stops at about the limit that was asked for.
type Backlog struct {
	// Queued counts, for each handler, the events of the queues that are ready for it or running.
	Queued map[string]int64
	// Blocked counts the blocked events of each topic.
	Blocked map[string]int64
	// Awaited has the topics that blocked events wait on.
	Awaited map[string]bool
}

const (
	queueLength = `last_place - first_place + 1`
	queuedSQL   = `SELECT name, coalesce((SELECT sum(length) FROM (
				SELECT ` + queueLength + ` AS length FROM {{schema}}.queues
				WHERE group_name = $1 AND handler = name COLLATE "C" AND state IN ('ready', 'retrying', 'snoozed') AND NOT suspect AND due_at <= now()
				ORDER BY due_at LIMIT $3::integer) due), 0)::bigint
			FROM unnest($2::text[]) name
		UNION ALL
		SELECT q.handler COLLATE "default", sum(` + queueLength + `)::bigint FROM {{schema}}.replicas r,
			LATERAL (SELECT * FROM {{schema}}.queues WHERE replica_id = r.replica_id COLLATE "C" OFFSET 0) q
		WHERE r.group_name = $1 AND NOT r.expired GROUP BY 1`
	blockedCountSQL = `SELECT topic, count(*) FROM (
		SELECT topic FROM {{schema}}.events WHERE group_name = $1 AND admission = 'blocked' LIMIT $2::integer) blocked GROUP BY 1`
	awaitedSQL = `SELECT topic FROM {{schema}}.inbox_awaiting($1)`

	censusSQL = `SELECT state, count(*), extract(epoch FROM now() - min(stored_at))::float8
		FROM {{schema}}.stored_events WHERE (group_name = $1) IS TRUE GROUP BY 1`
	allowScansSQL = `SELECT set_config('enable_seqscan', 'on', true)`
)

// Backlog measures the backlog of these handlers. It does not pass over dead or retrying events, nor those of other handlers.
func (s *Store) Backlog(ctx context.Context, handlers []string, limit int) (Backlog, error) {
	backlog := Backlog{Queued: map[string]int64{}, Blocked: map[string]int64{}, Awaited: map[string]bool{}}
	addTo := func(counts map[string]int64) func(pgx.Rows) error {
		return each(func(rows pgx.Rows) error {
			var (
				name  string
				count int64
			)
			err := rows.Scan(&name, &count)
			counts[name] += count
			return err
		})
	}
	b := s.begin()
	b.add(queuedSQL, s.group, append([]string{}, handlers...), limit).Query(addTo(backlog.Queued))
	b.add(blockedCountSQL, s.group, 2*limit).Query(addTo(backlog.Blocked))
	b.add(awaitedSQL, s.group).Query(each(func(rows pgx.Rows) error {
		var topic string
		err := rows.Scan(&topic)
		backlog.Awaited[topic] = true
		return err
	}))
	err := s.commit(ctx, b)
	return backlog, err
}

// Count is how many stored events are in one state.
type Count struct {
	State         State
	Events        int64
	OldestSeconds float64
}

// Census counts the group's stored events, leaving out the states that have none.
func (s *Store) Census(ctx context.Context) (counts []Count, err error) {
	b := s.begin()
	b.add(allowScansSQL)
	b.add(censusSQL, s.group).Query(func(rows pgx.Rows) (err error) {
		counts, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Count])
		return err
	})
	err = s.commit(ctx, b)
	return counts, err
}

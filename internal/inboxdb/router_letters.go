package inboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// This file is about the dead letters of a Router, which are only in Kafka.

const (
	noteRouterLetterSQL = `INSERT INTO {{schema}}.router_letters (group_name, event_id, topic, event_type) VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING`

	openRouterLetters = `{{schema}}.router_letters l WHERE NOT EXISTS (
			SELECT FROM {{schema}}.inbox c WHERE c.event_id = l.event_id AND c.group_name = l.group_name AND c.outcome <> 'absent')
		AND NOT EXISTS (SELECT FROM {{schema}}.events e WHERE e.event_id = l.event_id AND e.group_name = l.group_name)`
	routerLettersSQL = `SELECT group_name, topic, count(*), (array_agg(event_id ORDER BY died_at))[1]
		FROM ` + openRouterLetters + ` AND $1 IN ('', group_name) GROUP BY 1, 2 ORDER BY 1, 2`
	discardRouterLettersSQL = `WITH letters AS (SELECT event_id, event_type FROM ` + openRouterLetters + ` AND ` + theEvents + `),
		claimed AS (
			INSERT INTO {{schema}}.inbox AS c (group_name, event_id, outcome) SELECT $1, event_id, 'discarded' FROM letters
			ON CONFLICT (event_id, group_name) DO UPDATE SET outcome = excluded.outcome WHERE c.outcome = 'absent' RETURNING event_id)
		SELECT event_id, event_type FROM letters JOIN claimed USING (event_id)`
)

// NoteRouterLetter records that the group's Router has given up on an event.
func (s *Store) NoteRouterLetter(ctx context.Context, id, topic, eventType string) error {
	_, err := s.exec(ctx, noteRouterLetterSQL, id, topic, query.Sendable(eventType))
	return err
}

// RouterLetters is the events of one topic that a group's Router has given up on, and that have
// been neither handled nor discarded since.
type RouterLetters struct {
	Group, Topic string
	Events       int64
	OldestID     string
}

// RouterLetters lists those of a group, or of all for "".
func (v *Viewer) RouterLetters(ctx context.Context, group string) ([]RouterLetters, error) {
	return read(ctx, v, pgx.RowToStructByPos[RouterLetters], routerLettersSQL, query.Sendable(group))
}

// DiscardRouterLetters ends those of the events that are a Router's dead letters.
func (o *Operator) DiscardRouterLetters(ctx context.Context, a Action, ids []string) (changes []Change, err error) {
	err = o.transact(ctx, func(op operation) error {
		targets, err := readIn(ctx, op, func(row pgx.CollectableRow) (t Target, err error) {
			err = row.Scan(&t.ID, &t.Type)
			return t, err
		}, discardRouterLettersSQL, a.Group, ids)
		if err != nil {
			return err
		}
		audits, err := op.record(ctx, a, "discard", "discarded", subjectsOf(targets)...)
		changes = allDone(targets)
		for i, id := range audits {
			changes[i].AuditID = id
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return changes, nil
}

package inboxdb

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// This file reads what became of one Action, by its ID.

// Total is how many of an action's events have one outcome.
type Total struct {
	Outcome string
	Events  int64
}

const (
	// An event that was hurried has the outcome of the earlier replay that it is under, which is its next.
	actionEntries = `(SELECT id, at, db_role, actor, action, reason, group_name, service, event_id, event_type,
			CASE WHEN outcome <> 'hurried' THEN outcome ELSE coalesce((
				SELECT o.outcome FROM {{schema}}.audit o
				WHERE o.event_id = t.event_id AND o.group_name = t.group_name AND o.action = 'outcome' AND o.id > t.id
				ORDER BY o.id + 0 LIMIT 1), '` + Pending + `') END AS outcome,
			aggregate_id, schedule_key, correlation_id, action_id
		FROM {{schema}}.audit_trail t WHERE action_id = $1 AND action_id <> '') entries`
	// The order is that of the sentence "70 handled, 10 died again, 2 under way".
	actionTotalsSQL = `SELECT outcome, count(*) FROM ` + actionEntries + ` GROUP BY 1
		ORDER BY array_position(ARRAY['handled', 'skipped', 'discarded', 'dead'], outcome), 1`

	actionWaitsSQL = `SELECT count(*) FILTER (WHERE ` + pausedSQL + `), count(*) FILTER (WHERE NOT ` + servedSQL + `)
		FROM {{schema}}.events e WHERE (e.event_id, e.group_name) IN (
			SELECT event_id COLLATE "C", group_name COLLATE "C" FROM ` + actionEntries + ` WHERE outcome = '` + Pending + `')`

	// The statistics know nothing of a new action's entries, however many, so this must not be a join.
	leftAloneSQL = `SELECT unnest($2::text[]) COLLATE "C"
		UNION SELECT event_id FROM {{schema}}.events WHERE group_name = $3 AND seq <@ $4::int8multirange
		EXCEPT SELECT event_id COLLATE "C" FROM {{schema}}.audit WHERE action_id = $1 AND action_id <> ''
		ORDER BY 1 LIMIT $5::integer`
)

// ActionTotals counts an action's audit entries by outcome.
func (v *Viewer) ActionTotals(ctx context.Context, actionID string) ([]Total, error) {
	return read(ctx, v, pgx.RowToStructByPos[Total], actionTotalsSQL, query.Sendable(actionID))
}

// ActionEntries returns a page of an action's entries, newest first: those with an outcome, or all for "".
func (v *Viewer) ActionEntries(ctx context.Context, actionID, outcome string, beforeID int64, limit int) ([]AuditEntry, error) {
	where := query.NewWhere("true", query.Sendable(actionID))
	where.AddText("outcome = ?", outcome)
	if beforeID > 0 {
		where.Add("id < ?", beforeID)
	}
	return v.readAudit(ctx, fmt.Sprintf(`SELECT * FROM `+actionEntries+` WHERE %s ORDER BY id DESC LIMIT %d`, where, limit), where.Args)
}

// Waits counts the events of a replay that cannot run: their handler is paused, or no live replica has it.
type Waits struct{ Paused, Unserved int64 }

// ActionWaits returns those of an action.
func (v *Viewer) ActionWaits(ctx context.Context, actionID string) (Waits, error) {
	return only(read(ctx, v, pgx.RowToStructByPos[Waits], actionWaitsSQL, query.Sendable(actionID)))
}

// EventsLeftAlone returns up to limit ids of which the action has no entry, from ids and from its
// group's stored events in seqs.
func (v *Viewer) EventsLeftAlone(ctx context.Context, a Action, ids []string, seqs []Span, limit int) ([]string, error) {
	return read(ctx, v, pgx.RowTo[string], leftAloneSQL, a.ID, column(ids, query.Sendable), a.Group, multirange(seqs), limit)
}

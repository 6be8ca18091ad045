package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Revision is one correction of an event's payload.
type Revision struct {
	// AuditID is its audit entry, which has the reason and the outcome.
	AuditID     int64
	At          time.Time
	Role, Actor string
	// Before and After are the record's values, with nothing hidden.
	Before, After []byte
}

const (
	revisionsSQL = `SELECT a.id, a.at, a.db_role, a.actor, c.value_before, c.value_after
		FROM {{schema}}.audit a JOIN {{schema}}.corrections c ON c.audit_id = a.id
		WHERE a.event_id = $2 AND a.group_name = $1 AND a.action = 'correct' ORDER BY a.id`
	// The copy in a lower version would undo the correction, were it ever to take the event's place.
	correctSQL = `WITH kept AS (
			INSERT INTO {{schema}}.corrections (audit_id, group_name, event_id, aggregate_id, topic, value_before, value_after)
			SELECT $3::bigint, group_name, event_id, aggregate_id, topic, record_value, $4::bytea FROM {{schema}}.events WHERE ` + theEvents + `
		), outdated AS (DELETE FROM {{schema}}.spares WHERE ` + theEvents + `)
		UPDATE {{schema}}.audited_events SET record_value = $4::bytea, record_headers = $5::bytea WHERE ` + theEvents
)

// Revisions lists the corrections of an event in a group, oldest first.
func (v *Viewer) Revisions(ctx context.Context, group, id string) ([]Revision, error) {
	return read(ctx, v, pgx.RowToStructByPos[Revision], revisionsSQL, query.Sendable(group), query.Sendable(id))
}

// Correct gives a dead letter the value and the headers of a record, and replays it. Under the
// event's lock it first asks approve, with the earlier corrections. It returns no Change if the
// event is not stored, and one that is not Done if that is not dead.
func (o *Operator) Correct(ctx context.Context, a Action, id string, r envelope.Record, approve func([]Revision) error) ([]Change, error) {
	ids := []string{id}
	return o.change(ctx, Selection{Group: a.Group, IDs: ids}, func(op operation, targets []Target) ([]Change, error) {
		if len(targets) == 0 || targets[0].State != Dead {
			return column(targets, func(t Target) Change { return Change{Target: t} }), nil
		}
		earlier, err := readIn(ctx, op, pgx.RowToStructByPos[Revision], revisionsSQL, a.Group, id)
		if err != nil {
			return nil, err
		}
		if err := approve(earlier); err != nil {
			return nil, err
		}
		changes := allDone(targets)
		if changes[0].AuditID, err = only(op.record(ctx, a, "correct", pending, subjectsOf(targets)...)); err != nil {
			return nil, err
		}
		if err := op.exec(ctx, correctSQL, a.Group, ids, changes[0].AuditID, r.Value, joinHeaders(r.Headers)); err != nil {
			return nil, err
		}
		return changes, op.ready(ctx, a.Group, changes)
	})
}

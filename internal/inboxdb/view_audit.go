package inboxdb

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Pending is the outcome of a replay or repair whose event is neither finished nor dead.
const Pending = "pending"

// AuditEntry is one action on one event, or on one handler. Its JSON is eventctl's.
type AuditEntry struct {
	ID      int64     `json:"id"`
	At      time.Time `json:"at"`
	Role    string    `json:"db_role"`
	Actor   string    `json:"actor"`
	Action  string    `json:"action"`
	Reason  string    `json:"reason"`
	Group   string    `json:"group"`
	Service string    `json:"service"`
	EventID string    `json:"event_id"`
	Type    string    `json:"event_type"`
	Outcome string    `json:"outcome"`
	// These three are of an event that was removed.
	AggregateID   string `json:"aggregate_id,omitempty"`
	ScheduleKey   string `json:"schedule_key,omitempty"`
	CorrelationID string `json:"correlation_id,omitempty"`
	// ActionID is the Action's ID.
	ActionID string `json:"action_id,omitempty"`
}

// Credit says who did it, when and why.
func (e AuditEntry) Credit() string {
	return fmt.Sprintf("by %s at %s (%s)", cmp.Or(e.Actor, e.Role), display.Time(e.At), display.Brief(e.Reason))
}

// AuditFilter selects entries. Zero fields select everything.
type AuditFilter struct {
	Group, EventID string
	Since, Until   time.Time
	// BeforeID is the ID of the last entry of the page before.
	BeforeID int64
	// Limit is 100 by default.
	Limit int
}

const (
	auditSQL = `SELECT id, at, db_role, actor, action, reason, group_name, service, event_id, event_type, outcome, aggregate_id, schedule_key, correlation_id, action_id
		FROM {{schema}}.audit_trail WHERE %s ORDER BY id DESC LIMIT %d`
	outcomesSQL = `SELECT coalesce((SELECT outcome FROM {{schema}}.audit_trail WHERE id = asked), '` + Pending + `')
		FROM unnest($1::bigint[]) WITH ORDINALITY AS u (asked, place) ORDER BY place`
)

// Audit returns a page of the entries that f selects, newest first.
func (v *Viewer) Audit(ctx context.Context, f AuditFilter) ([]AuditEntry, error) {
	limit, err := query.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	where := &query.Where{}
	where.AddText("group_name = ?", f.Group)
	where.AddText("event_id = ?", f.EventID)
	where.AddTime("at >= ?", f.Since)
	where.AddTime("at < ?", f.Until)
	if f.BeforeID > 0 {
		where.Add("id < ?", f.BeforeID)
	}
	entries, err := v.auditEntries(ctx, where, limit)
	if err == nil && len(entries) == 0 {
		err = v.CheckGroup(ctx, f.Group)
	}
	return entries, err
}

// AuditOf returns the latest entries about an event id, a correlation id, an aggregate or a schedule's key.
func (v *Viewer) AuditOf(ctx context.Context, id string, limit int) ([]AuditEntry, error) {
	if id == "" {
		return nil, nil // which is what an entry has in place of each of these that it lacks
	}
	where := query.NewWhere("$1::text IN (event_id, correlation_id, aggregate_id, schedule_key)", query.Sendable(id))
	return v.auditEntries(ctx, where, limit)
}

func (v *Viewer) auditEntries(ctx context.Context, where *query.Where, limit int) ([]AuditEntry, error) {
	return v.readAudit(ctx, fmt.Sprintf(auditSQL, where, limit), where.Args)
}

func (v *Viewer) readAudit(ctx context.Context, sql string, args []any) ([]AuditEntry, error) {
	entries, err := read(ctx, v, pgx.RowToStructByPos[AuditEntry], sql, args...)
	for i := range entries {
		entries[i].At = entries[i].At.UTC()
	}
	return entries, err
}

// Outcomes returns the outcome of each audit entry: for a replay, Pending, handled,
// dead, discarded or skipped.
func (v *Viewer) Outcomes(ctx context.Context, auditIDs []int64) ([]string, error) {
	return read(ctx, v, pgx.RowTo[string], outcomesSQL, auditIDs)
}

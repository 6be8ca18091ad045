package admin

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"

	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

const maxReason = 2000

// Action is an operator's request, as the audit records it.
type Action struct {
	Group string
	// Actor is who the caller says they are. Postgres adds the role that logged in.
	Actor  string
	Reason string
}

// Validate says what the action lacks.
func (a Action) Validate() error {
	if a.Group == "" {
		return errors.New("a group is required")
	}
	return errors.Join(CheckReason(a.Reason), checkText("actor", a.Actor), checkText("group", a.Group))
}

// CheckReason says why the audit would not take a reason.
func CheckReason(reason string) error {
	if strings.TrimSpace(reason) == "" {
		return errors.New("a reason is required")
	}
	return checkText("reason", reason)
}

func checkText(field, text string) error {
	switch {
	case len(text) > maxReason:
		return fmt.Errorf("the %s is %d bytes long, want at most %d", field, len(text), maxReason)
	case !utf8.ValidString(text) || strings.ContainsRune(text, 0):
		return fmt.Errorf("the %s is not valid UTF-8 without NUL", field)
	}
	return nil
}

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
	auditSQL = `SELECT id, at, db_role, actor, action, reason, group_name, service, event_id, event_type, outcome
		FROM {{schema}}.audit_trail WHERE %s ORDER BY id DESC LIMIT %d`
	outcomesSQL = `SELECT coalesce((SELECT outcome FROM {{schema}}.audit_trail WHERE id = asked), '` + Pending + `')
		FROM unnest($1::bigint[]) WITH ORDINALITY AS u (asked, place) ORDER BY place`
	recordActionSQL = `INSERT INTO {{schema}}.audit (group_name, actor, reason, action, outcome, event_id, event_type)
		SELECT $1, $2, $3, $4, $5, id, type FROM unnest($6::text[], $7::text[]) AS u (id, type)
		RETURNING id`
)

// Audit returns a page of the entries that f selects, newest first.
func (s *Store) Audit(ctx context.Context, f AuditFilter) ([]AuditEntry, error) {
	limit, err := statement.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	where := &statement.Where{}
	where.AddText("group_name = ?", f.Group)
	where.AddText("event_id = ?", f.EventID)
	where.AddTime("at >= ?", f.Since)
	where.AddTime("at < ?", f.Until)
	if f.BeforeID > 0 {
		where.Add("id < ?", f.BeforeID)
	}
	entries, err := query(ctx, s, pgx.RowToStructByPos[AuditEntry], fmt.Sprintf(auditSQL, where, limit), where.Args...)
	for i := range entries {
		entries[i].At = entries[i].At.UTC()
	}
	if err == nil && len(entries) == 0 {
		err = s.checkGroup(ctx, f.Group)
	}
	return entries, err
}

// Outcomes returns the outcome of each audit entry: for a replay, Pending, handled,
// dead, discarded or skipped.
func (s *Store) Outcomes(ctx context.Context, auditIDs []int64) ([]string, error) {
	return query(ctx, s, pgx.RowTo[string], outcomesSQL, auditIDs)
}

// record adds one audit row for each id and type, and returns the rows' ids in the same order.
func (s *Store) record(ctx context.Context, tx pgx.Tx, a Action, action, outcome string, ids, types []string) ([]int64, error) {
	return queryOn(ctx, s, tx, pgx.RowTo[int64], recordActionSQL, a.Group, a.Actor, a.Reason, action, outcome, ids, types)
}

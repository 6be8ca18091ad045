package inboxdb

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"

	"github.com/jackc/pgx/v5"
)

const maxReason = 2000

// Action is an operator's request, as the audit records it.
type Action struct {
	Group string
	// Actor is who the caller says they are. Postgres adds the role that logged in.
	Actor  string
	Reason string
	// ID, which may be empty, is shared by all its entries.
	ID string
}

// Validate says what an action in a group lacks.
func (a Action) Validate() error {
	if a.Group == "" {
		return errors.New("a group is required")
	}
	return a.CheckTexts()
}

// CheckTexts is Validate for an action that needs no group.
func (a Action) CheckTexts() error {
	if strings.TrimSpace(a.Reason) == "" {
		return errors.New("a reason is required")
	}
	return errors.Join(checkText("reason", a.Reason), checkText("actor", a.Actor), checkText("group", a.Group))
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

// subject is what an audit entry is about. For what is no event, Type describes it.
type subject struct{ ID, Type, Service, Aggregate, Correlation string }

// pending is the stored outcome of an entry that gets its outcome from a later row.
const pending = ""

const (
	recordSQL = `INSERT INTO {{schema}}.audit (group_name, actor, reason, action, outcome, action_id, event_id, event_type, service, aggregate_id, correlation_id)
		SELECT $1, $2, $3, $4, $5, $6, s.* FROM unnest($7::text[], $8::text[], $9::text[], $10::text[], $11::text[]) s
		RETURNING id`
	concludeSQL = `INSERT INTO {{schema}}.audit (action, group_name, outcome, refers_to) VALUES ('outcome', $1, $2, $3)`
)

// record adds an audit entry for each subject, and returns their ids in the same order.
func (op operation) record(ctx context.Context, a Action, action, outcome string, subjects ...subject) ([]int64, error) {
	return readIn(ctx, op, pgx.RowTo[int64], recordSQL, a.Group, a.Actor, a.Reason, action, outcome, a.ID,
		column(subjects, func(s subject) string { return s.ID }),
		column(subjects, func(s subject) string { return s.Type }),
		column(subjects, func(s subject) string { return s.Service }),
		column(subjects, func(s subject) string { return s.Aggregate }),
		column(subjects, func(s subject) string { return s.Correlation }))
}

// Conclude gives a pending audit entry its outcome.
func (o *Operator) Conclude(ctx context.Context, a Action, auditID int64, outcome string) error {
	return o.transact(ctx, func(op operation) error { return op.exec(ctx, concludeSQL, a.Group, outcome, auditID) })
}

// BeginPublish records that an event is about to be sent in a service's name. The entry is pending until Conclude.
func (o *Operator) BeginPublish(ctx context.Context, a Action, service, id, eventType string) (auditID int64, err error) {
	err = o.transact(ctx, func(op operation) error {
		auditID, err = only(op.record(ctx, a, "publish", pending, subject{ID: id, Type: eventType, Service: service}))
		return err
	})
	return auditID, err
}

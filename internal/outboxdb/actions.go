package outboxdb

import (
	"context"
	"errors"
	"fmt"
	"strings"
)

// The relay takes the longest overdue first, so these go ahead of its own retries.
const retryRows = `
WITH due AS (
    UPDATE {{schema}}.outbox_failures f SET retry_at = now() - interval '1 day'
    FROM {{schema}}.outbox o
    WHERE o.id = f.row_id AND %s
    RETURNING f.*
)%s
SELECT ` + rowColumns + ` FROM due f JOIN {{schema}}.outbox o ON o.id = f.row_id ORDER BY o.id`

// Retry makes the Rejected and Retrying rows that f selects due, and returns them.
// The relay notices within about a second.
func (s Store) Retry(ctx context.Context, f Filter) ([]Row, error) {
	w := f.where()
	return collect(ctx, s, retrying, scanRow, fmt.Sprintf(retryRows, w, ""), w.Args...)
}

const (
	retrying = "retrying outbox rows"

	auditRetries = `, audited AS (
    INSERT INTO {{schema}}.audit (action_id, actor, action, reason, service, event_id, event_type, aggregate_id, correlation_id, outcome)
    SELECT %s, %s, '` + RetryAction + `', %s, o.service, o.event_id, o.event_type, o.aggregate_id, o.correlation_id, 'due'
    FROM due JOIN {{schema}}.outbox o ON o.id = due.row_id ORDER BY o.id
)`
)

// RetryAudited is Retry, and audits each row.
func (s Store) RetryAudited(ctx context.Context, f Filter, actor, reason string) ([]Row, error) {
	if err := checkAudit(retrying, actor, reason); err != nil {
		return nil, err
	}
	w := f.where()
	audit := fmt.Sprintf(auditRetries, w.Arg(s.actionID), w.Arg(actor), w.Arg(reason))
	return collect(ctx, s, retrying, scanRow, fmt.Sprintf(retryRows, w, audit), w.Args...)
}

// audited says how an entry of the audit has a column of what is removed, for a statement whose $4 is the
// action. An erasure leaves those out, since they may hold the very value that was to go.
func audited(column string) string {
	return `CASE $4::text WHEN '` + EraseAction + `' THEN '' ELSE ` + column + ` END`
}

// The actions of the audit's rows.
const (
	DiscardAction = "outbox discard"
	RetryAction   = "outbox retry"
	CancelAction  = "outbox cancel"
	EraseAction   = "outbox erase"
)

func checkAudit(doing, actor, reason string) error {
	switch {
	case strings.TrimSpace(reason) == "":
		return errors.New(doing + " needs a reason")
	case !isText(reason):
		return errors.New("the reason is not valid UTF-8 without NUL")
	case !isText(actor):
		return errors.New("the actor is not valid UTF-8 without NUL")
	}
	return nil
}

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
    INSERT INTO {{schema}}.audit (actor, action, reason, service, event_id, event_type, outcome)
    SELECT %s, '` + RetryAction + `', %s, o.service, o.event_id, o.event_type, 'due'
    FROM due JOIN {{schema}}.outbox o ON o.id = due.row_id ORDER BY o.id
)`
)

// RetryAudited is Retry, and audits each row.
func (s Store) RetryAudited(ctx context.Context, f Filter, actor, reason string) ([]Row, error) {
	if err := checkAudit(retrying, actor, reason); err != nil {
		return nil, err
	}
	w := f.where()
	audit := fmt.Sprintf(auditRetries, w.Arg(actor), w.Arg(reason))
	return collect(ctx, s, retrying, scanRow, fmt.Sprintf(retryRows, w, audit), w.Args...)
}

// The rows of one event share its aggregate and position. The failure is left for
// the relay to remove, which is how it learns to go back for the successors.
const discardRows = `
WITH gone AS (
    DELETE FROM {{schema}}.outbox
    WHERE (service, aggregate_id, position) IN (
        SELECT service, aggregate_id, position FROM {{schema}}.outbox WHERE id = ANY ($1::bigint[]))
    RETURNING *
), woken AS (
    UPDATE {{schema}}.outbox_failures SET retry_at = now() - interval '1 day' WHERE row_id IN (SELECT id FROM gone)
), audited AS (
    INSERT INTO {{schema}}.audit (actor, action, reason, service, event_id, event_type, outcome)
    SELECT $2, '` + DiscardAction + `', $3, service, event_id, event_type, 'discarded'
    FROM gone GROUP BY service, aggregate_id, position, event_id, event_type ORDER BY min(id)
)
SELECT ` + rowColumns + ` FROM gone o ` + joinFailures + ` ORDER BY o.id`

// The actions of Discard's, RetryAudited's and Cancel's rows in the audit.
const (
	DiscardAction = "outbox discard"
	RetryAction   = "outbox retry"
	CancelAction  = "outbox cancel"
)

// Discard deletes the rows with these ids, together with the other pending schemas
// of their events, and audits each event. It returns the rows as they were; an id
// that is not among them was not pending. It cannot recall a row that a relay has
// already read.
func (s Store) Discard(ctx context.Context, ids []int64, actor, reason string) ([]Row, error) {
	const doing = "discarding outbox rows"
	if err := checkAudit(doing, actor, reason); err != nil {
		return nil, err
	}
	return collect(ctx, s, doing, scanRow, discardRows, ids, actor, reason)
}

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

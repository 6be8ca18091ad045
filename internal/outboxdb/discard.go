package outboxdb

import (
	"context"
	"fmt"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// The relays stand still until the transaction ends, so neither a client that freezes
	// nor a writer that holds an idempotency key may keep it open for long.
	beginDiscard = `
SELECT set_config('idle_in_transaction_session_timeout', '10s', true), set_config('lock_timeout', '15s', true),
       {{schema}}.outbox_commit_durably()`

	stopRelays = `SELECT {{schema}}.outbox_stop_relays($1, $2)`
)

// The rows of one event share its aggregate and position. The failure is left for the relay to
// remove, which is how it learns to go back for the successors.
//
// A row may have arrived if a relay has been active since it was added. It has not if the broker refused
// every send of it or of the row that it is behind, and the last relay recorded all that it knew.
var discardRows = `
WITH gone AS (
    DELETE FROM {{schema}}.outbox
    WHERE (service, aggregate_id, position) IN (
        SELECT service, aggregate_id, position FROM {{schema}}.outbox WHERE id = ANY ($1::bigint[]))
    RETURNING *
), forgotten AS (
    DELETE FROM {{schema}}.outbox_keys WHERE (event_id, service) IN (SELECT event_id COLLATE "C", service FROM gone)
), woken AS (
    UPDATE {{schema}}.outbox_failures SET retry_at = now() - interval '1 day', error = '' WHERE row_id IN (SELECT id FROM gone)
), audited AS (
    INSERT INTO {{schema}}.audit (action_id, actor, action, reason, service, event_id, event_type, aggregate_id, correlation_id, outcome)
    SELECT $5, $2, $4, $3, service, event_id, event_type, ` + audited("aggregate_id") + `, ` + audited("correlation_id") + `, 'discarded'
    FROM gone GROUP BY service, aggregate_id, position, event_id, event_type, correlation_id ORDER BY min(id)
)
SELECT ` + rowColumns + `,
       (r.expires_at > o.added_at) IS TRUE AND (f.row_id <= o.id AND NOT f.may_have_arrived AND r.holder = '') IS NOT TRUE,
       o.headers, count(*) OVER (PARTITION BY o.service, o.aggregate_id, o.position)
FROM gone o ` + joinFailures + `
LEFT JOIN {{schema}}.outbox_relays r ON r.service = o.service
ORDER BY o.id`

// Discard deletes the rows with these ids, together with the other pending schemas of their
// events, and audits each event. It forgets their idempotency keys, so that a corrected request is
// added. It returns the rows as they were; an id that is not among them was not pending.
//
// A relay may have the rows in memory. So Discard first stops the relays of their services, which
// takes about a second, and LeaseDuration at most. No row that it returns is sent afterwards.
func (s Store) Discard(ctx context.Context, ids []int64, actor, reason string) ([]Row, error) {
	return s.discard(ctx, ids, DiscardAction, actor, reason)
}

func (s Store) discard(ctx context.Context, ids []int64, action, actor, reason string) ([]Row, error) {
	const doing = "discarding outbox rows"
	if err := checkAudit(doing, actor, reason); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	var rows []Row
	err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.ReadCommitted}, func(tx pgx.Tx) (err error) {
		if _, err := query.ExecOn(ctx, tx.Conn(), s.schema.SQL(beginDiscard)); err != nil {
			return err
		}
		if _, err := query.ExecOn(ctx, tx.Conn(), s.schema.SQL(stopRelays), ids, LeaseDuration.Milliseconds()); err != nil {
			return err
		}
		rows, err = query.RowsOn(ctx, tx.Conn(), scanDiscarded, s.schema.SQL(discardRows), ids, actor, reason, action, s.actionID)
		return err
	})
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doing, query.LeaveReadOnly(s.pool, err))
	}
	return rows, nil
}

func scanDiscarded(row pgx.CollectableRow) (Row, error) {
	var (
		mayHaveArrived bool
		column         []byte
		pendingSchemas int
	)
	r, err := scanRowAnd(row, &mayHaveArrived, &column, &pendingSchemas)
	headers := map[string]string{}
	_ = DecodeHeaders(string(column), headers) // a damaged row was never sent
	schemas := strings.Count(headers[envelope.HeaderSchemaVersions], ",") + 1
	r.MayHaveArrived = mayHaveArrived || pendingSchemas < schemas
	return r, err
}

package inboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
)

// Keeping is why a payload is in the database.
type Keeping string

// The reasons to keep a payload.
const (
	AsEvent      Keeping = "event" // it is a stored event's, or its spare's
	AsCorrection Keeping = "correction"
	AsDiscarded  Keeping = "discarded"
)

// Kept is one row's payloads of an event.
type Kept struct {
	As                     Keeping
	Group, ID, AggregateID string
	// Record has no value, and its key and headers only if AggregateID is empty.
	Record envelope.Record
	Values [][]byte
}

const (
	keptEventsSQL = `SELECT 'event', e.group_name, e.event_id, e.aggregate_id, e.topic, NULL::bytea, ''::bytea,
			CASE WHEN $1::boolean THEN ARRAY[e.record_value,
				(SELECT record_value FROM {{schema}}.spares s WHERE s.event_id = e.event_id AND s.group_name = e.group_name)] END
		FROM {{schema}}.events e WHERE (e.event_id, e.group_name) > ($2::text, $3::text) ORDER BY e.event_id, e.group_name LIMIT $4::integer`
	keptBesidesSQL = `SELECT 'correction', group_name, event_id, aggregate_id, topic, NULL::bytea, ''::bytea,
			CASE WHEN $1::boolean THEN ARRAY[value_before, value_after] END
		FROM {{schema}}.corrections
		UNION ALL
		SELECT 'discarded', group_name, event_id, aggregate_id, topic, record_key, record_headers,
			CASE WHEN $1::boolean OR aggregate_id = '' THEN ARRAY[record_value] END
		FROM {{schema}}.discarded_records`
)

// EachKept passes on every row that has a received event's payload. It may leave out the Values unless they are wanted.
func (v *Viewer) EachKept(ctx context.Context, wantValues bool, each func(Kept)) error {
	var (
		last Kept
		rows int
	)
	scan := func(row pgx.CollectableRow) error {
		var headers []byte
		last = Kept{}
		err := row.Scan(&last.As, &last.Group, &last.ID, &last.AggregateID, &last.Record.Topic, &last.Record.Key, &headers, &last.Values)
		if err != nil {
			return err
		}
		last.Record.Headers = splitHeaders(headers)
		rows++
		each(last)
		return nil
	}
	// Events come first, the way that payloads move, so that none is missed in between.
	for rows = page; rows == page; {
		rows = 0
		if err := readEach(ctx, v, scan, keptEventsSQL, wantValues, last.ID, last.Group, page); err != nil {
			return err
		}
	}
	return readEach(ctx, v, scan, keptBesidesSQL, wantValues)
}

// BeginErase writes the audit entry of a whole erasure, which is pending until Conclude.
func (o *Operator) BeginErase(ctx context.Context, a Action) (auditID int64, err error) {
	err = o.transact(ctx, func(op operation) error {
		auditID, err = only(op.record(ctx, a, "erase", pending, subject{}))
		return err
	})
	return auditID, err
}

// Erase is Discard, but keeps no record, and audits only each event's id and type.
func (o *Operator) Erase(ctx context.Context, a Action, s Selection) ([]Change, error) {
	return o.change(ctx, s, func(op operation, targets []Target) ([]Change, error) {
		changes, _, err := op.discard(ctx, a.Group, targets, false)
		if err != nil {
			return nil, err
		}
		_, err = op.record(ctx, a, "erase", "discarded", subjectsOf(column(changes, func(c Change) Target { return c.Target }))...)
		return changes, err
	})
}

const (
	clearAudit = `UPDATE {{schema}}.audit SET aggregate_id = '', schedule_key = '', correlation_id = ''
		WHERE aggregate_id || schedule_key || correlation_id <> '' AND `
	eraseBesidesSQL = `WITH corrections AS (DELETE FROM {{schema}}.corrections WHERE ` + theEvents + `),
			discarded AS (DELETE FROM {{schema}}.discarded_records WHERE ` + theEvents + `)
		` + clearAudit + theEvents
	eraseFromAuditSQL = clearAudit + `ARRAY[aggregate_id, schedule_key, correlation_id] && $1::text[]`
)

// EraseBesides deletes the events' corrections and discarded records, and clears what the audit says of their subjects.
func (o *Operator) EraseBesides(ctx context.Context, group string, ids []string) error {
	return o.transact(ctx, func(op operation) error { return op.exec(ctx, eraseBesidesSQL, group, ids) })
}

// EraseFromAudit clears the aggregate, key and correlation id of each entry in which one of them is among the values.
func (o *Operator) EraseFromAudit(ctx context.Context, values []string) error {
	return o.transact(ctx, func(op operation) error { return op.exec(ctx, eraseFromAuditSQL, values) })
}

package outboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	selectRecords = `SELECT topic, aggregate_id, headers, value FROM {{schema}}.outbox WHERE $1 IN ('', service) ORDER BY id`

	// A visible row whose writer is still in progress was written by this transaction
	// or one of its savepoints, whose ids come at or after its own.
	selectAdded = `
SELECT topic, aggregate_id, headers, value
FROM {{schema}}.outbox o,
     LATERAL (SELECT pg_current_xact_id_if_assigned()::text::bigint AS own) t,
     LATERAL (SELECT (o.xmin::text::bigint - own) & 4294967295 AS later) d
WHERE CASE WHEN later < 2147483648 THEN pg_xact_status((own + later)::text::xid8) = 'in progress' END
ORDER BY id`

	selectScheduledRecords = `
SELECT r.topic, aggregate_id, r.headers, r.value
FROM {{schema}}.outbox_scheduled, unnest(topics, header_sets, payloads) WITH ORDINALITY AS r(topic, headers, value, place)
WHERE key = $1 ORDER BY id, r.place`
)

// Records returns the pending records of a service, or of all for "", in the order
// they were added. They lack what the relay adds: Published-At, Position and After.
func (s Store) Records(ctx context.Context, service string) ([]envelope.Record, error) {
	return collect(ctx, s, "reading the outbox", scanRecord, selectRecords, service)
}

// Added returns the records that tx has added to the outbox of schema n.
func Added(ctx context.Context, tx pgx.Tx, n schema.Name) ([]envelope.Record, error) {
	return query.RowsOn(ctx, tx.Conn(), scanRecord, n.SQL(selectAdded))
}

// ScheduledRecords returns the records of the event that tx sees scheduled under key.
func ScheduledRecords(ctx context.Context, tx pgx.Tx, n schema.Name, key string) ([]envelope.Record, error) {
	return query.RowsOn(ctx, tx.Conn(), scanRecord, n.SQL(selectScheduledRecords), key)
}

func scanRecord(row pgx.CollectableRow) (envelope.Record, error) {
	var (
		r       = envelope.Record{Offset: -1, Headers: map[string]string{}}
		key     string
		headers []byte
	)
	if err := row.Scan(&r.Topic, &key, &headers, &r.Value); err != nil {
		return r, err
	}
	r.Key = []byte(key)
	return r, DecodeHeaders(string(headers), r.Headers)
}

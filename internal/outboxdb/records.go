package outboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// This file serves tests, ours and those written with eventtest.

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

	// A transaction that has written to a table holds a lock on it, which names the schema.
	selectWrittenSchemas = `
SELECT DISTINCT n.nspname::text
FROM pg_locks l JOIN pg_class c ON c.oid = l.relation JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE l.pid = pg_backend_pid() AND l.mode = 'RowExclusiveLock' AND c.relname = $1
  AND EXISTS (SELECT FROM pg_class r WHERE r.relnamespace = n.oid AND r.relname = 'outbox_relays')
ORDER BY 1`

	selectVisibleSchemas = `
SELECT n.nspname::text FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE c.relname = 'outbox_scheduled' AND has_schema_privilege(n.oid, 'USAGE') AND c.oid = coalesce(to_regclass('outbox_scheduled'), c.oid)
ORDER BY 1`

	untilScheduled = `
SELECT least($2::bigint, (extract(epoch FROM min(due_at) - now()) * 1000000)::bigint) FROM {{schema}}.outbox_scheduled WHERE service = $1`
	shiftScheduled = `UPDATE {{schema}}.outbox_scheduled SET due_at = due_at - $2::bigint * interval '1 microsecond' WHERE service = $1`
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

// WrittenSchemas returns the schemas in which tx has written to one of the outbox's tables.
func WrittenSchemas(ctx context.Context, tx pgx.Tx, table string) ([]schema.Name, error) {
	return schemas(ctx, tx, selectWrittenSchemas, table)
}

// VisibleSchemas returns the schema with an outbox that is on tx's search path or, if none is, all that have one.
func VisibleSchemas(ctx context.Context, tx pgx.Tx) ([]schema.Name, error) {
	return schemas(ctx, tx, selectVisibleSchemas)
}

// UntilScheduled returns how long it is until the service's first scheduled event falls due, or limit if that is sooner.
func (s *Service) UntilScheduled(ctx context.Context, limit time.Duration) (time.Duration, error) {
	var microseconds int64
	err := s.scan(ctx, untilScheduled, []any{s.name, limit.Microseconds() + 1}, &microseconds)
	return min(limit, time.Duration(microseconds)*time.Microsecond), err
}

// ShiftScheduled makes all the service's scheduled events fall due sooner by d.
func (s *Service) ShiftScheduled(ctx context.Context, d time.Duration) error {
	return s.exec(ctx, shiftScheduled, s.name, d.Microseconds())
}

// schemas asks through tx and not its connection, so that a tx which has ended is an error.
func schemas(ctx context.Context, tx pgx.Tx, sql string, args ...any) ([]schema.Name, error) {
	rows, err := tx.Query(ctx, sql, args...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scanSchema)
}

func scanSchema(row pgx.CollectableRow) (schema.Name, error) {
	name, err := pgx.RowTo[string](row)
	if err != nil {
		return schema.Name{}, err
	}
	return schema.Parse(name)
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

// Package park is the SQL of one consumer group: its registrations, claims and
// parked events. The tables are described in the inbox and engine migrations.
package park

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Timeout bounds each of our own statements, since a connection can go silent.
const Timeout = 8 * time.Second

// MaxLocks bounds the advisory locks of one transaction. They come from one table for the
// whole server, sized at 64 locks a connection by default.
const MaxLocks = 50

// Status is what a group knows of an event id.
type Status string

// All but Unknown and Parked are outcomes of claims.
const (
	Unknown   Status = ""
	Parked    Status = "parked"
	Handled   Status = "handled"
	Skipped   Status = "skipped"
	Discarded Status = "discarded"
	Absent    Status = "absent"
)

// Final reports whether any further copy of the event is a duplicate.
func (s Status) Final() bool { return s != Unknown && s != Parked && s != Absent }

// State is why an event is parked.
type State string

// The states of a parked event.
const (
	Waiting  State = "waiting"
	Retrying State = "retrying"
	Dead     State = "dead"

	// These two are stored as Retrying. Neither is failing, so people see them apart from it.
	Running State = "running" // a job under way
	Snoozed State = "snoozed" // its handler asked for it again later
)

// ShownStateSQL is the state in which people see a row of parked.
const ShownStateSQL = `CASE WHEN state <> 'retrying' THEN state
	WHEN (event_id, group_name) IN (SELECT event_id, group_name FROM {{schema}}.running_jobs) THEN '` + string(Running) + `'
	WHEN cause = '` + SnoozedCause + `' THEN '` + string(Snoozed) + `' ELSE state END`

// LockID is the number under which a group's aggregate is locked and indexed. It is
// stored, in the column lane, so it can never change. Two aggregates that collided would share one order.
func LockID(group, aggregate string) int64 {
	sum := sha256.Sum256([]byte(group + "\x00" + aggregate))
	return int64(binary.BigEndian.Uint64(sum[:])) //nolint:gosec // any 64 bits will do
}

// Store runs one group's statements.
type Store struct {
	pool   *pgxpool.Pool
	schema schema.Name
	group  string
	sql    txStatements
	// textResults: the pool prepares nothing, so the server's settings shape what a batch returns.
	textResults bool
}

// New returns the group's Store.
func New(pool *pgxpool.Pool, name schema.Name, group string) *Store {
	mode := pool.Config().ConnConfig.DefaultQueryExecMode
	return &Store{
		pool: pool, schema: name, group: group, sql: newTxStatements(name),
		textResults: mode == pgx.QueryExecModeExec || mode == pgx.QueryExecModeSimpleProtocol,
	}
}

// exec and collect run the group's statements outside a transaction, with the group as $1.
func (s *Store) exec(ctx context.Context, sql string, args ...any) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return query.Exec(ctx, s.pool, s.schema.SQL(sql), append([]any{s.group}, args...)...)
}

func collect[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return query.Rows(ctx, s.pool, scan, s.schema.SQL(sql), append([]any{s.group}, args...)...)
}

// collectOn is collect on a connection that the caller holds.
func collectOn[T any](ctx context.Context, s *Store, conn *pgx.Conn, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return query.RowsOn(ctx, conn, scan, s.schema.SQL(sql), append([]any{s.group}, args...)...)
}

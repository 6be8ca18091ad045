// Package park is the SQL of one consumer group: its registrations, claims and
// parked events. The tables are described in the inbox migration.
package park

import (
	"context"
	"crypto/sha256"
	"encoding/binary"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema"
)

// Timeout bounds each of our own statements, since a connection can go silent.
const Timeout = 8 * time.Second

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
)

// Lane is the number under which a group's aggregate is locked and indexed. It is
// stored, so it can never change. Two aggregates that collided would share one order.
func Lane(group, aggregate string) int64 {
	sum := sha256.Sum256([]byte(group + "\x00" + aggregate))
	return int64(binary.BigEndian.Uint64(sum[:])) //nolint:gosec // any 64 bits will do
}

// Store runs one group's statements.
type Store struct {
	pool   *pgxpool.Pool
	schema schema.Name
	group  string
	sql    txStatements
}

// New returns the group's Store.
func New(pool *pgxpool.Pool, name schema.Name, group string) *Store {
	return &Store{pool: pool, schema: name, group: group, sql: newTxStatements(name)}
}

// exec and collect run the group's statements outside a transaction, with the
// group as $1. They prepare nothing, so that each is planned for the table's
// present size.
func (s *Store) exec(ctx context.Context, sql string, args ...any) (int64, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	tag, err := s.pool.Exec(ctx, s.schema.SQL(sql), append([]any{pgx.QueryExecModeExec, s.group}, args...)...)
	return tag.RowsAffected(), err
}

func collect[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	rows, err := s.pool.Query(ctx, s.schema.SQL(sql), append([]any{pgx.QueryExecModeExec, s.group}, args...)...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

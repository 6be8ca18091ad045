// Package admin is what operators do with the inbox's tables: look, replay, discard,
// pause, repair and unregister. Package dlq, the console and eventctl are thin layers over it.
// It needs no running consumer, and leaves authorisation to Postgres.
package admin

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

const queryTimeout = time.Minute

// ErrNotFound is matched by the error for a group, an event or a handler that is not there.
var ErrNotFound = errors.New("not found")

// kinded is an error with a text of its own that errors.Is matches to kind.
type kinded struct {
	kind error
	text string
}

func (e kinded) Error() string { return e.text }
func (e kinded) Unwrap() error { return e.kind }

func errorOf(kind error, format string, args ...any) error {
	return kinded{kind, fmt.Sprintf(format, args...)}
}

// Store is the tables of one schema. It is safe for concurrent use.
type Store struct {
	pool     *pgxpool.Pool
	schema   schema.Name
	migrated atomic.Bool
}

// New returns the Store of schema n. It does not use the pool yet.
func New(pool *pgxpool.Pool, n schema.Name) *Store { return &Store{pool: pool, schema: n} }

// Schema returns the schema's name.
func (s *Store) Schema() schema.Name { return s.schema }

// Outbox returns the same schema's outbox tables.
func (s *Store) Outbox() outboxdb.Store { return outboxdb.New(s.pool, s.schema) }

// Check says whether the schema is migrated. Every other method begins with it.
func (s *Store) Check(ctx context.Context) error {
	if s.migrated.Load() {
		return nil
	}
	err := schema.Check(ctx, s.pool, s.schema)
	s.migrated.Store(err == nil)
	return err
}

// Now reads the database's clock, by which all stored times go.
func (s *Store) Now(ctx context.Context) (time.Time, error) {
	return one(query(ctx, s, pgx.RowTo[time.Time], `SELECT now()`))
}

// query runs a statement outside a transaction.
func query[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	if err := s.Check(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return statement.Rows(ctx, s.pool, scan, s.schema.SQL(sql), args...)
}

func queryOn[T any](ctx context.Context, s *Store, tx pgx.Tx, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return statement.RowsOn(ctx, tx.Conn(), scan, s.schema.SQL(sql), args...)
}

func (s *Store) exec(ctx context.Context, tx pgx.Tx, sql string, args ...any) error {
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	_, err := statement.ExecOn(ctx, tx.Conn(), s.schema.SQL(sql), args...)
	return err
}

// one takes the row of a statement that always returns one.
func one[T any](rows []T, err error) (row T, _ error) {
	if err != nil {
		return row, err
	}
	return rows[0], nil
}

func utc(t *time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.UTC()
}

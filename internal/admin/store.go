// Package admin is what operators do with the inbox's tables: look, replay, discard,
// repair and unregister. Package dlq, the console and eventctl are thin layers over it.
// It needs no running consumer, and leaves authorisation to Postgres.
package admin

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/admin/outboxops"
	"github.com/kazmaps/eventkit/internal/schema"
)

const (
	queryTimeout = time.Minute
	// actionTimeout includes the wait for handlers that hold the lanes.
	actionTimeout = 2 * time.Minute
	// MaxLocks bounds a transaction's advisory locks, which share one server-wide table.
	MaxLocks = 50

	defaultLimit = 100
	deadlock     = "40P01"

	// The limit frees the locks of an operator whose process is suspended.
	beginSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '1min'`
	lockSQL  = `SELECT count(pg_advisory_xact_lock({{schema}}.inbox_lock_key(lane))) FROM unnest($1::bigint[]) lane`
)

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
func (s *Store) Outbox() outboxops.Store { return outboxops.New(s.pool, s.schema) }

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

// query runs a statement outside a transaction. Nothing is prepared, so that each
// is planned for its arguments and the table's present size.
func query[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	if err := s.Check(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, queryTimeout)
	defer cancel()
	return queryOn(ctx, s, s.pool, scan, sql, args...)
}

func queryOn[T any](ctx context.Context, s *Store, db outboxops.DB, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	rows, err := db.Query(ctx, s.schema.SQL(sql), append([]any{pgx.QueryExecModeExec}, args...)...)
	if err != nil {
		return nil, err
	}
	return pgx.CollectRows(rows, scan)
}

func (s *Store) exec(ctx context.Context, tx pgx.Tx, sql string, args ...any) error {
	_, err := tx.Exec(ctx, s.schema.SQL(sql), append([]any{pgx.QueryExecModeExec}, args...)...)
	return err
}

// one takes the row of a statement that always returns one.
func one[T any](rows []T, err error) (row T, _ error) {
	if err != nil {
		return row, err
	}
	return rows[0], nil
}

// locked runs act in a transaction that holds the lanes' locks, and may run it again.
// Operators lock in one order and consumers only try, so the locks cannot deadlock;
// rows can, when events of two aggregates wait for each other's.
func (s *Store) locked(ctx context.Context, lanes []int64, act func(context.Context, pgx.Tx) error) error {
	if err := s.Check(ctx); err != nil {
		return err
	}
	lanes = slices.Compact(slices.Sorted(slices.Values(lanes)))
	ctx, cancel := context.WithTimeout(ctx, actionTimeout)
	defer cancel()
	for {
		err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{BeginQuery: beginSQL}, func(tx pgx.Tx) error {
			if len(lanes) > 0 {
				if err := s.exec(ctx, tx, lockSQL, lanes); err != nil {
					return fmt.Errorf("waiting for a running handler of the same aggregate: %w", err)
				}
			}
			return act(ctx, tx)
		})
		if refusal, ok := errors.AsType[*pgconn.PgError](err); !ok || refusal.Code != deadlock {
			return err
		}
	}
}

// conditions builds a WHERE clause of only the conditions in use.
type conditions struct {
	terms []string
	args  []any
}

// add appends a condition in which each ? stands for arg.
func (c *conditions) add(condition string, arg any) {
	c.args = append(c.args, arg)
	c.terms = append(c.terms, strings.ReplaceAll(condition, "?", "$"+strconv.Itoa(len(c.args))))
}

func (c *conditions) addText(condition, value string) {
	if value != "" {
		c.add(condition, sendable(value))
	}
}

func (c *conditions) addTime(condition string, value time.Time) {
	if !value.IsZero() {
		c.add(condition, value)
	}
}

func (c *conditions) String() string {
	return strings.Join(append([]string{"true"}, c.terms...), " AND ")
}

// sendable replaces what Postgres would refuse with a character that no stored name has.
func sendable(text string) string {
	return strings.ReplaceAll(strings.ToValidUTF8(text, "\x01"), "\x00", "\x01")
}

func limitOf(limit int) (int, error) {
	switch {
	case limit < 0:
		return 0, fmt.Errorf("limit is %d, want 1 or more", limit)
	case limit == 0:
		return defaultLimit, nil
	}
	return limit, nil
}

func utc(t *time.Time) time.Time {
	if t == nil {
		return time.Time{}
	}
	return t.UTC()
}

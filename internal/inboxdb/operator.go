package inboxdb

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// The files view_*.go have what operators read, and operator_*.go what they change. Unlike a
// Store's, these statements may read whole tables, so each is planned afresh and has more time.
const operatorTimeout = time.Minute

// ErrNotFound is matched by the error for a group, an event or a handler that is not there.
var ErrNotFound = errors.New("not found")

type notFound string

func (e notFound) Error() string { return string(e) }
func (e notFound) Unwrap() error { return ErrNotFound }

// NotFoundf returns an error that has this text, and matches ErrNotFound.
func NotFoundf(format string, args ...any) error { return notFound(fmt.Sprintf(format, args...)) }

// Viewer reads the tables of all the groups in a schema. It is safe for concurrent use.
type Viewer struct {
	pool     *pgxpool.Pool
	schema   schema.Name
	migrated atomic.Bool
	readOnly bool
}

// NewViewer returns the Viewer of a schema. It does not use the pool yet.
func NewViewer(pool *pgxpool.Pool, name schema.Name) *Viewer {
	return &Viewer{pool: pool, schema: name}
}

// ReadOnly returns a Viewer of the same schema that never records losses, whatever its role may do.
func (v *Viewer) ReadOnly() *Viewer { return &Viewer{pool: v.pool, schema: v.schema, readOnly: true} }

// Schema returns the schema's name.
func (v *Viewer) Schema() schema.Name { return v.schema }

// StoreOf returns the Store of one group.
func (v *Viewer) StoreOf(group string) *Store { return New(v.pool, v.schema, group) }

// Check says whether the schema is migrated. Every other method begins with it.
func (v *Viewer) Check(ctx context.Context) error {
	if v.migrated.Load() {
		return nil
	}
	err := schema.Check(ctx, v.pool, v.schema)
	v.migrated.Store(err == nil)
	return err
}

// Now reads the database's clock, by which all stored times go.
func (v *Viewer) Now(ctx context.Context) (time.Time, error) {
	return only(read(ctx, v, pgx.RowTo[time.Time], `SELECT now()`))
}

// GroupNames lists the groups that have ever registered a handler, or have a Router's dead letter.
func (v *Viewer) GroupNames(ctx context.Context) ([]string, error) {
	return read(ctx, v, pgx.RowTo[string], `SELECT group_name COLLATE "C" FROM {{schema}}.groups UNION SELECT group_name FROM {{schema}}.router_letters ORDER BY 1`)
}

// CheckGroup returns an error that matches ErrNotFound for a group that is named and unknown.
func (v *Viewer) CheckGroup(ctx context.Context, group string) error {
	if group == "" {
		return nil
	}
	names, err := v.GroupNames(ctx)
	switch {
	case err != nil || slices.Contains(names, group):
		return err
	case len(names) == 0:
		return NotFoundf("unknown group %q: no consumer has run on schema %q of this database", group, v.schema)
	default:
		return NotFoundf("unknown group %q: this database has %s", group, strings.Join(names, ", "))
	}
}

// The planner takes the subqueries of stored_events for costly, although few rows run them. From
// about a thousand events on it would compile a statement, for many times as long as that runs.
// The idle limit frees the locks of a process that is suspended.
const viewerBeginSQL = query.BeginSQL + `; SET LOCAL jit = off; SET LOCAL idle_in_transaction_session_timeout = '1min'`

// read runs a statement in a transaction of its own.
func read[T any](ctx context.Context, v *Viewer, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	if err := v.Check(ctx); err != nil {
		return nil, err
	}
	ctx, cancel := context.WithTimeout(ctx, operatorTimeout)
	defer cancel()
	err = pgx.BeginTxFunc(ctx, v.pool, pgx.TxOptions{BeginQuery: viewerBeginSQL}, func(tx pgx.Tx) error {
		found, err = query.RowsOn(ctx, tx.Conn(), scan, v.schema.SQL(sql), args...)
		return err
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// readEach is read for more rows than should be in memory at once.
func readEach(ctx context.Context, v *Viewer, scan func(pgx.CollectableRow) error, sql string, args ...any) error {
	_, err := read(ctx, v, func(row pgx.CollectableRow) (struct{}, error) { return struct{}{}, scan(row) }, sql, args...)
	return err
}

// only takes the row of a statement that always returns one.
func only[T any](rows []T, err error) (row T, _ error) {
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

// Operator changes the tables beside running consumers. Each method is one transaction, which
// also writes the audit. It is safe for concurrent use.
type Operator struct{ viewer *Viewer }

// NewOperator returns the Operator of a Viewer's schema.
func NewOperator(v *Viewer) *Operator { return &Operator{v} }

const (
	deadlock    = "40P01"
	lockTimeout = "55P03"

	// The limit ends a long wait, to begin it again, before operatorTimeout takes it for a dead connection.
	operatorBeginSQL = viewerBeginSQL + `; SET LOCAL lock_timeout = '40s'; SET LOCAL statement_timeout = 0`
)

// errTryAgain has a transaction undone and run again.
var errTryAgain = errors.New("what was to be locked has changed")

// operation is an operator's transaction.
type operation struct {
	conn   *pgx.Conn
	schema schema.Name
}

// transact runs act in a transaction, and again if that met another's locks.
func (o *Operator) transact(ctx context.Context, act func(operation) error) error {
	if err := o.viewer.Check(ctx); err != nil {
		return err
	}
	for {
		err := o.transactOnce(ctx, act)
		if !errors.Is(err, errTryAgain) && !query.HasCode(err, deadlock, lockTimeout) {
			return query.LeaveReadOnly(o.viewer.pool, err)
		}
	}
}

// transactOnce bounds the two ends of a transaction. Its statements have limits of their own.
func (o *Operator) transactOnce(ctx context.Context, act func(operation) error) error {
	bounded := func(step func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, operatorTimeout)
		defer cancel()
		return step(ctx)
	}
	var tx pgx.Tx
	err := bounded(func(ctx context.Context) (err error) {
		tx, err = o.viewer.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: operatorBeginSQL})
		return err
	})
	if err != nil {
		return err
	}
	defer bounded(tx.Rollback) //nolint:errcheck // a connection that cannot roll back is closed
	if err := act(operation{tx.Conn(), o.viewer.schema}); err != nil {
		return err
	}
	return bounded(tx.Commit)
}

func readIn[T any](ctx context.Context, op operation, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, operatorTimeout)
	defer cancel()
	return query.RowsOn(ctx, op.conn, scan, op.schema.SQL(sql), args...)
}

func (op operation) exec(ctx context.Context, sql string, args ...any) error {
	_, err := op.execCounting(ctx, sql, args...)
	return err
}

func (op operation) execCounting(ctx context.Context, sql string, args ...any) (changed int64, err error) {
	ctx, cancel := context.WithTimeout(ctx, operatorTimeout)
	defer cancel()
	return query.ExecOn(ctx, op.conn, op.schema.SQL(sql), args...)
}

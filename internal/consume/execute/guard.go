package execute

import (
	"context"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
)

var errManagedTx = errors.New("inbox: a handler may not end its transaction: return nil to commit, or an error to roll back")

// closedTx answers every call with pgx.ErrTxClosed.
var closedTx = func() pgx.Tx {
	var batch pgx.Batch
	batch.BeginTx(pgx.TxOptions{})
	return pgx.FailedBatchResults(&batch, pgx.ErrTxClosed).Tx()
}()

// guard is one call's use of the transaction. After its end everything is refused, since the
// connection may then serve another event.
type guard struct {
	tx   pgx.Tx
	conn *connection
	wire *pgconn.PgConn

	over atomic.Bool
	// aborted: a statement has failed, even if a savepoint then undid that.
	aborted atomic.Bool
	// escaped: the handler has got something that reaches tx without passing the guard.
	escaped atomic.Bool
	lastCtx atomic.Pointer[context.Context]
	// sql is set once the handler has been given a *sql.Tx.
	sql *sqlGuard
}

// pgxTx returns the transaction as a handler gets it.
func (g *guard) pgxTx() pgx.Tx { return &guardedTx{guard: g, tx: g.tx, outermost: true} }

// end returns an error if the handler has misused the transaction.
func (g *guard) end() error {
	g.over.Store(true)
	if g.sql != nil {
		return g.sql.end()
	}
	return nil
}

// use notes a statement that is about to be sent, and reports whether it may be.
func (g *guard) use(ctx context.Context) bool {
	if g.over.Load() {
		return false
	}
	if !g.wire.IsClosed() {
		g.lastCtx.Store(&ctx)
		g.aborted.CompareAndSwap(false, g.wire.TxStatus() == 'E')
	}
	return true
}

// expired reports whether the last statement on an open connection ran out of time.
func (g *guard) expired() bool {
	ctx := g.lastCtx.Load()
	return ctx != nil && errors.Is((*ctx).Err(), context.DeadlineExceeded)
}

// guardedTx is the pgx.Tx that a handler gets, or a savepoint in it.
type guardedTx struct {
	guard     *guard
	tx        pgx.Tx
	outermost bool
}

func (t *guardedTx) live(ctx context.Context) pgx.Tx {
	if !t.guard.use(ctx) {
		return closedTx
	}
	return t.tx
}

func (t *guardedTx) Commit(ctx context.Context) error   { return t.finish(ctx, pgx.Tx.Commit) }
func (t *guardedTx) Rollback(ctx context.Context) error { return t.finish(ctx, pgx.Tx.Rollback) }

func (t *guardedTx) finish(ctx context.Context, how func(pgx.Tx, context.Context) error) error {
	switch {
	case t.outermost:
		return errManagedTx
	case !t.guard.use(ctx):
		return pgx.ErrTxClosed
	}
	return how(t.tx, ctx)
}

func (t *guardedTx) Begin(ctx context.Context) (pgx.Tx, error) {
	savepoint, err := t.live(ctx).Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &guardedTx{guard: t.guard, tx: savepoint}, nil
}

func (t *guardedTx) LargeObjects() pgx.LargeObjects {
	t.guard.escaped.Store(true)
	return t.live(context.Background()).LargeObjects()
}

func (t *guardedTx) Conn() *pgx.Conn { return t.live(context.Background()).Conn() }

func (t *guardedTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return t.live(ctx).CopyFrom(ctx, table, columns, source)
}

func (t *guardedTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	return t.live(ctx).SendBatch(ctx, batch)
}

func (t *guardedTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return t.live(ctx).Prepare(ctx, name, sql)
}

func (t *guardedTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return t.live(ctx).Exec(ctx, sql, args...)
}

func (t *guardedTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.live(ctx).Query(ctx, sql, args...)
}

func (t *guardedTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.live(ctx).QueryRow(ctx, sql, args...)
}

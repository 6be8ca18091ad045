package consume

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

// HandlerTx is the pgx.Tx that a handler gets. It refuses Commit and Rollback, and
// after Close everything, since its connection may then serve another event.
type HandlerTx struct {
	tx     pgx.Tx
	closed atomic.Bool
}

var _ pgx.Tx = (*HandlerTx)(nil)

// Lend wraps a transaction for a handler.
func Lend(tx pgx.Tx) *HandlerTx { return &HandlerTx{tx: tx} }

// Close ends the handler's use of the transaction.
func (t *HandlerTx) Close() { t.closed.Store(true) }

func (t *HandlerTx) live() pgx.Tx {
	if t.closed.Load() {
		return closedTx
	}
	return t.tx
}

// Commit refuses.
func (t *HandlerTx) Commit(context.Context) error { return errManagedTx }

// Rollback refuses.
func (t *HandlerTx) Rollback(context.Context) error { return errManagedTx }

// Begin makes a savepoint.
func (t *HandlerTx) Begin(ctx context.Context) (pgx.Tx, error) { return t.live().Begin(ctx) }

// LargeObjects implements pgx.Tx.
func (t *HandlerTx) LargeObjects() pgx.LargeObjects { return t.live().LargeObjects() }

// Conn implements pgx.Tx.
func (t *HandlerTx) Conn() *pgx.Conn { return t.live().Conn() }

// CopyFrom implements pgx.Tx.
func (t *HandlerTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return t.live().CopyFrom(ctx, table, columns, source)
}

// SendBatch implements pgx.Tx.
func (t *HandlerTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	return t.live().SendBatch(ctx, batch)
}

// Prepare implements pgx.Tx.
func (t *HandlerTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return t.live().Prepare(ctx, name, sql)
}

// Exec implements pgx.Tx.
func (t *HandlerTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return t.live().Exec(ctx, sql, args...)
}

// Query implements pgx.Tx.
func (t *HandlerTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.live().Query(ctx, sql, args...)
}

// QueryRow implements pgx.Tx.
func (t *HandlerTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.live().QueryRow(ctx, sql, args...)
}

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

// lender lends a pass's transaction to its calls.
type lender struct {
	conn *connection
	tx   pgx.Tx
	// escaped: a handler has got something that reaches tx without going through its loan.
	escaped atomic.Bool
}

// lend returns the body of a call of h.
func (l *lender) lend(h *Handler, items []*item) (*loan, func(context.Context) error) {
	lent := &loan{lender: l, wire: l.conn.PgConn(), end: func() error { return nil }}
	deliveries := make([]Delivery, len(items))
	for i, it := range items {
		deliveries[i] = it.delivery()
	}
	if h.RunSQL != nil {
		tx, err := lent.sqlTx()
		return lent, func(ctx context.Context) error {
			if err != nil {
				return err
			}
			return h.RunSQL(ctx, tx, deliveries[0])
		}
	}
	lent.end = func() error {
		lent.over.Store(true)
		return nil
	}
	return lent, func(ctx context.Context) error { return h.Run(ctx, &lentTx{lent, l.tx, true}, deliveries) }
}

// close has pgx count the transaction as ended, which it has not seen happen. A Commit with
// an ended context sends nothing.
func (l *lender) close() {
	if l.escaped.Load() && l.conn.usable() && l.conn.Conn == l.tx.Conn() {
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = l.tx.Commit(ctx)
	}
}

// loan is one call's use of the transaction. After its end everything is refused, since
// the connection may then serve another event.
type loan struct {
	lender *lender
	wire   *pgconn.PgConn
	// end returns an error if the handler has misused the loan.
	end  func() error
	over atomic.Bool
	// aborted: a statement has failed, even if a savepoint then undid that.
	aborted atomic.Bool
	lastCtx atomic.Pointer[context.Context]
}

// use notes a statement that is about to be sent, and reports whether it may be.
func (l *loan) use(ctx context.Context) bool {
	if l.over.Load() {
		return false
	}
	if !l.wire.IsClosed() {
		l.lastCtx.Store(&ctx)
		l.aborted.CompareAndSwap(false, l.wire.TxStatus() == 'E')
	}
	return true
}

// expired reports whether the last statement on an open connection ran out of time.
func (l *loan) expired() bool {
	ctx := l.lastCtx.Load()
	return ctx != nil && errors.Is((*ctx).Err(), context.DeadlineExceeded)
}

// lentTx is the pgx.Tx that a handler gets, or a savepoint in it.
type lentTx struct {
	loan      *loan
	tx        pgx.Tx
	outermost bool
}

func (t *lentTx) live(ctx context.Context) pgx.Tx {
	if !t.loan.use(ctx) {
		return closedTx
	}
	return t.tx
}

func (t *lentTx) Commit(ctx context.Context) error   { return t.finish(ctx, pgx.Tx.Commit) }
func (t *lentTx) Rollback(ctx context.Context) error { return t.finish(ctx, pgx.Tx.Rollback) }

func (t *lentTx) finish(ctx context.Context, how func(pgx.Tx, context.Context) error) error {
	switch {
	case t.outermost:
		return errManagedTx
	case !t.loan.use(ctx):
		return pgx.ErrTxClosed
	}
	return how(t.tx, ctx)
}

func (t *lentTx) Begin(ctx context.Context) (pgx.Tx, error) {
	savepoint, err := t.live(ctx).Begin(ctx)
	if err != nil {
		return nil, err
	}
	return &lentTx{loan: t.loan, tx: savepoint}, nil
}

func (t *lentTx) LargeObjects() pgx.LargeObjects {
	t.loan.lender.escaped.Store(true)
	return t.live(context.Background()).LargeObjects()
}

func (t *lentTx) Conn() *pgx.Conn { return t.live(context.Background()).Conn() }

func (t *lentTx) CopyFrom(ctx context.Context, table pgx.Identifier, columns []string, source pgx.CopyFromSource) (int64, error) {
	return t.live(ctx).CopyFrom(ctx, table, columns, source)
}

func (t *lentTx) SendBatch(ctx context.Context, batch *pgx.Batch) pgx.BatchResults {
	return t.live(ctx).SendBatch(ctx, batch)
}

func (t *lentTx) Prepare(ctx context.Context, name, sql string) (*pgconn.StatementDescription, error) {
	return t.live(ctx).Prepare(ctx, name, sql)
}

func (t *lentTx) Exec(ctx context.Context, sql string, args ...any) (pgconn.CommandTag, error) {
	return t.live(ctx).Exec(ctx, sql, args...)
}

func (t *lentTx) Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error) {
	return t.live(ctx).Query(ctx, sql, args...)
}

func (t *lentTx) QueryRow(ctx context.Context, sql string, args ...any) pgx.Row {
	return t.live(ctx).QueryRow(ctx, sql, args...)
}

package consume

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"sync/atomic"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/kazmaps/eventkit/internal/retry"
)

var errEndedSQL = retry.Permanent(errors.New("the handler ended its transaction with Commit or Rollback: return nil to commit, or an error to roll back"))

// sqlTx returns the loan as a *sql.Tx. Only a sql.DB can make one, so the loan becomes a
// database of one connection, on which beginning and ending a transaction send nothing.
func (l *loan) sqlTx() (*sql.Tx, error) {
	conn := &lentConn{Conn: l.lender.conn.driver, loan: l}
	db := sql.OpenDB(conn)
	tx, err := db.Begin()
	l.end = func() error {
		l.over.Store(true)
		if tx != nil {
			_ = tx.Rollback() // closes its rows and statements, and waits for calls under way
		}
		_ = db.Close()
		if conn.ended.Load() {
			return errEndedSQL
		}
		return nil
	}
	return tx, err
}

// lentConn is that database's connector, its connection and its transaction.
type lentConn struct {
	*stdlib.Conn
	loan  *loan
	ended atomic.Bool
}

func (c *lentConn) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c *lentConn) Driver() driver.Driver                        { return stdlib.GetDefaultDriver() }
func (c *lentConn) Close() error                                 { return nil }

func (c *lentConn) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) { return c, nil }

func (c *lentConn) Commit() error { return c.Rollback() }

func (c *lentConn) Rollback() error {
	c.ended.Store(!c.loan.over.Load())
	return errManagedTx
}

func (c *lentConn) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if !c.loan.use(ctx) {
		return nil, sql.ErrTxDone
	}
	return c.Conn.ExecContext(ctx, query, args)
}

func (c *lentConn) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if !c.loan.use(ctx) {
		return nil, sql.ErrTxDone
	}
	return c.Conn.QueryContext(ctx, query, args)
}

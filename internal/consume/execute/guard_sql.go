package execute

import (
	"context"
	"database/sql"
	"database/sql/driver"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/kazmaps/eventkit/internal/retry"
)

var (
	errEndedSQL  = retry.Permanent(errors.New("the handler ended its transaction with Commit or Rollback: return nil to commit, or an error to roll back"))
	errStuckRows = fmt.Errorf("%w, which it must close itself after a scan into sql.RawBytes", errOpenRows)
)

// sqlGuard is the transaction for database/sql. Only a sql.DB can make a *sql.Tx, so this is a
// database of one connection, on which beginning and ending a transaction send nothing. It is
// that database's connector, its connection and its transaction.
type sqlGuard struct {
	*stdlib.Conn
	guard *guard
	db    *sql.DB
	tx    *sql.Tx
	ended atomic.Bool
}

// sqlTx returns the transaction as a handler of HandleSQL gets it.
func (g *guard) sqlTx() (*sql.Tx, error) {
	c := &sqlGuard{Conn: g.conn.driver, guard: g}
	c.db = sql.OpenDB(c)
	g.sql = c
	var err error
	c.tx, err = c.db.Begin()
	return c.tx, err
}

// end closes the handler's rows and statements, and waits for calls under way. Rows that were
// scanned into sql.RawBytes cannot be closed by anyone else, so that wait is bounded.
func (c *sqlGuard) end() error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		if c.tx != nil {
			_ = c.tx.Rollback()
		}
		_ = c.db.Close()
	}()
	select {
	case <-closed:
	case <-time.After(Grace):
		return errStuckRows
	}
	if c.ended.Load() {
		return errEndedSQL
	}
	return nil
}

// explainSQL adds the way out to the error that database/sql has for a statement of another sql.DB.
func explainSQL(err error) error {
	if err != nil && strings.Contains(err.Error(), "statement from different database used") {
		return fmt.Errorf("the handler used a statement that was prepared on a sql.DB, which HandleSQL's transaction does not belong to; "+
			"prepare it on the transaction, or with sqlc call New(tx) in place of Prepare and WithTx: %w", err)
	}
	return err
}

func (c *sqlGuard) Connect(context.Context) (driver.Conn, error) { return c, nil }
func (c *sqlGuard) Driver() driver.Driver                        { return stdlib.GetDefaultDriver() }
func (c *sqlGuard) Close() error                                 { return nil }

func (c *sqlGuard) BeginTx(context.Context, driver.TxOptions) (driver.Tx, error) { return c, nil }

func (c *sqlGuard) Commit() error { return c.Rollback() }

func (c *sqlGuard) Rollback() error {
	c.ended.Store(!c.guard.over.Load())
	return errManagedTx
}

func (c *sqlGuard) ExecContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Result, error) {
	if !c.guard.use(ctx) {
		return nil, sql.ErrTxDone
	}
	return c.Conn.ExecContext(ctx, query, args)
}

func (c *sqlGuard) QueryContext(ctx context.Context, query string, args []driver.NamedValue) (driver.Rows, error) {
	if !c.guard.use(ctx) {
		return nil, sql.ErrTxDone
	}
	return c.Conn.QueryContext(ctx, query, args)
}

package outbox

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

const (
	// statementTimeout is how long a silent connection can hold the relay up.
	statementTimeout = 5 * time.Second
	pingTimeout      = time.Second
	// retryPause follows a statement that failed.
	retryPause = 500 * time.Millisecond

	serializationFailure = "40001"
	undefinedSchema      = "3F000"
	undefinedTable       = "42P01"
	undefinedFunction    = "42883"
	termEnded            = "EK001" // raised by outbox_check_term
)

func hasCode(err error, code string) bool {
	var coded interface{ SQLState() string } // the errors of pgx and of lib/pq
	return errors.As(err, &coded) && coded.SQLState() == code
}

func (o *Outbox) exec(ctx context.Context, sql string, args ...any) error {
	return o.query(ctx, sql, args, func(pgx.Rows) error { return nil })
}

// query runs one of the relay's statements, and calls each for every row.
func (o *Outbox) query(ctx context.Context, sql string, args []any, each func(pgx.Rows) error) error {
	return o.queryWithin(ctx, statementTimeout, sql, args, each)
}

func (o *Outbox) queryWithin(ctx context.Context, timeout time.Duration, sql string, args []any, each func(pgx.Rows) error) error {
	call, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := o.queryOnce(call, sql, args, each)
	if err != nil && call.Err() != nil && ctx.Err() == nil {
		o.dropSilentConnections(ctx)
	}
	return err
}

func (o *Outbox) queryOnce(ctx context.Context, sql string, args []any, each func(pgx.Rows) error) error {
	conn, err := o.pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer giveBack(conn)
	rows, err := conn.Query(ctx, o.schema.SQL(sql), args...)
	if err != nil {
		return err
	}
	defer rows.Close()
	for rows.Next() {
		if err := each(rows); err != nil {
			return err
		}
	}
	return rows.Err()
}

// dropSilentConnections tests the idle connections all at once. After a lost route
// they are all silent, and finding that out one timeout at a time would take minutes.
func (o *Outbox) dropSilentConnections(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	var wg sync.WaitGroup
	for _, conn := range o.pool.AcquireAllIdle(ctx) {
		wg.Go(func() {
			_ = conn.Ping(ctx) // a failure closes the connection
			giveBack(conn)
		})
	}
	wg.Wait()
}

// giveBack frees a broken connection's place in the pool at once; Release would keep
// it taken for up to 15 s while pgx says goodbye to a server that may not answer.
func giveBack(conn *pgxpool.Conn) {
	if conn.Conn().IsClosed() {
		_ = conn.Hijack().PgConn().Conn().Close()
		return
	}
	conn.Release()
}

package relay

import (
	"context"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// statementTimeout is how long a silent connection can hold the relay up.
	statementTimeout = 5 * time.Second
	pingTimeout      = time.Second

	statementCancelled = "57014"
	termEnded          = "EK001" // raised by outbox_check_term
)

func (r *Relay) exec(ctx context.Context, sql string, args ...any) error {
	return r.query(ctx, sql, args, func(pgx.Rows) error { return nil })
}

// query runs one of the relay's statements, and calls each for every row.
func (r *Relay) query(ctx context.Context, sql string, args []any, each func(pgx.Rows) error) error {
	return r.queryWithin(ctx, statementTimeout, sql, args, each)
}

func (r *Relay) queryWithin(ctx context.Context, timeout time.Duration, sql string, args []any, each func(pgx.Rows) error) error {
	call, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	err := r.queryOnce(call, sql, args, each)
	if err != nil && call.Err() != nil && ctx.Err() == nil {
		r.dropSilentConnections(ctx)
	}
	return err
}

func (r *Relay) queryOnce(ctx context.Context, sql string, args []any, each func(pgx.Rows) error) error {
	conn, err := r.config.Pool.Acquire(ctx)
	if err != nil {
		return err
	}
	defer giveBack(conn)
	return query.LeaveReadOnly(r.config.Pool, query.EachOn(ctx, conn.Conn(), each, r.config.Schema.SQL(sql), args...))
}

// dropSilentConnections tests the idle connections all at once. After a lost route
// they are all silent, and finding that out one timeout at a time would take minutes.
func (r *Relay) dropSilentConnections(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	var wg sync.WaitGroup
	for _, conn := range r.config.Pool.AcquireAllIdle(ctx) {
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

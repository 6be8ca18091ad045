// Package query runs our own statements so that no setting of the server, the role or
// the pool changes their result.
//
// Nothing is prepared, so each statement is planned for its tables' present size and
// passes a transaction pooler. Results come in binary, so DateStyle and the like do not
// matter. A statement outside a transaction runs at READ COMMITTED.
package query

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// BeginSQL begins a transaction of our own, whatever the default level is.
const BeginSQL = `BEGIN ISOLATION LEVEL READ COMMITTED`

const readOnly = "25006"

// Rows runs a statement on a connection of the pool, and scans its rows.
func Rows[T any](ctx context.Context, pool *pgxpool.Pool, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		found, err = RowsOn(ctx, conn.Conn(), scan, sql, args...)
		return err
	})
	return found, LeaveReadOnly(pool, err)
}

// RowsOn is Rows on one connection, within its transaction if it has one.
func RowsOn[T any](ctx context.Context, conn *pgx.Conn, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	_, err = run(ctx, conn, sql, args, func(rows pgx.Rows) error {
		found, err = pgx.CollectRows(rows, scan)
		return err
	})
	if err != nil {
		return nil, err
	}
	return found, nil
}

// EachOn is RowsOn for a caller that scans each row as it comes.
func EachOn(ctx context.Context, conn *pgx.Conn, each func(pgx.Rows) error, sql string, args ...any) error {
	_, err := run(ctx, conn, sql, args, func(rows pgx.Rows) error {
		for rows.Next() {
			if err := each(rows); err != nil {
				return err
			}
		}
		return nil
	})
	return err
}

// Exec runs a statement on a connection of the pool, and returns how many rows it changed.
func Exec(ctx context.Context, pool *pgxpool.Pool, sql string, args ...any) (changed int64, err error) {
	err = pool.AcquireFunc(ctx, func(conn *pgxpool.Conn) error {
		changed, err = ExecOn(ctx, conn.Conn(), sql, args...)
		return err
	})
	return changed, LeaveReadOnly(pool, err)
}

// ExecOn is Exec on one connection, within its transaction if it has one.
func ExecOn(ctx context.Context, conn *pgx.Conn, sql string, args ...any) (changed int64, err error) {
	tag, err := run(ctx, conn, sql, args, func(pgx.Rows) error { return nil })
	return tag.RowsAffected(), err
}

// run shows the statement to the connection's tracer, as pgx does its own.
func run(ctx context.Context, conn *pgx.Conn, sql string, args []any, read func(pgx.Rows) error) (tag pgconn.CommandTag, err error) {
	if tracer := tracerOf(conn); tracer != nil {
		ctx = tracer.TraceQueryStart(ctx, conn, pgx.TraceQueryStartData{SQL: sql, Args: args})
		defer func() { tracer.TraceQueryEnd(ctx, conn, pgx.TraceQueryEndData{CommandTag: tag, Err: err}) }()
	}
	err = send(ctx, conn, sql, args, func(rows pgx.Rows) error {
		err := read(rows)
		rows.Close()
		tag = rows.CommandTag()
		return cmp.Or(err, rows.Err())
	})
	return tag, err
}

// tracerOf asks each connection once, since Config copies the whole configuration.
func tracerOf(conn *pgx.Conn) pgx.QueryTracer {
	const key = "eventkit.tracer"
	data := conn.PgConn().CustomData()
	if _, asked := data[key]; !asked {
		data[key] = conn.Config().Tracer
	}
	tracer, _ := data[key].(pgx.QueryTracer)
	return tracer
}

func send(ctx context.Context, conn *pgx.Conn, sql string, args []any, read func(pgx.Rows) error) error {
	var params pgx.ExtendedQueryBuilder
	if err := params.Build(conn.TypeMap(), nil, args); err != nil {
		return err
	}
	wire, binary := conn.PgConn(), []int16{pgx.BinaryFormatCode}
	if wire.TxStatus() != 'I' {
		return read(pgx.RowsFromResultReader(conn.TypeMap(), wire.ExecParams(ctx, sql, params.ParamValues, nil, params.ParamFormats, binary)))
	}
	// One message, so that a client that freezes holds no lock.
	var batch pgconn.Batch
	batch.ExecParams(BeginSQL, nil, nil, nil, nil)
	batch.ExecParams(sql, params.ParamValues, nil, params.ParamFormats, binary)
	batch.ExecParams("COMMIT", nil, nil, nil, nil)
	results := wire.ExecBatch(ctx, &batch)
	var err error
	if results.NextResult() {
		if _, err = results.ResultReader().Close(); err == nil && results.NextResult() {
			err = read(pgx.RowsFromResultReader(conn.TypeMap(), results.ResultReader()))
		}
	}
	if closeErr := results.Close(); err == nil {
		err = closeErr
	}
	if !wire.IsClosed() && wire.TxStatus() != 'I' {
		_ = wire.Exec(ctx, "ROLLBACK").Close() // if it fails, the pool drops the connection
	}
	if err == nil && errors.Is(ctx.Err(), context.DeadlineExceeded) {
		// The pool may have sent a cancel request, and a COMMIT that is cancelled while it
		// waits for a standby reports success.
		return ctx.Err()
	}
	return err
}

// HasCode reports whether err is from Postgres, through any driver, with one of these SQLSTATEs.
func HasCode(err error, codes ...string) bool {
	var coded interface{ SQLState() string }
	return errors.As(err, &coded) && slices.Contains(codes, coded.SQLState())
}

// LeaveReadOnly returns err. If err says that the server is read-only, it first has the
// pool drop its connections: after a switchover they would stay on the old primary.
func LeaveReadOnly(pool *pgxpool.Pool, err error) error {
	if HasCode(err, readOnly) {
		pool.Reset()
	}
	return err
}

// PoolIsFull reports whether every connection that the pool may have is in use.
func PoolIsFull(pool *pgxpool.Pool) bool {
	stat := pool.Stat()
	return stat.AcquiredConns() == stat.MaxConns()
}

// Package outboxdb holds all the SQL on the outbox's tables: what Add, the relay, operators and
// tests run. Each change of state is one method. The SQL functions that they call are in
// internal/schema/functions/outbox.sql.
package outboxdb

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// relayTimeout is how long a silent connection can hold the relay up.
	relayTimeout = 5 * time.Second
	// longTimeout is for pruning, and for what an operator asks.
	longTimeout = time.Minute
	pingTimeout = time.Second
)

// Store is the outbox tables of one schema, as operators see them.
type Store struct {
	pool     *pgxpool.Pool
	schema   schema.Name
	actionID string
}

// New returns the Store of schema n.
func New(pool *pgxpool.Pool, n schema.Name) Store { return Store{pool: pool, schema: n} }

// ForAction returns a Store whose audit entries have this action id.
func (s Store) ForAction(id string) Store {
	s.actionID = id
	return s
}

// Service is one service's share of the tables, as its own processes use it.
type Service struct {
	store Store
	name  string
	// addOne and addMany have their schema filled in once, since every Add runs one of them.
	addOne, addMany string
	hasScheduled    atomic.Bool
}

// Service returns the share of the named service.
func (s Store) Service(name string) *Service {
	return &Service{store: s, name: name, addOne: s.schema.SQL(addOne), addMany: s.schema.SQL(addMany)}
}

// CheckRelay says whether a relay can run: see schema.CheckFor.
func (s *Service) CheckRelay(ctx context.Context) error {
	return schema.CheckFor(ctx, s.store.pool, s.store.schema, schema.Relay)
}

// exec runs one of the relay's statements.
func (s *Service) exec(ctx context.Context, sql string, args ...any) error {
	return s.scan(ctx, sql, args)
}

// scan runs one of the relay's statements, and scans its row, if it has one, into targets.
func (s *Service) scan(ctx context.Context, sql string, args []any, targets ...any) error {
	return s.each(ctx, sql, args, func(rows pgx.Rows) error {
		if len(targets) == 0 {
			return nil
		}
		return rows.Scan(targets...)
	})
}

// each runs one of the relay's statements, and calls read for every row.
func (s *Service) each(ctx context.Context, sql string, args []any, read func(pgx.Rows) error) error {
	return s.store.run(ctx, relayTimeout, sql, args, read)
}

// awaitStandby returns nil once any synchronous standby has all that has been read. A producer's COMMIT
// whose wait for it is cancelled, as by a lost connection, is visible at once. If its events were sent
// then, a failover could leave them published and their transaction undone.
func (s *Service) awaitStandby(ctx context.Context) error {
	sql := s.store.schema.SQL(`SELECT {{schema}}.outbox_commit_durably(); ` + query.FlushSQL)
	err := s.store.withConn(ctx, relayTimeout, func(ctx context.Context, conn *pgx.Conn) error { return query.Confirm(ctx, conn, sql) })
	if err != nil {
		return fmt.Errorf("waiting for the synchronous standby: %w", err)
	}
	return nil
}

// collect runs one of an operator's statements, and scans all its rows.
func collect[T any](ctx context.Context, s Store, doing string, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, longTimeout)
	defer cancel()
	all, err := query.Rows(ctx, s.pool, scan, s.schema.SQL(sql), args...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	return all, nil
}

// run is withConn for one statement.
func (s Store) run(ctx context.Context, timeout time.Duration, sql string, args []any, read func(pgx.Rows) error) error {
	return s.withConn(ctx, timeout, func(ctx context.Context, conn *pgx.Conn) error {
		return query.EachOn(ctx, conn, read, s.schema.SQL(sql), args...)
	})
}

// withConn lends a connection to a loop that must get over a lost route to Postgres.
func (s Store) withConn(ctx context.Context, timeout time.Duration, use func(context.Context, *pgx.Conn) error) error {
	call, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	conn, err := s.pool.Acquire(call)
	if err == nil {
		err = query.LeaveReadOnly(s.pool, use(call, conn.Conn()))
		giveBack(conn)
	}
	if err != nil && call.Err() != nil && ctx.Err() == nil {
		s.dropSilentConnections(ctx)
	}
	return err
}

// dropSilentConnections tests the idle connections all at once. After a lost route
// they are all silent, and finding that out one timeout at a time would take minutes.
func (s Store) dropSilentConnections(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, pingTimeout)
	defer cancel()
	var wg sync.WaitGroup
	for _, conn := range s.pool.AcquireAllIdle(ctx) {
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

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

func milliseconds(ms int64) time.Duration { return time.Duration(ms) * time.Millisecond }

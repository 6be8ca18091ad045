// Package inboxdb has all the SQL on the consumer's tables, with one method for each change of state.
//
// An event is stored in its aggregate's queue (intake.go). A replica leases the queue, at once
// (offer.go) or later (lease.go). It finishes the event with a claim (finish.go), or records its
// failure and gives the queue back. The tables are described in the migration 011_queues, and the
// frequent statements are functions in functions/inbox.sql.
package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Timeout bounds each round trip of our own, since a connection can go silent.
const Timeout = 8 * time.Second

// page bounds the rows that one statement changes, so that no lock is held for long.
const page = 5000

// Store runs one group's statements. It is safe for concurrent use.
type Store struct {
	pool   *pgxpool.Pool
	schema schema.Name
	group  string
	// finishOneSQL has the schema filled in once, since nearly every event needs it.
	finishOneSQL string
}

// New returns the group's Store.
func New(pool *pgxpool.Pool, name schema.Name, group string) *Store {
	return &Store{pool: pool, schema: name, group: group, finishOneSQL: name.SQL(finishOneSQL)}
}

// On returns a Store of the same group that uses another pool.
func (s *Store) On(pool *pgxpool.Pool) *Store { return New(pool, s.schema, s.group) }

// Group returns the group's name.
func (s *Store) Group() string { return s.group }

const (
	// A prepared statement keeps the plan that was made while its tables were empty, so that must
	// suit huge ones. A pool that prepares nothing gets its results as text, in the server's styles.
	// The idle limit frees the locks of a replica that has frozen.
	settingsSQL = `SELECT set_config('enable_seqscan', 'off', true), set_config('jit', 'off', true),
		set_config('DateStyle', 'ISO', true), set_config('IntervalStyle', 'postgres', true), set_config('bytea_output', 'hex', true),
		set_config('idle_in_transaction_session_timeout', '5s', true), ` + markSQL
)

// batch is statements that are sent together.
type batch struct {
	pgx.Batch
	schema schema.Name
}

// begin returns a batch that begins a transaction of our own.
func (s *Store) begin() *batch {
	b := &batch{schema: s.schema}
	b.Queue(query.BeginSQL)
	b.Queue(settingsSQL, markOf(Timeout))
	return b
}

func (b *batch) add(sql string, args ...any) *pgx.QueuedQuery {
	return b.Queue(b.schema.SQL(sql), args...)
}

// each is for QueuedQuery.Query, and scans every row.
func each(scan func(pgx.Rows) error) func(pgx.Rows) error {
	return func(rows pgx.Rows) error {
		for rows.Next() {
			if err := scan(rows); err != nil {
				return err
			}
		}
		return rows.Err()
	}
}

// into is for QueuedQuery.QueryRow.
func into(targets ...any) func(pgx.Row) error {
	return func(row pgx.Row) error { return row.Scan(targets...) }
}

// commit sends a whole transaction in one message, so that a client that freezes holds no lock.
func (s *Store) commit(ctx context.Context, b *batch) error {
	conn, err := s.acquire(ctx)
	if err != nil {
		return err
	}
	defer release(ctx, conn)
	b.Queue("COMMIT")
	return s.send(ctx, conn.Conn(), &b.Batch, Timeout)
}

func (s *Store) acquire(ctx context.Context) (*pgxpool.Conn, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	return s.pool.Acquire(ctx)
}

func release(ctx context.Context, conn *pgxpool.Conn) {
	_ = rollback(ctx, conn.Conn()) // the pool drops a connection that is lost
	conn.Release()
}

func (s *Store) send(ctx context.Context, conn *pgx.Conn, b *pgx.Batch, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	if err := conn.SendBatch(ctx, b).Close(); err != nil {
		return query.LeaveReadOnly(s.pool, err)
	}
	// A pool may answer the end of a context with a cancel request, and a COMMIT that is
	// cancelled while it waits for a standby reports success.
	return ctx.Err()
}

// rollback undoes the connection's transaction, if it has one. An error means that the connection is lost.
func rollback(ctx context.Context, conn *pgx.Conn) error {
	switch {
	case conn.IsClosed():
		return pgconn.ErrConnClosed
	case conn.PgConn().TxStatus() == 'I':
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err := conn.Exec(ctx, "ROLLBACK")
	if err != nil {
		_ = conn.Close(ctx)
	}
	return err
}

// exec runs one statement with the group as $1, and returns how many rows it changed.
func (s *Store) exec(ctx context.Context, sql string, args ...any) (changed int64, err error) {
	b := s.begin()
	b.add(sql, append([]any{s.group}, args...)...).Exec(func(tag pgconn.CommandTag) error {
		changed = tag.RowsAffected()
		return nil
	})
	err = s.commit(ctx, b)
	return changed, err
}

// collect runs one statement with the group as $1, and scans its rows.
func collect[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) (found []T, err error) {
	b := s.begin()
	b.add(sql, append([]any{s.group}, args...)...).Query(func(rows pgx.Rows) (err error) {
		found, err = pgx.CollectRows(rows, scan)
		return err
	})
	if err := s.commit(ctx, b); err != nil {
		return nil, err
	}
	return found, nil
}

// one is collect for a statement that always returns one row.
func one[T any](ctx context.Context, s *Store, scan pgx.RowToFunc[T], sql string, args ...any) (T, error) {
	return only(collect(ctx, s, scan, sql, args...))
}

// inPages repeats a statement, whose last argument is the page, until it changes less than one.
func (s *Store) inPages(ctx context.Context, sql string, args ...any) error {
	for {
		changed, err := s.exec(ctx, sql, append(args, page)...)
		if err != nil || changed < page {
			return err
		}
	}
}

// column returns one field of each item, as an array for unnest. It is never nil, which would be NULL.
func column[T, F any](items []T, field func(T) F) []F {
	values := make([]F, len(items))
	for i, item := range items {
		values[i] = field(item)
	}
	return values
}

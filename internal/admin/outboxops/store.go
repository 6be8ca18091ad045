// Package outboxops is what operators and tests do with an outbox: look at it,
// retry what failed, and discard.
package outboxops

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema"
)

const timeout = time.Minute

// DB is a pool, a connection or a transaction.
type DB interface {
	Query(ctx context.Context, sql string, args ...any) (pgx.Rows, error)
}

// Store is the outbox tables of one schema.
type Store struct {
	db     DB
	schema schema.Name
}

// New returns the Store of schema n.
func New(db DB, n schema.Name) Store { return Store{db, n} }

// collect runs one statement and scans all its rows.
func collect[T any](ctx context.Context, s Store, doing string, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	rows, err := s.db.Query(ctx, s.schema.SQL(sql), args...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	all, err := pgx.CollectRows(rows, scan)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	return all, nil
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

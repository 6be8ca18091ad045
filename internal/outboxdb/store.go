// Package outboxdb holds the SQL on the outbox's tables.
package outboxdb

import (
	"context"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const timeout = time.Minute

// Store is the outbox tables of one schema.
type Store struct {
	pool   *pgxpool.Pool
	schema schema.Name
}

// New returns the Store of schema n.
func New(pool *pgxpool.Pool, n schema.Name) Store { return Store{pool, n} }

// collect runs one statement and scans all its rows.
func collect[T any](ctx context.Context, s Store, doing string, scan pgx.RowToFunc[T], sql string, args ...any) ([]T, error) {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	all, err := query.Rows(ctx, s.pool, scan, s.schema.SQL(sql), args...)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", doing, err)
	}
	return all, nil
}

func seconds(s float64) time.Duration { return time.Duration(s * float64(time.Second)) }

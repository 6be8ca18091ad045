package chaos

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

// patience tells stuck from slow. It is no target: a busy machine stays far below it.
const patience = 6 * time.Minute

var errNotYet = errors.New("not yet")

// until repeats try until it succeeds. Other faults may be in its way meanwhile.
func until(ctx context.Context, what string, try func(context.Context) error) error {
	return every(ctx, 250*time.Millisecond, what, try)
}

func every(ctx context.Context, pause time.Duration, what string, try func(context.Context) error) error {
	for deadline := time.Now().Add(patience); ; bank.Sleep(ctx, pause) {
		attempt, cancel := context.WithTimeout(ctx, 30*time.Second)
		err := try(attempt)
		cancel()
		switch {
		case err == nil || ctx.Err() != nil:
			return ctx.Err()
		case time.Now().After(deadline):
			return fmt.Errorf("waited %s until %s: %w", patience, what, err)
		}
	}
}

// untilTrue waits for a query to return true. It asks often enough to time the wait.
func untilTrue(ctx context.Context, db *pgxpool.Pool, what, query string, args ...any) error {
	return every(ctx, 25*time.Millisecond, what, isTrue(db, query, args...))
}

func isTrue(db *pgxpool.Pool, query string, args ...any) func(context.Context) error {
	return func(ctx context.Context) error {
		var done bool
		if err := db.QueryRow(ctx, query, args...).Scan(&done); err != nil || done {
			return err
		}
		return errNotYet
	}
}

// awhile waits for a query to return true, but no longer than limit. It is for what comes at the
// consumers' pace: on a slow machine the fault then bites less, and what never comes is the verdict's.
func awhile(ctx context.Context, limit time.Duration, db *pgxpool.Pool, query string, args ...any) {
	ctx, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	_ = every(ctx, 200*time.Millisecond, query, isTrue(db, query, args...))
}

// execute runs a statement, which must be safe to repeat, as soon as Postgres is up.
func execute(ctx context.Context, db *pgxpool.Pool, statement string, args ...any) error {
	return until(ctx, "Postgres takes "+statement, func(ctx context.Context) error {
		_, err := db.Exec(ctx, statement, args...)
		return err
	})
}

// number returns a query's one number as soon as Postgres is up.
func number(ctx context.Context, db *pgxpool.Pool, query string) (n int64, err error) {
	err = until(ctx, "Postgres answers "+query, func(ctx context.Context) error { return db.QueryRow(ctx, query).Scan(&n) })
	return n, err
}

package schema

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	migrateTimeout = 10 * time.Minute

	// The role's limits are meant for requests, so the migration has its own. It gives way
	// after a short wait for a lock, since others queue behind it, and is then tried again.
	// READ COMMITTED lets a waiter see what the lock's last holder did.
	migrateSettings = `SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
SET LOCAL statement_timeout = 0;
SET LOCAL lock_timeout = '500ms';
SELECT set_config('transaction_timeout', '0', true) WHERE current_setting('transaction_timeout', true) IS NOT NULL;
`
)

// interruptions are the SQLSTATEs of a deadlock, and of lock_timeout, statement_timeout and transaction_timeout.
var interruptions = []string{"40P01", "55P03", "57014", "25P04"}

// Migrate brings schema n up to date, atomically. Any number of processes may
// call it at once. When there is nothing to do it only reads the versions.
func Migrate(ctx context.Context, pool *pgxpool.Pool, n Name) error {
	return migrate(ctx, pool, n, embedded())
}

func migrate(ctx context.Context, pool *pgxpool.Pool, n Name, known []migration) error {
	ctx, cancel := context.WithTimeout(ctx, migrateTimeout)
	defer cancel()
	for failures := 1; ; failures++ {
		err := migrateOnce(ctx, pool, n, known)
		if !query.HasCode(err, interruptions...) {
			return err
		}
		if !retry.Sleep(ctx, retry.Server.Delay(failures)) {
			return fmt.Errorf("%w: %w", err, ctx.Err())
		}
	}
}

func migrateOnce(ctx context.Context, pool *pgxpool.Pool, n Name, known []migration) error {
	if err := check(ctx, pool, n, known); !errors.Is(err, ErrNotMigrated) {
		return err
	}
	// One message is one implicit transaction, so a client that freezes holds no lock.
	if _, err := pool.Exec(ctx, migrateSettings+script(n, known)); err != nil {
		return fmt.Errorf("migrating schema %q: %w", n, query.LeaveReadOnly(pool, err))
	}
	return nil
}

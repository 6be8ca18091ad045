package schema

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Check wraps these for the two states that waiting cannot mend.
var (
	ErrNotMigrated = errors.New(`call Migrate or run "eventctl migrate"`)
	ErrTooNew      = errors.New("upgrade eventkit in this program")
)

const (
	checkTimeout   = 10 * time.Second
	migrateTimeout = 10 * time.Minute

	undefinedTable = "42P01"
	selectVersions = `SELECT version, breaking FROM {{schema}}.eventkit_migrations`
)

// Migrate brings schema n up to date, atomically. Any number of processes may
// call it at once. When there is nothing to do it only reads the versions.
func Migrate(ctx context.Context, pool *pgxpool.Pool, n Name) error {
	return migrate(ctx, pool, n, embedded())
}

func migrate(ctx context.Context, pool *pgxpool.Pool, n Name, known []migration) error {
	if err := check(ctx, pool, n, known); !errors.Is(err, ErrNotMigrated) {
		return err
	}
	ctx, cancel := context.WithTimeout(ctx, migrateTimeout)
	defer cancel()
	// One message is one implicit transaction, so a client that freezes holds no
	// lock. READ COMMITTED lets a waiter see what the lock's last holder did.
	if _, err := pool.Exec(ctx, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;\n"+script(n, known)); err != nil {
		return fmt.Errorf("migrating schema %q: %w", n, err)
	}
	return nil
}

// Check returns nil if this code can use schema n. A schema that is newer than
// the code passes, unless a migration that the code does not know is marked as
// breaking. An error that wraps neither ErrNotMigrated nor ErrTooNew is an outage.
func Check(ctx context.Context, pool *pgxpool.Pool, n Name) error {
	return check(ctx, pool, n, embedded())
}

func check(ctx context.Context, pool *pgxpool.Pool, n Name, known []migration) error {
	applied, err := appliedVersions(ctx, pool, n)
	if pgErr, ok := errors.AsType[*pgconn.PgError](err); ok && pgErr.Code == undefinedTable {
		return fmt.Errorf("schema %q has no eventkit tables: %w", n, ErrNotMigrated)
	}
	if err != nil {
		return fmt.Errorf("checking schema %q: %w", n, err)
	}
	for _, m := range known {
		if _, ok := applied[m.version]; !ok {
			return fmt.Errorf("schema %q lacks migration %d (%s): %w", n, m.version, m.name, ErrNotMigrated)
		}
		delete(applied, m.version)
	}
	for _, version := range slices.Sorted(maps.Keys(applied)) {
		if applied[version] {
			return fmt.Errorf("schema %q has migration %d, which older code cannot work with: %w", n, version, ErrTooNew)
		}
	}
	return nil
}

// appliedVersions maps each applied version to whether it is breaking.
func appliedVersions(ctx context.Context, pool *pgxpool.Pool, n Name) (map[int]bool, error) {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	rows, err := pool.Query(ctx, n.SQL(selectVersions))
	if err != nil {
		return nil, err
	}
	var (
		applied  = map[int]bool{}
		version  int
		breaking bool
	)
	_, err = pgx.ForEachRow(rows, []any{&version, &breaking}, func() error {
		applied[version] = breaking
		return nil
	})
	return applied, err
}

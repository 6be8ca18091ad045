package chaos

import (
	"context"
	"errors"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func (t turn) crashPostgres(ctx context.Context, f *fleet) error {
	f.postgres.Crash()
	t.linger(ctx, time.Second, 4*time.Second)
	return f.postgres.Restart(ctx)
}

// failOver takes the standby away first, so that the primary dies with commits that wait for it.
func (t turn) failOver(ctx context.Context, f *fleet) error {
	primary, err := f.addStandby(ctx, true)
	if err != nil {
		return err
	}
	defer t.retire(f, primary)
	t.linger(ctx, 3*time.Second, 5*time.Second)
	// What was committed before the standby became synchronous must have reached it too.
	if err := primary.AwaitStandbys(ctx); err != nil {
		return err
	}
	f.postgres.Crash()
	t.linger(ctx, time.Second, 3*time.Second)
	primary.Crash()
	return t.promote(ctx, f)
}

// failOverBehind promotes a standby that lacks the consumers' last commits.
func (t turn) failOverBehind(ctx context.Context) error {
	f := t.consumers
	primary, err := f.addStandby(ctx, false)
	if err != nil {
		return err
	}
	defer t.retire(f, primary)
	save := func() error {
		defer f.postgres.Crash()
		return primary.AwaitStandbys(ctx)
	}
	end := func() error {
		primary.Crash()
		return nil
	}
	return t.goBack(ctx, save, end, func() error { return t.promote(ctx, f) })
}

// addStandby starts the fleet's next server. The one that it returns stays the primary until promote.
func (f *fleet) addStandby(ctx context.Context, synchronous bool) (primary *launch.Postgres, err error) {
	standby, err := f.postgres.StartStandby(ctx, synchronous)
	if err != nil {
		return nil, err
	}
	primary, f.postgres = f.postgres, standby
	return primary, nil
}

// promote starts the standby again. Clients reach it while it is still read-only.
func (t turn) promote(ctx context.Context, f *fleet) error {
	if err := f.postgres.Restart(ctx); err != nil {
		return err
	}
	f.front.Retarget(f.postgres.Addr)
	for _, r := range f.replicas {
		r.proxy.Retarget(f.postgres.Addr)
	}
	t.linger(ctx, 0, time.Second)
	return f.postgres.Promote(ctx)
}

func (t turn) retire(f *fleet, primary *launch.Postgres) {
	keepFile(primary.Log(), filepath.Join(t.dir, "postgres-"+f.role+time.Now().Format("-until-150405.log")))
	primary.Close()
}

// restore puts an earlier dump in the place of the consumers' database, while they run.
func (t turn) restore(ctx context.Context) error {
	f, dump := t.consumers, filepath.Join(t.dir, "dump")
	tool := func(name string, args ...string) error {
		return launch.Run(ctx, exec.Command(filepath.Join(f.postgres.Bin, name), args...)) //nolint:gosec // the server's own programs
	}
	save := func() error {
		if err := tool("pg_dump", "--format=custom", "--compress=0", "--file", dump, databaseURL(f.postgres.Addr, f.role)); err != nil {
			return err
		}
		if err := f.administer(ctx, "CREATE DATABASE restored"); err != nil {
			return err
		}
		return tool("pg_restore", "--single-transaction", "--dbname", databaseURL(f.postgres.Addr, "restored"), dump)
	}
	end := func() error {
		// It gives up on connections that take 5 s to end, as they may on a busy machine.
		return until(ctx, "the database is dropped", func(ctx context.Context) error {
			return f.administer(ctx, "DROP DATABASE IF EXISTS "+f.role+" WITH (FORCE)")
		})
	}
	return t.goBack(ctx, save, end, func() error { return f.administer(ctx, "ALTER DATABASE restored RENAME TO "+f.role) })
}

// goBack sends the consumers' database back to what save has kept of it, once it has effects that
// this lacks. end takes the database away, and revive puts the saved one in its place. No operator
// does anything about it.
func (t turn) goBack(ctx context.Context, save, end, revive func() error) error {
	t.history.Lock()
	defer t.history.Unlock()
	t.outside.Note(check.Sighting{Act: check.Saved})
	if err := save(); err != nil {
		return err
	}
	saved, err := number(ctx, t.consumers.db, countEffects)
	if err != nil {
		return err
	}
	t.linger(ctx, time.Second, 3*time.Second)
	awhile(ctx, patience, t.consumers.db, "SELECT ("+countEffects+") > $1", saved)
	if err := errors.Join(t.rememberDead(ctx), end()); err != nil {
		return err
	}
	t.linger(ctx, 2*time.Second, 3*time.Second)
	t.outside.Note(check.Sighting{Act: check.WentBack})
	return revive()
}

// holdSnapshots keeps both databases from removing any row that dies, as a long report does.
// A server that goes down meanwhile ends its snapshot early.
func (t turn) holdSnapshots(ctx context.Context) error {
	for _, f := range t.fleets() {
		var conn *pgx.Conn
		err := until(ctx, "a snapshot is open", func(ctx context.Context) (err error) {
			if conn, err = pgx.Connect(ctx, databaseURL(f.front.Addr(), f.role)); err != nil {
				return err
			}
			if _, err := conn.Exec(ctx, "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT FROM pg_class"); err != nil {
				return errors.Join(err, conn.Close(ctx))
			}
			return nil
		})
		if err != nil {
			return fmt.Errorf("%s: %w", f.role, err)
		}
		defer conn.Close(ctx)
	}
	t.linger(ctx, longSnapshot, longSnapshot+5*time.Second)
	return nil
}

package launch

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5"
)

// StartStandby returns a hot standby of p once it is streaming. If it is synchronous, p's
// commits wait for it from then on, also while it is stopped.
func (p *Postgres) StartStandby(ctx context.Context, synchronous bool) (_ *Postgres, err error) {
	program := filepath.Join(p.Bin, "pg_basebackup")
	if _, err := os.Stat(program); err != nil {
		return nil, fmt.Errorf("pg_basebackup is %w", ErrNotInstalled)
	}
	s, err := newPostgres(p.config)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			s.Close()
			err = fmt.Errorf("start a standby: %w", err)
		}
	}()
	s.Bin = p.Bin
	name := "standby" + s.port
	backup := command(program, "-D", dataDir, "--write-recovery-conf", "--checkpoint=fast", "--no-sync", "-d", p.URL+"&application_name="+name)
	if err := unprivileged(backup, s.dir); err != nil {
		return nil, err
	}
	if err := Run(ctx, backup); err != nil {
		return nil, err
	}
	if err := s.Restart(ctx); err != nil {
		return nil, err
	}
	if synchronous {
		if err := p.Set(ctx, "synchronous_standby_names", name); err != nil {
			return nil, err
		}
	}
	return s, p.awaitTrue(ctx, `SELECT EXISTS (SELECT FROM pg_stat_replication
		WHERE application_name = $1 AND state = 'streaming' AND (sync_state = 'sync') = $2)`, name, synchronous)
}

// AwaitStandbys returns once each connected standby has replayed what p had written at the call.
func (p *Postgres) AwaitStandbys(ctx context.Context) error {
	var written string
	if err := p.scan(ctx, &written, `SELECT pg_current_wal_lsn()::text`); err != nil {
		return err
	}
	return p.awaitTrue(ctx, `SELECT coalesce(bool_and(replay_lsn >= $1::pg_lsn), false) FROM pg_stat_replication`, written)
}

// Promote makes a standby a primary, and returns once it accepts writes. It leaves the old
// primary as it is: Crash that for a failover, or make it read-only with Set for a switchover.
func (p *Postgres) Promote(ctx context.Context) error {
	var requested bool
	if err := p.scan(ctx, &requested, `SELECT pg_promote(wait => false)`); err != nil {
		return err
	}
	return p.awaitTrue(ctx, `SELECT NOT pg_is_in_recovery()`)
}

// Set changes a parameter for open sessions and new ones, and returns once a new one has it.
// The value must be spelt as SHOW prints it, and the name not be among PostgresConfig.Settings.
func (p *Postgres) Set(ctx context.Context, name, value string) error {
	conn, err := pgx.Connect(ctx, p.URL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	for _, sql := range []string{"ALTER SYSTEM SET " + name + " = '" + value + "'", "SELECT pg_reload_conf()"} {
		if _, err := conn.Exec(ctx, sql); err != nil {
			return err
		}
	}
	return p.awaitTrue(ctx, `SELECT current_setting($1) = $2`, name, value)
}

// PrimaryURL returns a URL that names all the servers, and connects to the first that accepts writes.
func PrimaryURL(servers ...*Postgres) string {
	hosts := make([]string, len(servers))
	for i, s := range servers {
		hosts[i] = s.Addr
	}
	return postgresURL(strings.Join(hosts, ",")) + "&target_session_attrs=read-write"
}

func (p *Postgres) awaitTrue(ctx context.Context, sql string, args ...any) error {
	return p.process.await(ctx, func(ctx context.Context) error {
		var holds bool
		if err := p.scan(ctx, &holds, sql, args...); err != nil || holds {
			return err
		}
		return errors.New("still false: " + sql)
	})
}

func (p *Postgres) scan(ctx context.Context, into any, sql string, args ...any) error {
	conn, err := pgx.Connect(ctx, p.URL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	return conn.QueryRow(ctx, sql, args...).Scan(into)
}

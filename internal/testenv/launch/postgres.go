package launch

import (
	"context"
	"fmt"
	"path/filepath"
	"strconv"
	"syscall"
	"time"

	"github.com/jackc/pgx/v5"
)

const dataDir = "data"

// PostgresConfig says how to start Postgres. The zero value works.
type PostgresConfig struct {
	// Bin is the directory of initdb and postgres. By default it is that of an
	// installed server or, failing that, what Download returns.
	Bin string
	// Download puts a build of Postgres into dir. Without it, a server must be installed.
	Download func(dir string) (bin string, err error)
	// Settings are server parameters. Durability is Postgres's default (fsync
	// is on) unless they say otherwise.
	Settings map[string]string
	// Env is added to the server's environment.
	Env []string
}

// Postgres is a private cluster whose superuser, postgres, needs no password.
type Postgres struct {
	URL     string // of the database postgres
	Addr    string // host:port
	Bin     string // the directory of its programs
	Version string // as the server reports it

	dir     string
	port    string
	config  PostgresConfig
	remove  func()
	process *Process
}

// newPostgres picks a port and a directory for a cluster that has no data yet.
func newPostgres(config PostgresConfig) (*Postgres, error) {
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	p := &Postgres{URL: postgresURL(address(port)), Addr: address(port), Bin: config.Bin, port: strconv.Itoa(port), config: config}
	p.dir, p.remove, err = TempDir("postgres")
	return p, err
}

func postgresURL(hosts string) string {
	return "postgres://postgres@" + hosts + "/postgres?sslmode=disable"
}

// StartPostgres makes a new cluster and returns once it accepts connections.
func StartPostgres(ctx context.Context, config PostgresConfig) (_ *Postgres, err error) {
	p, err := newPostgres(config)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			p.Close()
			err = fmt.Errorf("start Postgres: %w", err)
		}
	}()
	if p.Bin == "" {
		if p.Bin, err = postgresBin(ctx, p.dir, config.Download); err != nil {
			return nil, err
		}
	}
	initdb := command(filepath.Join(p.Bin, "initdb"),
		"-D", dataDir, "-U", "postgres", "-A", "trust", "-E", "UTF8", "--locale=C", "--no-sync")
	if err := unprivileged(initdb, p.dir); err != nil {
		return nil, err
	}
	if err := Run(ctx, initdb); err != nil {
		return nil, err
	}
	return p, p.Restart(ctx)
}

// Restart starts the cluster on the same port and data, after Stop if it is
// running, and returns once it accepts connections.
func (p *Postgres) Restart(ctx context.Context) error {
	p.Stop()
	args := []string{"-D", dataDir, "-p", p.port, "-h", loopback, "-c", "unix_socket_directories="}
	for name, value := range p.config.Settings {
		args = append(args, "-c", name+"="+value)
	}
	cmd := command(filepath.Join(p.Bin, "postgres"), args...)
	cmd.Env = append(cmd.Environ(), p.config.Env...)
	if err := unprivileged(cmd, p.dir); err != nil {
		return err
	}
	process, err := Start(cmd, p.Log())
	if err != nil {
		return err
	}
	p.process = process
	return process.await(ctx, func(ctx context.Context) (err error) {
		p.Version, err = PostgresVersion(ctx, p.URL)
		return err
	})
}

// Stop shuts down in fast mode: sessions are ended and a checkpoint is written.
func (p *Postgres) Stop() { p.stop(syscall.SIGINT) }

// Crash shuts down in immediate mode, so that the next start has to recover.
func (p *Postgres) Crash() { p.stop(syscall.SIGQUIT) }

func (p *Postgres) stop(mode syscall.Signal) {
	if p.process != nil {
		_ = p.process.Stop(mode, time.Minute)
	}
}

// Log is the path of the server's log.
func (p *Postgres) Log() string { return filepath.Join(p.dir, "postgres.log") }

// Close stops the cluster and deletes its data.
func (p *Postgres) Close() {
	p.Crash()
	p.remove()
}

// PostgresVersion connects afresh to url and returns the server's version.
func PostgresVersion(ctx context.Context, url string) (string, error) {
	conn, err := pgx.Connect(ctx, url)
	if err != nil {
		return "", err
	}
	return conn.PgConn().ParameterStatus("server_version"), conn.Close(ctx)
}

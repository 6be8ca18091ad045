package launch

import (
	"context"
	"fmt"
	"net/url"
	"os"
	"path/filepath"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// PgBouncer is a pooler in transaction mode in front of one database.
type PgBouncer struct {
	// URL reaches the database through the pooler, and makes pgx use no
	// prepared statements.
	URL string

	remove  func()
	process *Process
}

const pgbouncerINI = `[databases]
pooled = host=%s port=%d dbname=%s user=%s %s
[pgbouncer]
listen_addr = %s
listen_port = %d
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = %d
max_client_conn = 500
server_round_robin = 1
`

// StartPgBouncer pools at most size connections to the database at databaseURL.
// They are used in turn, so that a client that relies on its session fails early.
// A search_path in the URL is set on each of them.
func StartPgBouncer(ctx context.Context, databaseURL string, size int) (_ *PgBouncer, err error) {
	program, err := Find("pgbouncer")
	if err != nil {
		return nil, err
	}
	db, err := pgconn.ParseConfig(databaseURL)
	if err != nil {
		return nil, err
	}
	port, err := FreePort()
	if err != nil {
		return nil, err
	}
	dir, remove, err := TempDir("pgbouncer")
	if err != nil {
		return nil, err
	}
	b := &PgBouncer{
		URL:    fmt.Sprintf("postgres://%s@%s/pooled?sslmode=disable&default_query_exec_mode=exec", url.User(db.User), address(port)),
		remove: remove,
	}
	defer func() {
		if err != nil {
			b.Close()
			err = fmt.Errorf("start PgBouncer: %w", err)
		}
	}()
	quote := func(s string) string { return "'" + strings.ReplaceAll(s, "'", "''") + "'" }
	var optional string
	if db.Password != "" {
		optional += " password=" + quote(db.Password)
	}
	if path := db.RuntimeParams["search_path"]; path != "" {
		optional += " connect_query=" + quote("SET search_path = "+path)
	}
	ini := fmt.Sprintf(pgbouncerINI, quote(db.Host), db.Port, quote(db.Database), quote(db.User), optional, loopback, port, size)
	if err := os.WriteFile(filepath.Join(dir, "pgbouncer.ini"), []byte(ini), 0o600); err != nil {
		return nil, err
	}
	cmd := command(program, "pgbouncer.ini")
	if err := unprivileged(cmd, dir); err != nil {
		return nil, err
	}
	if b.process, err = Start(cmd, filepath.Join(dir, "pgbouncer.log")); err != nil {
		return nil, err
	}
	return b, b.process.await(ctx, func(ctx context.Context) error {
		_, err := PostgresVersion(ctx, b.URL)
		return err
	})
}

// Close stops the pooler.
func (b *PgBouncer) Close() {
	if b.process != nil {
		b.process.Kill()
	}
	b.remove()
}

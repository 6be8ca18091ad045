package schema

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// The checks wrap these two where a caller may need to tell them apart. Most only need Unusable.
var (
	ErrNotMigrated error = unusableError(`call Migrate or run "eventctl migrate"`)
	ErrTooNew      error = unusableError("upgrade eventkit in this program")
)

type unusableError string

func (e unusableError) Error() string { return string(e) }

func unusable(format string, args ...any) error { return unusableError(fmt.Sprintf(format, args...)) }

// Unusable reports whether an error of Check or CheckFor is one that waiting cannot mend:
// the wrong migrations, server or encoding, or a missing grant. Any other is an outage.
func Unusable(err error) bool {
	_, ok := errors.AsType[unusableError](err)
	return ok
}

const (
	checkTimeout = 10 * time.Second
	// oldestPostgres is the first with the SQL-standard function bodies that the migrations have.
	oldestPostgres = 14

	undefinedTable        = "42P01"
	insufficientPrivilege = "42501"

	selectVersions = `SELECT version, breaking FROM {{schema}}.eventkit_migrations`
	selectServer   = `
SELECT current_setting('server_version_num')::integer / 10000, current_setting('server_encoding'), current_setting('client_encoding'),
       pg_encoding_max_length(pg_char_to_encoding(current_setting('server_encoding'))) = 1`
)

// Check returns nil if this code can use schema n. A schema that is newer than the code
// passes, unless a migration that the code does not know is marked as breaking.
func Check(ctx context.Context, pool *pgxpool.Pool, n Name) error {
	return check(ctx, pool, n, embedded())
}

func check(ctx context.Context, pool *pgxpool.Pool, n Name, known []migration) error {
	ctx, cancel := context.WithTimeout(ctx, checkTimeout)
	defer cancel()
	servers, err := query.Rows(ctx, pool, pgx.RowToStructByPos[server], selectServer)
	if err != nil {
		return fmt.Errorf("checking schema %q: %w", n, err)
	}
	if err := servers[0].check(); err != nil {
		return err
	}
	applied, err := query.Rows(ctx, pool, pgx.RowToStructByPos[appliedMigration], n.SQL(selectVersions))
	switch {
	case query.HasCode(err, undefinedTable):
		return fmt.Errorf("schema %q has no eventkit tables: %w", n, ErrNotMigrated)
	case query.HasCode(err, insufficientPrivilege):
		return fmt.Errorf("checking schema %q: %w: %w", n, err,
			unusableError(n.SQL("the role needs USAGE on the schema, and SELECT on {{schema}}.eventkit_migrations")))
	case err != nil:
		return fmt.Errorf("checking schema %q: %w", n, err)
	}
	return compare(n, known, applied)
}

type server struct {
	Major                    int
	Encoding, ClientEncoding string
	SingleByte               bool
}

// check refuses a server on which some text could not be stored. Ids and errors are any
// UTF-8, so Postgres must convert nothing, and take each such sequence of bytes as it is.
func (s server) check() error {
	const raw = "SQL_ASCII"
	unconverted := s.Encoding == s.ClientEncoding || s.ClientEncoding == raw || s.Encoding == raw && s.ClientEncoding == "UTF8"
	switch {
	case s.Major < oldestPostgres:
		return unusable("the server is PostgreSQL %d, want %d or later", s.Major, oldestPostgres)
	case unconverted && (s.Encoding == "UTF8" || s.SingleByte):
		return nil
	case s.Encoding == "UTF8" || s.Encoding == raw:
		return unusable("the connection's client_encoding is %s, which would garble text: add client_encoding=UTF8 to the database URL", s.ClientEncoding)
	}
	return unusable("the database's encoding is %s and client_encoding is %s, so some ids and errors could not be stored: use a database with ENCODING 'UTF8'",
		s.Encoding, s.ClientEncoding)
}

type appliedMigration struct {
	Version  int
	Breaking bool
}

func compare(n Name, known []migration, applied []appliedMigration) error {
	unknown := map[int]bool{}
	for _, m := range applied {
		unknown[m.Version] = m.Breaking
	}
	for _, m := range known {
		if _, ok := unknown[m.version]; !ok {
			return fmt.Errorf("schema %q lacks migration %d (%s): %w", n, m.version, m.name, ErrNotMigrated)
		}
		delete(unknown, m.version)
	}
	for _, version := range slices.Sorted(maps.Keys(unknown)) {
		if unknown[version] {
			return fmt.Errorf("schema %q has migration %d, which older code cannot work with: %w", n, version, ErrTooNew)
		}
	}
	return nil
}

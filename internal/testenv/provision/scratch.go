package provision

import (
	"context"
	"crypto/rand"
	"net/url"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// Must returns the server or fails the test.
func (s *Shared) Must(t testing.TB) Server {
	t.Helper()
	server, err := s.Get(context.Background())
	if err != nil {
		t.Fatalf("no server for this test: %v", err)
	}
	return server
}

// Unique returns ten random lower-case letters and digits.
func Unique() string { return strings.ToLower(rand.Text()[:10]) }

// Database makes an empty database that is dropped at cleanup, and returns its URL.
func (s *Shared) Database(t testing.TB, options ...string) string {
	t.Helper()
	name, address := s.scratch(t, "CREATE DATABASE ? TEMPLATE template0 "+strings.Join(options, " "), "DROP DATABASE ? WITH (FORCE)")
	query := address.Query()
	query.Del("dbname")
	address.Path, address.RawQuery = "/"+name, encode(query)
	return address.String()
}

// Schema makes an empty schema that is dropped at cleanup, and returns a URL
// with it as the search_path.
func (s *Shared) Schema(t testing.TB) (databaseURL, schema string) {
	t.Helper()
	name, address := s.scratch(t, "CREATE SCHEMA ?", "DROP SCHEMA IF EXISTS ? CASCADE")
	query := address.Query()
	query.Set("search_path", name)
	address.RawQuery = encode(query)
	return address.String(), name
}

// encode avoids "+" for a space, which Postgres's URLs do not know.
func encode(query url.Values) string { return strings.ReplaceAll(query.Encode(), "+", "%20") }

// scratch runs create now and drop at cleanup, with a new name in place of "?".
func (s *Shared) scratch(t testing.TB, create, drop string) (name string, address *url.URL) {
	t.Helper()
	server := s.Must(t)
	address, err := url.Parse(server.Address)
	if err != nil {
		t.Fatalf("%s is not a URL", DatabaseVariable) // err would show the password
	}
	name = "eventkit_test_" + Unique()
	run := func(statement string) {
		statement = strings.Replace(statement, "?", name, 1)
		if err := execute(server.Address, statement); err != nil {
			t.Fatalf("%s: %v", statement, err)
		}
	}
	run(create)
	t.Cleanup(func() { run(drop) })
	return name, address
}

func execute(databaseURL, statement string) error {
	ctx, cancel := context.WithTimeout(context.Background(), 2*time.Minute)
	defer cancel()
	conn, err := pgx.Connect(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer func() { _ = conn.Close(ctx) }()
	_, err = conn.Exec(ctx, statement)
	return err
}

// Pool opens a pool of eight connections that is closed at cleanup.
func Pool(t testing.TB, databaseURL string, tune ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	config, err := pgxpool.ParseConfig(databaseURL)
	if err != nil {
		t.Fatal(err)
	}
	config.MaxConns = 8
	for _, change := range tune {
		change(config)
	}
	pool, err := pgxpool.NewWithConfig(context.Background(), config)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		closed := make(chan struct{})
		go func() {
			pool.Close()
			close(closed)
		}()
		select {
		case <-closed:
		case <-time.After(time.Minute):
			t.Errorf("the test never gave back %d connection(s) of its pool: is a transaction or a Rows still open?", pool.Stat().AcquiredConns())
		}
	})
	return pool
}

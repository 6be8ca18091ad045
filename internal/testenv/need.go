package testenv

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"testing"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// Lacks ends a test that this machine cannot run: it skips on a user's machine,
// and fails in CI.
func Lacks(t testing.TB, reason string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("CI must run this test, but %s", reason)
	}
	t.Skip(reason)
}

// Check fails the test if err is not nil, or calls Lacks if err says that a
// program is not installed. It suits the errors of package launch.
func Check(t testing.TB, err error) {
	t.Helper()
	if errors.Is(err, launch.ErrNotInstalled) {
		Lacks(t, err.Error())
	} else if err != nil {
		t.Fatal(err)
	}
}

// Need returns the path of a program, or calls Lacks.
func Need(t testing.TB, program string) string {
	t.Helper()
	path, err := launch.Find(program)
	Check(t, err)
	return path
}

// RealKafka returns the brokers, or calls Lacks if they are kfake.
func RealKafka(t testing.TB) []string {
	t.Helper()
	if kafka.Must(t).Fake {
		Lacks(t, "it needs real Kafka, and the broker is kfake")
	}
	return Kafka(t)
}

// NewestPostgres returns the directory of the newest Postgres's programs, for
// launch.PostgresConfig, or calls Lacks.
func NewestPostgres(t testing.TB) string {
	t.Helper()
	const variable = "EVENTKIT_TEST_NEWEST_POSTGRES_BIN"
	bin := os.Getenv(variable)
	if bin == "" {
		Lacks(t, variable+" is not set")
	}
	return bin
}

// PgBouncer puts a transaction pooler with size server connections in front of
// the database at url until cleanup, and returns the URL that goes through it.
func PgBouncer(t testing.TB, url string, size int) string {
	t.Helper()
	pooler, err := launch.StartPgBouncer(context.Background(), url, size)
	Check(t, err)
	t.Cleanup(pooler.Close)
	return pooler.URL
}

// Root returns the top directory of the repository.
func Root(t testing.TB) string {
	t.Helper()
	dir, err := os.Getwd()
	Check(t, err)
	for ; dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "Makefile")); err == nil {
			return dir
		}
	}
	t.Fatal("the test does not run inside the repository")
	return ""
}

// Vectors returns a file of public test vectors. They are kept beside the
// repository, so the test skips, also in CI, if their folder is absent.
func Vectors(t testing.TB, name string) []byte {
	t.Helper()
	dir := os.DirFS(filepath.Join(Root(t), "..", "shared", "vectors"))
	if _, err := fs.Stat(dir, "."); errors.Is(err, fs.ErrNotExist) {
		t.Skip("../shared/vectors is absent")
	}
	data, err := fs.ReadFile(dir, name)
	Check(t, err)
	return data
}

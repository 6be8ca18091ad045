//go:build unix

package launch_test

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

const parentVariable = "EVENTKIT_TEST_LAUNCH_PARENT"

func TestMain(m *testing.M) {
	if os.Getenv(parentVariable) != "" {
		if err := beParent(); err != nil {
			panic(err)
		}
	}
	testenv.Main(m)
}

// beParent starts Postgres and a stubborn program with a child, both of which
// hold our stdout open, and waits to be killed.
func beParent() error {
	postgres, err := launch.StartPostgres(context.Background(), launch.PostgresConfig{})
	if err != nil {
		return err
	}
	cmd := exec.Command("sh", "-c", `trap '' INT QUIT TERM HUP; sleep 600 & echo "$0 $1"; wait`, postgres.URL, filepath.Dir(postgres.Log()))
	cmd.Stdout = os.Stdout
	process, err := launch.Start(cmd, "")
	if err != nil {
		return err
	}
	return process.Wait()
}

func TestNothingOutlivesItsParent(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGINT} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			self, err := os.Executable()
			testenv.Check(t, err)
			read, write, err := os.Pipe()
			testenv.Check(t, err)
			defer read.Close()
			cmd := exec.Command(self)
			cmd.Env, cmd.Stdout, cmd.Stderr = append(os.Environ(), parentVariable+"=1"), write, os.Stderr
			parent, err := launch.Start(cmd, "")
			testenv.Check(t, errors.Join(err, write.Close()))
			defer parent.Kill()
			var url, dir string
			stdout := bufio.NewReader(read)
			_, err = fmt.Fscanln(stdout, &url, &dir)
			testenv.Check(t, err)
			_, err = launch.PostgresVersion(t.Context(), url)
			testenv.Check(t, err)

			_ = parent.Stop(signal, 2*time.Second) // a shell's background job ignores SIGINT

			testenv.Check(t, read.SetReadDeadline(time.Now().Add(testenv.Patience)))
			if _, err := io.ReadAll(stdout); err != nil {
				t.Errorf("the stubborn program or its child is still there: %v", err)
			}
			testenv.Eventually(t, "Postgres and its directory are gone", func() bool {
				_, connectErr := launch.PostgresVersion(t.Context(), url)
				_, statErr := os.Stat(dir)
				return errors.Is(connectErr, syscall.ECONNREFUSED) && errors.Is(statErr, fs.ErrNotExist)
			})
		})
	}
}

func TestPostgresRecoversFromACrash(t *testing.T) {
	t.Parallel()
	postgres, err := launch.StartPostgres(t.Context(), launch.PostgresConfig{Settings: map[string]string{"max_connections": "17"}})
	testenv.Check(t, err)
	defer postgres.Close()
	pool := testenv.Pool(t, postgres.URL)
	_, err = pool.Exec(t.Context(), "CREATE TABLE kept AS SELECT 'kept' AS word")
	testenv.Check(t, err)

	postgres.Crash()
	pool.Reset()
	testenv.Check(t, postgres.Restart(t.Context()))

	var got string
	testenv.Check(t, pool.QueryRow(t.Context(),
		"SELECT concat_ws(' ', word, current_setting('max_connections'), current_setting('fsync')) FROM kept").Scan(&got))
	log, err := os.ReadFile(postgres.Log())
	testenv.Check(t, err)
	if got != "kept 17 on" || !strings.Contains(string(log), "automatic recovery") {
		t.Errorf("got %q, want \"kept 17 on\" after a recovery; log:\n%s", got, log)
	}
}

func TestFailedStartQuotesTheServersLog(t *testing.T) {
	t.Parallel()
	_, err := launch.StartPostgres(t.Context(), launch.PostgresConfig{Settings: map[string]string{"no_such_setting": "1"}})
	if err == nil || !strings.Contains(err.Error(), "no_such_setting") {
		t.Fatalf("got %v, want the setting named", err)
	}
}

func TestPgBouncerChangesSessionBetweenTransactions(t *testing.T) {
	t.Parallel()
	url, schema := testenv.SchemaURL(t)
	pool := testenv.Pool(t, testenv.PgBouncer(t, url, 2))
	conn, err := pool.Acquire(t.Context())
	testenv.Check(t, err)
	defer conn.Release()
	// Overlapping work makes the pooler open both of its connections.
	tx, err := conn.Begin(t.Context())
	testenv.Check(t, err)
	testenv.Check(t, errors.Join(pool.Ping(t.Context()), tx.Commit(t.Context())))

	sessions := map[int]bool{}
	for range 4 {
		var session int
		var current string
		testenv.Check(t, conn.QueryRow(t.Context(), "SELECT pg_backend_pid(), current_schema()").Scan(&session, &current))
		if sessions[session] = true; current != schema {
			t.Errorf("schema is %s, want %s", current, schema)
		}
	}
	if len(sessions) != 2 {
		t.Errorf("one client connection saw %d sessions, want 2", len(sessions))
	}
}

func TestRunEndsWithItsContext(t *testing.T) {
	t.Parallel()
	ctx, cancel := context.WithCancel(t.Context())
	cancel()
	if err := launch.Run(ctx, exec.Command("sleep", "600")); !errors.Is(err, context.Canceled) {
		t.Fatalf("got %v, want the context's error", err)
	}
}

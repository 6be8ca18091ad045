// Package testenv sets up this module's own tests in a line each.
package testenv

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.uber.org/goleak"

	"github.com/kazmaps/eventkit/internal/testenv/provision"
)

// Patience is how long a test waits for a condition. It is meant for busy machines.
const Patience = 90 * time.Second

// parallel is how many tests of a package run at once. They mostly wait for a lease or a
// rebalance, so the bound is the shared servers' connections rather than the cores.
const parallel = 6

// The shared servers are those that "make test" names in the environment, or else local processes.
var (
	postgres = provision.From(provision.GivenPostgres, provision.LocalPostgres(nil))
	kafka    = provision.From(provision.GivenKafka, provision.LocalKafka, provision.FakeKafka)
)

// Main is a whole TestMain. It runs the tests with a fixed seed for property
// tests unless one is given, stops the servers, and fails if a goroutine is left.
func Main(m *testing.M, ignore ...goleak.Option) {
	// The command line is parsed later, and so wins.
	err := flag.Set("test.parallel", strconv.Itoa(parallel))
	if seed := flag.Lookup("rapid.seed"); seed != nil && seed.Value.String() == "0" {
		err = errors.Join(err, seed.Value.Set("1"), flag.Set("rapid.nofailfile", "true"))
	}
	if err != nil {
		panic(err)
	}
	code := m.Run()
	postgres.Close()
	kafka.Close()
	if code == 0 {
		if err := findLeaks(ignore); err != nil {
			fmt.Fprintln(os.Stderr, "FAIL: after all tests:", err)
			code = 1
		}
	}
	os.Exit(code)
}

func findLeaks(ignore []goleak.Option) (err error) {
	ignore = append(ignore,
		// Sarama's metrics start one ticker for the life of the program.
		goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
	// pgx takes up to 15 s to close a connection that has gone silent.
	for deadline := time.Now().Add(20 * time.Second); time.Now().Before(deadline); {
		if err = goleak.Find(ignore...); err == nil {
			break
		}
	}
	return err
}

// Schema returns a pool of eight connections to the shared database, and a new,
// empty schema that is the pool's search_path. Both go at cleanup.
func Schema(t testing.TB) (pool *pgxpool.Pool, schema string) {
	t.Helper()
	url, schema := SchemaURL(t)
	return Pool(t, url), schema
}

// SchemaURL is Schema for tests that open their own connections.
func SchemaURL(t testing.TB) (url, schema string) {
	t.Helper()
	return postgres.Schema(t)
}

// Database returns the URL of a new, empty database, which goes at cleanup.
func Database(t testing.TB) string {
	t.Helper()
	return postgres.Database(t)
}

// DatabaseIn is Database with an encoding, such as "LATIN1".
func DatabaseIn(t testing.TB, encoding string) string {
	t.Helper()
	return postgres.Database(t, "LOCALE 'C' ENCODING '"+encoding+"'")
}

// Kafka returns the shared brokers.
func Kafka(t testing.TB) []string {
	t.Helper()
	return strings.Split(kafka.Must(t).Address, ",")
}

// Pool opens a pool of eight connections, unless tune says otherwise, and closes
// it at cleanup.
func Pool(t testing.TB, url string, tune ...func(*pgxpool.Config)) *pgxpool.Pool {
	t.Helper()
	return provision.Pool(t, url, tune...)
}

var illegalInName = regexp.MustCompile(`[^A-Za-z0-9._-]`)

// Name returns a unique name that is legal as a topic or a group.
func Name(_ testing.TB, prefix string) string {
	return illegalInName.ReplaceAllString(prefix, "-") + "-" + provision.Unique()
}

// Eventually polls cond until it holds, and fails the test after Patience.
func Eventually(t testing.TB, what string, cond func() bool) {
	t.Helper()
	deadline := time.Now().Add(Patience)
	for pause := 2 * time.Millisecond; !cond(); pause = min(2*pause, 100*time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %s for: %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Go runs a blocking loop, such as Relay or Run, until stop is called or the test
// ends. The test fails if run returns an error or outstays its context.
func Go(t testing.TB, run func(context.Context) error) (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	done := make(chan struct{})
	go func() {
		defer close(done)
		if err := run(ctx); err != nil {
			t.Errorf("background loop: %v", err)
		}
	}()
	stop = sync.OnceFunc(func() {
		cancel()
		select {
		case <-done:
		case <-time.After(Patience):
			t.Errorf("background loop still runs %s after its context was cancelled", Patience)
		}
	})
	t.Cleanup(stop)
	return stop
}

// Logger returns a logger whose lines are shown if the test fails. It falls
// silent when the test ends.
func Logger(t testing.TB) *slog.Logger {
	w := &testWriter{t: t}
	t.Cleanup(func() {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.t = nil
	})
	return slog.New(slog.NewTextHandler(w, nil))
}

type testWriter struct {
	mu sync.Mutex
	t  testing.TB
}

func (w *testWriter) Write(line []byte) (int, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if w.t == nil {
		return len(line), nil
	}
	return w.t.Output().Write(line)
}

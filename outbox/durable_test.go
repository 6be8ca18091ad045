package outbox_test

import (
	"context"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestWithSynchronousCommitOffACrashLosesNothingThatTheOutboxStored(t *testing.T) {
	t.Parallel()
	ctx, server := t.Context(), privatePostgres(t, "")
	f := setupAt(t, server.URL+"&search_path=eventkit", "")
	f.exec("CREATE TABLE orders (name text)")
	f.schedule("cancelled", future, place("c", 0))
	// Nothing but a commit that waits then writes the log in time.
	check(t, server.Set(ctx, "wal_writer_delay", "10s"))
	check(t, server.Set(ctx, "synchronous_commit", "off"))
	for name, call := range map[string]func(context.Context, pgx.Tx) error{
		"one event": func(ctx context.Context, tx pgx.Tx) error { return f.Add(ctx, tx, place("a", 0)) },
		"several":   func(ctx context.Context, tx pgx.Tx) error { return f.Add(ctx, tx, place("b", 0), place("b", 1)) },
		"Schedule":  func(ctx context.Context, tx pgx.Tx) error { return f.Schedule(ctx, tx, "k", future, place("d", 0)) },
		"Unschedule": func(ctx context.Context, tx pgx.Tx) error {
			_, err := f.Unschedule(ctx, tx, "cancelled")
			return err
		},
	} {
		f.commit(func(ctx context.Context, tx pgx.Tx) error {
			_, err := tx.Exec(ctx, "INSERT INTO orders VALUES ($1)", name)
			check(t, err)
			return call(ctx, tx)
		})
		if setting := value[string](f, "SHOW synchronous_commit"); setting != "off" {
			t.Errorf("%s left the session's setting %s", name, setting)
		}
		server.Crash()
		check(t, server.Restart(ctx))
		f.pool.Reset()
		if !value[bool](f, "SELECT EXISTS (SELECT FROM orders WHERE name = $1)", name) {
			t.Errorf("%s: the transaction was lost", name)
		}
	}
}

func TestAFailoverEndsTheTermEvenIfUnloggedTablesSurviveIt(t *testing.T) {
	t.Parallel()
	ctx, old := t.Context(), privatePostgres(t, "")
	f := setupAt(t, old.URL+"&search_path=eventkit", "")
	const checkTerm = "SELECT outbox_check_term('shop', 'term')"
	f.exec("ALTER TABLE outbox_terms SET LOGGED; SELECT outbox_lease('shop', 'relay', 'term', 60000, false);" + checkTerm)
	standby, err := old.StartStandby(ctx, false)
	testenv.Check(t, err)
	t.Cleanup(standby.Close)
	check(t, standby.Promote(ctx))

	promoted := setupAt(t, standby.URL+"&search_path=eventkit", "")
	if value[int](promoted, "SELECT count(*) FROM outbox_terms") != 1 {
		t.Fatal("the term's row did not survive")
	}
	_, err = promoted.pool.Exec(ctx, checkTerm)
	wantError(t, err, "term has ended")
}

const cancelWaits = `SELECT count(pg_cancel_backend(pid)) FROM pg_stat_activity WHERE wait_event = 'SyncRep'`

// A commit whose wait for the standby is cancelled is visible, though a failover would undo it.
func TestNothingIsPublishedThatASynchronousStandbyLacks(t *testing.T) {
	t.Parallel()
	for name, cancelsAll := range map[string]bool{"only the producer's wait is cancelled": false, "the relay's waits are too": true} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, primary, logs, b := t.Context(), privatePostgres(t, ""), &logBook{}, &broker{}
			standby, err := primary.StartStandby(ctx, true)
			testenv.Check(t, err)
			t.Cleanup(standby.Close)
			url := primary.URL + "&search_path=eventkit"
			f := setupOn(t, url, testenv.Pool(t, url, func(c *pgxpool.Config) { c.MaxConns = 20 }), "", logs.attach)
			relay(t, f.Outbox, batching{b})
			f.add(place("a", 0))
			f.awaitDepth(0)

			tx := f.begin(place("a", 1))
			producer := tx.Conn().PgConn().PID()
			standby.Stop()
			committed := make(chan error, 1)
			go func() { committed <- tx.Commit(ctx) }()
			testenv.Eventually(t, "the row to be visible, and the relay to be stuck or to have sent it", func() bool {
				value[int](f, cancelWaits+" AND (pid = $1 OR $2)", producer, cancelsAll)
				text := logs.String()
				stuck := strings.Contains(text, "reading the outbox failed") || strings.Contains(text, "no longer active")
				return b.count() > 1 || stuck && f.depth() == 1
			})
			check(t, <-committed)
			if b.count() > 1 {
				t.Fatal("the event was published while only the primary had it")
			}

			check(t, standby.Restart(ctx))
			f.awaitDepth(0)
			wantOnceInOrder(t, b.all(), 2)
		})
	}
}

func TestAStandbyRelayGetsNoRowToTryThatASynchronousStandbyMayLack(t *testing.T) {
	t.Parallel()
	ctx, primary := t.Context(), privatePostgres(t, "")
	standby, err := primary.StartStandby(ctx, true)
	testenv.Check(t, err)
	t.Cleanup(standby.Close)
	url := primary.URL + "&search_path=eventkit"
	f := setupOn(t, url, testenv.Pool(t, url), "")
	f.add(place("a", 0))
	f.exec(`INSERT INTO outbox_relays (service, stalled) SELECT service, true FROM outbox ON CONFLICT (service) DO UPDATE SET stalled = true`)
	service := outboxdb.New(f.pool, schema.Name{}).Service(value[string](f, `SELECT service FROM outbox`))
	if p, err := service.Probe(ctx); p == nil {
		t.Fatalf("with the standby up there is no row to try; the error is %v", err)
	}

	standby.Stop()
	var p *outboxdb.Probe
	probed := make(chan error, 1)
	go func() {
		var err error
		p, err = service.Probe(ctx)
		probed <- err
	}()
	testenv.Eventually(t, "the probe to end", func() bool {
		value[int](f, cancelWaits)
		return len(probed) > 0
	})
	if err := <-probed; p != nil || err == nil {
		t.Errorf("with the standby down the row is given: %t; the error is %v", p != nil, err)
	}
}

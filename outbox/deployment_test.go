package outbox_test

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// exercise runs every statement of Add and the relay through pool.
func (f *fixture) exercise(pool *pgxpool.Pool) {
	t, b := f.t, &broker{}
	var calls atomic.Int64
	b.on(func(context.Context, sent) error {
		if calls.Add(1)%25 == 0 {
			return rejection("not now")
		}
		return nil
	})
	f.exec("INSERT INTO outbox_keys VALUES (now() - interval '1 day', $1, 'old')", service)
	f.exec("INSERT INTO outbox_aggregates VALUES (1, now() - interval '200 days', $1, 'old', '')", service)
	f.exec("SELECT setval('outbox_id_seq', 1000000)")
	box := f.replica(pool)
	check(t, box.Migrate(t.Context()))
	check(t, box.Every("tick", "@every 24h", nil, tick))
	relay(t, box, batching{b})
	relay(t, f.replica(pool), batching{b})

	var wg sync.WaitGroup
	for w := range 3 {
		wg.Go(func() {
			events := append(series(fmt.Sprint(w, "-"), 3, 10), place(fmt.Sprint(w), 0, event.WithIdempotencyKey("k")))
			for chunk := range slices.Chunk(events, w+1) {
				if err := pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error { return box.Add(t.Context(), tx, chunk...) }); err != nil {
					t.Error(err)
				}
			}
		})
	}
	wg.Wait()
	check(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		ctx, e := t.Context(), place("0", 1)
		err := errors.Join(box.Schedule(ctx, tx, "k", future, e), box.Schedule(ctx, tx, "k", past, e))
		_, unscheduleErr := box.Unschedule(ctx, tx, "other")
		return errors.Join(err, unscheduleErr)
	}))
	f.awaitScheduled(0)
	f.awaitDepth(0)
	wantInOrder(t, b.all(), 94)
	testenv.Eventually(t, "the recurring event's row", func() bool { return len(f.listed()) == 1 })
	before := b.count()
	f.exec("UPDATE outbox_recurring SET due_at = now()")
	b.await(t, before+1)
	testenv.Eventually(t, "pruning", func() bool {
		return value[bool](f, "SELECT (SELECT count(*) FROM outbox_keys) = 3 AND (SELECT count(*) FROM outbox_aggregates) = 13")
	})
}

func TestItWorksThroughPgBouncer(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.exercise(testenv.Pool(t, testenv.PgBouncer(t, f.url, 3)))
}

func TestItWorksWithTwoConnectionsAtRepeatableRead(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.exercise(testenv.Pool(t, f.url, func(c *pgxpool.Config) {
		c.MaxConns = 2
		c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "repeatable read"
	}))
}

// asDocumentedRole connects as a new role that has the grants which the manual gives to one of its own.
func (f *fixture) asDocumentedRole(documented string) (*pgxpool.Pool, string) {
	t := f.t
	manual, err := os.ReadFile(filepath.Join(testenv.Root(t), "docs", "publishing.md"))
	check(t, err)
	role := f.config.Schema + "_service"
	f.exec("CREATE ROLE " + role)
	t.Cleanup(func() {
		_, err := f.pool.Exec(context.Background(), "DROP OWNED BY "+role+"; DROP ROLE "+role)
		check(t, err)
	})
	names := strings.NewReplacer(documented, role, "eventkit.", f.config.Schema+".", "SCHEMA eventkit", "SCHEMA "+f.config.Schema)
	for _, grant := range regexp.MustCompile(`(?m)^GRANT [^;]+ TO `+documented+`;`).FindAllString(string(manual), -1) {
		f.exec(names.Replace(grant))
	}
	return testenv.Pool(t, f.url, testenv.Settings(map[string]string{"role": role})), role
}

func TestTheDocumentedGrantsSuffice(t *testing.T) {
	t.Parallel()
	f := setup(t)
	pool, _ := f.asDocumentedRole("review_service")
	f.exercise(pool)
}

func TestARestoreNeedsNoStepAndNoRestart(t *testing.T) {
	t.Parallel()
	ctx := t.Context()
	server, err := launch.StartPostgres(ctx, launch.PostgresConfig{Settings: map[string]string{"fsync": "off", "max_prepared_transactions": "2"}})
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	f, b := setupAt(t, server.URL+"&search_path=eventkit", ""), &broker{}
	run := func(program string, args ...string) error {
		return launch.Run(ctx, exec.Command(filepath.Join(server.Bin, program), append(args, "--dbname", server.URL)...))
	}
	if _, err := os.Stat(filepath.Join(server.Bin, "pg_dump")); err != nil {
		testenv.Lacks(t, "this Postgres has no pg_dump")
	}
	backup := filepath.Join(t.TempDir(), "backup")

	// The backup has a rejected row, and the lease of the relay that runs throughout.
	b.on(refusing("stuck", rejection("no")))
	f.add(place("a", 0), place("stuck", 0), place("stuck", 1))
	relay(t, f.Outbox, batching{b})
	f.awaitDepth(2)
	f.awaitFailed(isRejected)
	const otherTerm = "SELECT outbox_check_term('other', 'term')"
	f.exec("SELECT outbox_lease('other', 'relay', 'term', 60000, false);" + otherTerm)
	check(t, run("pg_dump", "--format=custom", "--file", backup))
	f.add(place("a", 1), place("a", 2), place("a", 3))
	f.awaitDepth(2)

	// It can lose a deadlock with the relay.
	testenv.Eventually(t, "the restore", func() bool { return run("pg_restore", "--clean", "--single-transaction", backup) == nil })
	_, err = f.pool.Exec(ctx, otherTerm)
	wantError(t, err, "term has ended")
	f.add(place("a", 4), place("a", 5), place("a", 6), place("a", 7))
	b.on(nil)
	f.awaitDepth(0)

	// A crash ends the term too, since it can take the sequence back.
	const term = "SELECT coalesce(max(term), '') FROM outbox_terms WHERE service = 'shop'"
	before := value[string](f, term)
	server.Crash()
	check(t, server.Restart(ctx))
	f.pool.Reset()
	f.add(place("a", 8))
	f.awaitDepth(0)
	if value[string](f, term) == before {
		t.Error("the term outlived the crash")
	}

	log := b.all()
	wantInOrder(t, log, 11)
	if log[0].position(t).Outbox != log[len(log)-1].position(t).Outbox {
		t.Error("the outbox's identity changed")
	}
}

func TestAPreparedTransactionIsWaitedFor(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	if value[string](f, "SHOW max_prepared_transactions") == "0" {
		testenv.Lacks(t, "max_prepared_transactions is 0")
	}
	name := "'" + f.config.Schema + "'"
	tx := f.begin(place("prepared", 0))
	f.add(place("a", 0))
	relay(t, f.Outbox, batching{b})
	f.awaitDepth(0)
	_, err := tx.Exec(t.Context(), "PREPARE TRANSACTION "+name)
	check(t, err)
	t.Cleanup(func() { _, _ = f.pool.Exec(context.Background(), "ROLLBACK PREPARED "+name) })

	n := f.keepBusy(b, "a", 1)
	f.exec("COMMIT PREPARED " + name)
	f.awaitDepth(0)
	wantOnceInOrder(t, b.all(), n+1)
}

func TestPositionsRiseWhenTheClockIsSetBack(t *testing.T) {
	t.Parallel()
	f := setup(t)
	f.add(place("a", 0))
	f.exec("UPDATE outbox SET position = position + 86400e6; UPDATE outbox_aggregates SET position = position + 86400e6")
	f.add(place("a", 1))
	f.add(place("a", 2), place("a", 3))
	wantOnceInOrder(t, f.drain(), 4)
}

func TestPruningSparesWhatIsRecentPendingOrLocked(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	b.on(refusing("pending", rejection("no")))
	f.add(place("recent", 0, event.WithIdempotencyKey("k")), place("locked", 0), place("renewed", 0))
	f.drain()
	f.add(place("pending", 0))
	f.exec(`UPDATE outbox_aggregates SET added_at = now() - CASE aggregate_id WHEN 'recent' THEN 119 ELSE 121 END * interval '1 day'`)
	f.add(place("renewed", 1))
	f.exec("INSERT INTO outbox_aggregates SELECT 1, now() - interval '121 days', $1, 'old' || i, '' FROM generate_series(1, 4500) i", service)
	f.exec("INSERT INTO outbox_aggregates VALUES (1, now() - interval '121 days', 'other', 'foreign', '')")
	f.exec("INSERT INTO outbox_keys SELECT now() - interval '1 second', $1, i FROM generate_series(1, 4500) i", service)
	f.begin(place("locked", 1))

	relay(t, f.Outbox, batching{b})
	testenv.Eventually(t, "pruning", func() bool { return value[int](f, "SELECT count(*) FROM outbox_aggregates") <= 5 })
	left := value[string](f, "SELECT string_agg(aggregate_id, ' ' ORDER BY aggregate_id) FROM outbox_aggregates")
	if keys := value[int](f, "SELECT count(*) FROM outbox_keys"); left != "foreign locked pending recent renewed" || keys != 1 {
		t.Errorf("left are %d keys and %s", keys, left)
	}
}

package outbox_test

import (
	"context"
	"database/sql"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/outbox"
)

func privatePostgres(t *testing.T, bin string) *launch.Postgres {
	server, err := launch.StartPostgres(t.Context(), launch.PostgresConfig{Bin: bin, Settings: map[string]string{"fsync": "off"}})
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	return server
}

func (f *fixture) awaitUnhealthy(parts ...string) {
	f.t.Helper()
	testenv.Eventually(f.t, fmt.Sprintf("Health to say %q", parts), func() bool {
		err := f.Health(f.t.Context())
		return err != nil && !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(err.Error(), part) })
	})
}

func TestTheRelayFollowsASwitchover(t *testing.T) {
	t.Parallel()
	ctx, logs, b := t.Context(), &logBook{}, &broker{}
	old := privatePostgres(t, "")
	standby, err := old.StartStandby(ctx, false)
	testenv.Check(t, err)
	t.Cleanup(standby.Close)
	f := setupAt(t, launch.PrimaryURL(old, standby)+"&search_path=eventkit", "", logs.attach)
	relay(t, f.Outbox, batching{b})
	f.add(place("a", 0))
	f.awaitDepth(0)

	check(t, old.Set(ctx, "default_transaction_read_only", "on"))
	check(t, old.AwaitStandbys(ctx))
	testenv.Eventually(t, "the term to end", func() bool { return strings.Contains(logs.String(), "no longer active") })
	wantError(t, f.Health(ctx), "read")
	if text := logs.String(); !strings.Contains(text, "read-only") || strings.Contains(text, "works again") {
		t.Errorf("with no primary, the log has:\n%s", text)
	}

	// The writer has a pool of its own, so only the relay can have moved the other.
	check(t, standby.Promote(ctx))
	promoted := setupAt(t, standby.URL+"&search_path=eventkit", "")
	promoted.add(place("a", 1))
	promoted.schedule("k", past, place("a", 2))
	promoted.awaitScheduled(0)
	promoted.awaitDepth(0)
	wantInOrder(t, b.all(), 3)
	check(t, awaitHealth(t, f.Outbox, true))
}

func TestNoSettingForHowValuesArePrintedMatters(t *testing.T) {
	t.Parallel()
	for _, mode := range []pgx.QueryExecMode{pgx.QueryExecModeCacheStatement, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			url, name := testenv.SchemaURL(t)
			odd := func(c *pgxpool.Config) {
				testenv.OddSettings(c)
				if c.ConnConfig.DefaultQueryExecMode = mode; mode == pgx.QueryExecModeSimpleProtocol {
					delete(c.ConnConfig.RuntimeParams, "standard_conforming_strings") // pgx itself insists on it
				}
			}
			f := setupOn(t, url, testenv.Pool(t, url, odd), name)
			const a = `a "b", {c}\ 'é'`
			due := time.Date(2131, 2, 3, 4, 5, 6, 0, time.UTC)
			f.add(place(a, 0))
			f.add(place(a, 1), pay(a, 2))
			f.addSQL(place(a, 3))
			f.addSQL(place(a, 4), pay(a, 5))
			f.schedule("later", due, place(a, 9))
			f.inSQL(func(tx *sql.Tx, _ message.Publisher) bool {
				check(t, errors.Join(f.ScheduleSQL(t.Context(), tx, "also", due, place(a, 9)), f.ScheduleSQL(t.Context(), tx, "due", past, place(a, 6))))
				return true
			})

			b := &broker{}
			b.on(refusing("", rejection("no \\ \xff")))
			relay(t, f.Outbox, batching{b})
			row := f.awaitFailed(func(r outboxdb.Row) bool { return r.Attempts > 1 })
			if row.Error != "no \\ \xff" || row.AggregateID != a || time.Since(row.AddedAt).Abs() > time.Hour {
				t.Errorf("got %+v", row)
			}
			b.on(nil)
			b.await(t, 7)
			wantOnceInOrder(t, b.all(), 7)
			left, err := f.ops.ListScheduled(t.Context(), outboxdb.ScheduledFilter{})
			if err != nil || len(left) != 2 || !left[0].DueAt.Equal(due) || !left[1].DueAt.Equal(due) {
				t.Errorf("got %+v, %v", left, err)
			}
		})
	}
}

func TestUnderSerializableTheRelayNeitherFailsNorFailsAWriter(t *testing.T) {
	t.Parallel()
	logs, b := &logBook{}, &broker{}
	url, name := testenv.SchemaURL(t)
	f := setupOn(t, url, testenv.Pool(t, url, testenv.Settings(map[string]string{"default_transaction_isolation": "serializable"})), name, logs.attach)
	relay(t, f.Outbox, batching{b})
	relay(t, f.replica(f.pool), batching{b})
	// With one writer, any conflict is with a relay.
	for n := range 200 {
		f.add(place(fmt.Sprint(n%4), n/4, event.WithIdempotencyKey(fmt.Sprint(n))))
	}
	b.await(t, 200)
	wantInOrder(t, b.all(), 200)
	if strings.Contains(logs.String(), "40001") {
		t.Errorf("the log has:\n%s", logs)
	}
}

func TestAnEncodingWorksOrIsRefusedAtTheStart(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ database, client, refusal string }{
		{"LATIN1", "LATIN1", ""}, {"SQL_ASCII", "UTF8", ""}, {"LATIN1", "UTF8", "encoding is LATIN1"}, {"UTF8", "LATIN1", "client_encoding is LATIN1"},
	} {
		t.Run(c.database+" from "+c.client, func(t *testing.T) {
			t.Parallel()
			url := testenv.DatabaseIn(t, c.database)
			pool := testenv.Pool(t, url, testenv.Settings(map[string]string{"client_encoding": c.client, "search_path": "eventkit"}))
			if c.refusal != "" {
				box, err := outbox.New(pool, outbox.Config{Service: service})
				check(t, err)
				wantError(t, box.Migrate(t.Context()), c.refusal)
				wantError(t, box.Relay(t.Context(), &broker{}), c.refusal)
				return
			}
			f := setupOn(t, url, pool, "")
			const a = "Алматы…🙂"
			f.add(place(a, 0))
			f.schedule(a, past, place(a, 1))
			b := &broker{}
			b.on(refusing("", rejection(a)))
			relay(t, f.Outbox, batching{b})
			if row := f.awaitFailed(isRejected); row.AggregateID != a || row.Error != a {
				t.Errorf("got %+v", row)
			}
			b.on(nil)
			b.await(t, 2)
			wantOnceInOrder(t, b.all(), 2)
		})
	}
}

func TestAMissingGrantIsNamedAtTheStart(t *testing.T) {
	t.Parallel()
	f := setup(t)
	pool, role := f.asDocumentedRole("review_service")
	f.exec("REVOKE ALL ON outbox_scheduled FROM " + role)
	wantError(t, f.replica(pool).Relay(t.Context(), &broker{}), "GRANT SELECT, INSERT, UPDATE, DELETE ON", "outbox_scheduled TO "+role)
}

func TestWhatTheRelayCannotRecordFailsHealthAndIsLogged(t *testing.T) {
	t.Parallel()
	for _, write := range []string{"DELETE ON outbox", "INSERT ON outbox_failures", "DELETE ON outbox_failures", "DELETE ON outbox_scheduled"} {
		t.Run(write, func(t *testing.T) {
			t.Parallel()
			logs, b := &logBook{}, &broker{}
			f := setup(t, logs.attach)
			f.exec(`CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE 'the disk is full'; END $$;
				CREATE TRIGGER refuse BEFORE ` + write + ` FOR EACH ROW EXECUTE FUNCTION refuse()`)
			var refused atomic.Bool
			b.on(func(_ context.Context, s sent) error {
				if s.Order == "b" && !refused.Swap(true) {
					return rejection("not yet")
				}
				return nil
			})
			f.add(place("a", 0), place("b", 0))
			f.schedule("k", past, place("a", 1))
			relay(t, f.Outbox, batching{b})
			f.awaitUnhealthy("the disk is full")
			if !strings.Contains(logs.String(), "the disk is full") {
				t.Errorf("the log has:\n%s", logs)
			}
			f.exec("CREATE OR REPLACE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN coalesce(NEW, OLD); END $$")
			f.awaitScheduled(0)
			f.awaitDepth(0)
			wantInOrder(t, b.all(), 3)
			check(t, awaitHealth(t, f.Outbox, true))
		})
	}
}

func TestTheRelayBacksOffWhilePostgresIsAway(t *testing.T) {
	t.Parallel()
	logs, b := &logBook{}, &broker{}
	f := setup(t, logs.attach)
	proxy, url := faultproxy.Postgres(t, f.url)
	var (
		mu    sync.Mutex
		tries []time.Time
	)
	box := f.replica(testenv.Pool(t, url, func(c *pgxpool.Config) {
		c.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
			mu.Lock()
			defer mu.Unlock()
			tries = append(tries, time.Now())
			return nil
		}
	}))
	relay(t, box, batching{b})
	check(t, awaitHealth(t, box, true))
	proxy.Refuse()
	// A steady retry, however slow the machine, would leave no such pauses in a row.
	testenv.Eventually(t, "two long pauses in a row", func() bool {
		mu.Lock()
		defer mu.Unlock()
		n := len(tries)
		return n > 2 && tries[n-1].Sub(tries[n-2]) > 1200*time.Millisecond && tries[n-2].Sub(tries[n-3]) > 1200*time.Millisecond
	})
	wantError(t, box.Health(t.Context()), "lease")
	proxy.Restore()
	f.add(place("a", 0))
	f.schedule("k", past, place("a", 1))
	b.await(t, 2)
	check(t, awaitHealth(t, box, true))
}

func TestAScheduledEventEntersTheOutboxOnceThroughCrashesOfPostgres(t *testing.T) {
	t.Parallel()
	const events = 60
	server, b := privatePostgres(t, ""), &broker{}
	f := setupAt(t, server.URL+"&search_path=eventkit", "")
	// Each move is slow, so that the crashes come in the middle of one.
	f.exec(`CREATE TABLE entered (event_id text); CREATE SEQUENCE begun;
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$
		BEGIN PERFORM nextval('begun'), pg_sleep(0.03); INSERT INTO entered VALUES (NEW.event_id); RETURN NULL; END $$;
		CREATE TRIGGER note AFTER INSERT ON outbox FOR EACH ROW EXECUTE FUNCTION note()`)
	for n := range events {
		f.schedule(fmt.Sprint(n), past, place(fmt.Sprint(n%3), n/3))
	}
	pool := testenv.Pool(t, f.url)
	relay(t, f.replica(pool), batching{b})
	relay(t, f.replica(pool), batching{b})
	count := func(sql string) (n int) {
		check(t, f.pool.QueryRow(t.Context(), sql).Scan(&n))
		return n
	}
	for range 2 {
		before := count(`SELECT last_value FROM begun`)
		testenv.Eventually(t, "a move has begun", func() bool {
			return count(`SELECT last_value FROM begun`) > before || count(`SELECT count(*) FROM outbox_scheduled`) == 0
		})
		server.Crash()
		check(t, server.Restart(t.Context()))
		f.pool.Reset()
	}
	f.awaitScheduled(0)
	f.awaitDepth(0)
	wantInOrder(t, b.all(), events)
	if entered := count(`SELECT count(*) FROM entered`); entered != events {
		t.Errorf("%d rows entered the outbox, want %d", entered, events)
	}
}

func TestMigrateAndTheRelayWorkUnderATransactionTimeout(t *testing.T) {
	t.Parallel()
	server := privatePostgres(t, testenv.NewestPostgres(t))
	url := server.URL + "&search_path=eventkit"
	admin := testenv.Pool(t, url)
	// The migration is made to outlast the timeout.
	_, err := admin.Exec(t.Context(), `
		CREATE FUNCTION public.dawdle() RETURNS event_trigger LANGUAGE plpgsql AS $$ BEGIN PERFORM pg_sleep(2.5); END $$;
		CREATE EVENT TRIGGER dawdle ON ddl_command_start WHEN TAG IN ('CREATE SCHEMA') EXECUTE FUNCTION public.dawdle()`)
	check(t, err)
	pool := testenv.Pool(t, url, testenv.Settings(map[string]string{"transaction_timeout": "2s"}))
	setupOn(t, url, pool, "").exercise(pool)
}

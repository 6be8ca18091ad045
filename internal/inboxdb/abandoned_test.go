package inboxdb_test

import (
	"context"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// strand begins a transaction, and leaves it in the middle of a request or of its reply. It returns the session's id.
func strand(t *testing.T, url, sql string, begin func(*pgx.Conn) error) uint32 {
	t.Helper()
	proxy, proxied := faultproxy.Postgres(t, url)
	conn, err := pgx.Connect(t.Context(), proxied+"&default_query_exec_mode=exec")
	testenv.Check(t, err)
	testenv.Check(t, begin(conn))
	pid, stalled := conn.PgConn().PID(), proxy.StallAt("stall here")
	testenv.Go(t, func(ctx context.Context) error {
		var b pgx.Batch
		b.Queue(`SELECT 1`)
		b.Queue(sql)
		_ = conn.SendBatch(ctx, &b).Close()
		proxy.Close()
		return nil
	})
	<-stalled
	return pid
}

func hasWaited(t *testing.T, pool *pgxpool.Pool, pid uint32, event string) (waited bool) {
	t.Helper()
	testenv.Check(t, pool.QueryRow(t.Context(), `SELECT EXISTS (SELECT FROM pg_stat_activity
		WHERE pid = $1 AND state = 'active' AND wait_event = $2 AND query_start < now() - interval '1 s')`, pid, event).Scan(&waited))
	return waited
}

func TestOnlyOurOwnTransactionsAreEndedAndOnlyOnceTheirClientsHaveGivenUp(t *testing.T) {
	t.Parallel()
	for event, sql := range map[string]string{
		"ClientRead":  `SELECT 'stall here'`,
		"ClientWrite": `SELECT repeat('stall ' || 'here', 100) FROM generate_series(1, 50000)`,
	} {
		t.Run(event, func(t *testing.T) {
			t.Parallel()
			ctx, url := t.Context(), testenv.Database(t)
			pool := testenv.Pool(t, url)
			name, err := schema.Parse("")
			testenv.Check(t, err)
			store := inboxdb.New(pool, name, "g")
			handlers := func(call time.Duration) func(*pgx.Conn) error {
				return func(conn *pgx.Conn) error {
					_, err := store.Begin(ctx, conn, inboxdb.TxLimits{Idle: time.Hour, Call: call})
					return err
				}
			}
			stay := map[string]uint32{
				"a handler's that has time left": strand(t, url, sql, handlers(time.Hour)),
				"a user's own": strand(t, url, sql, func(conn *pgx.Conn) error {
					_, err := conn.Exec(ctx, `BEGIN; SELECT pg_advisory_xact_lock(1, 1)`)
					return err
				}),
			}
			givenUp := strand(t, url, sql, handlers(time.Second))
			testenv.Eventually(t, "all three to wait", func() bool {
				waited := hasWaited(t, pool, givenUp, event)
				for _, pid := range stay {
					waited = waited && hasWaited(t, pool, pid, event)
				}
				return waited
			})

			if ended, err := store.EndAbandoned(ctx); ended != 1 || err != nil {
				t.Errorf("ended %d transactions, with the error %v; want 1", ended, err)
			}
			testenv.Eventually(t, "the session to end", func() bool { return !hasWaited(t, pool, givenUp, event) })
			for whose, pid := range stay {
				if !hasWaited(t, pool, pid, event) {
					t.Errorf("%s was ended", whose)
				}
			}
		})
	}
}

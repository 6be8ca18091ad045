package outbox_test

import (
	"context"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// ledger counts a pool's statements, and the rows that outbox_read returns.
type ledger struct {
	mu         sync.Mutex
	statements []string
	rowsRead   int64
}

type sqlKey struct{}

func (l *ledger) attach(c *pgxpool.Config) { c.ConnConfig.Tracer = l }

func (l *ledger) TraceQueryStart(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryStartData) context.Context {
	return context.WithValue(ctx, sqlKey{}, data.SQL)
}

func (l *ledger) TraceQueryEnd(ctx context.Context, _ *pgx.Conn, data pgx.TraceQueryEndData) {
	l.mu.Lock()
	defer l.mu.Unlock()
	sql, _ := ctx.Value(sqlKey{}).(string)
	l.statements = append(l.statements, sql)
	if strings.Contains(sql, "outbox_read") {
		l.rowsRead += data.CommandTag.RowsAffected()
	}
}

func (l *ledger) count(part string) (n int, rowsRead int64) {
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, sql := range l.statements {
		if strings.Contains(sql, part) {
			n++
		}
	}
	return n, l.rowsRead
}

// awaitRenewals returns once the relay has renewed its lease n more times, a second apart.
func (l *ledger) awaitRenewals(t *testing.T, n int) {
	t.Helper()
	before, _ := l.count("outbox_lease")
	testenv.Eventually(t, "renewals", func() bool {
		now, _ := l.count("outbox_lease")
		return now >= before+n
	})
}

func TestAddIsOneStatementAndUpdatesItsAggregateInPlace(t *testing.T) {
	t.Parallel()
	f, l := setup(t), &ledger{}
	f.add(place("a", 0), place("b", 0))
	tx, err := testenv.Pool(t, f.url, l.attach).Begin(t.Context())
	check(t, err)
	defer func() { check(t, tx.Rollback(t.Context())) }()
	check(t, f.Add(t.Context(), tx, place("a", 1)))
	check(t, f.Add(t.Context(), tx, pay("a", 2, event.WithIdempotencyKey("k")), place("b", 1, event.AlsoAs(placedV2{Order: "b"}))))
	if n, _ := l.count("outbox"); n != 2 {
		t.Errorf("two calls made %d statements", n)
	}
	var updates, inPlace int
	check(t, tx.QueryRow(t.Context(), "SELECT n_tup_upd, n_tup_hot_upd FROM pg_stat_xact_user_tables WHERE relid = 'outbox_aggregates'::regclass").
		Scan(&updates, &inPlace))
	if updates == 0 || inPlace != updates {
		t.Errorf("%d of %d updates were heap-only", inPlace, updates)
	}
}

func TestPlansMadeOnAnEmptyTableDoNotScanAFullOne(t *testing.T) {
	t.Parallel()
	f, ctx := setup(t), t.Context()
	f.exec("ANALYZE outbox, outbox_failures; SELECT outbox_lease('shop', 'test', 'term', 60000, false)")
	// A connection of its own, in one transaction, so that the counters are this test's.
	tx, err := testenv.Pool(t, f.url).Begin(ctx)
	check(t, err)
	defer func() { check(t, tx.Rollback(ctx)) }()
	const (
		work = `SELECT count(*) FROM outbox_read('shop', 'term', 5000, 9e18::bigint, '{5001}', '{x}', false, 10, 1000000);
			SELECT outbox_next_id(5000), outbox_next_due_ms('shop'), outbox_delete('shop', 'term', '{7, 9000}'),
				outbox_unblock('shop', 'term', '{b1}', '{1}'), (SELECT count(*) FROM outbox_due('shop', 'term', 10, 1000000))`
		touched = `SELECT sum(seq_tup_read + idx_tup_fetch) FROM pg_stat_xact_user_tables
			WHERE relid IN ('outbox'::regclass, 'outbox_failures'::regclass)`
	)
	_, err = tx.Exec(ctx, strings.Repeat(work+";", 10))
	check(t, err)
	f.add(place("a", 0))
	f.multiply(10_000)
	f.exec("INSERT INTO outbox_failures SELECT i, now(), now() - interval '1 hour', 1, true, 'shop', 'b' || i, '' FROM generate_series(1, 10000) i")

	var rows int
	_, err = tx.Exec(ctx, work)
	check(t, err)
	check(t, tx.QueryRow(ctx, touched).Scan(&rows))
	if rows < 20 || rows > 200 {
		t.Errorf("the relay's statements touched %d rows, want a few dozen", rows)
	}
}

func TestMemoryIsBoundedByRowsAndBytesWhileTheBrokerIsDown(t *testing.T) {
	t.Parallel()
	for name, c := range map[string]struct{ note, copies, most int }{
		"rows":  {note: 0, copies: 40_000, most: 20_000},
		"bytes": {note: 800 << 10, copies: 100, most: 26},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f, l, b := setup(t), &ledger{}, &broker{}
			b.on(refusing("", errDown))
			f.add(event.New(placed{Order: "a", Note: strings.Repeat("x", c.note)}))
			f.multiply(c.copies)
			relay(t, f.replica(testenv.Pool(t, f.url, l.attach)), batching{b})
			testenv.Eventually(t, "a first read", func() bool {
				_, read := l.count("")
				return read > 0
			})
			l.awaitRenewals(t, 1)
			if _, read := l.count(""); read > int64(c.most) {
				t.Errorf("the relay read %d rows, want at most %d", read, c.most)
			}
		})
	}
}

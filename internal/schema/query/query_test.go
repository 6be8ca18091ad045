package query_test

import (
	"errors"
	"reflect"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

// onePool has a single connection, so that each statement meets what the last one left.
func onePool(t *testing.T, tune ...func(*pgxpool.Config)) *pgxpool.Pool {
	url, _ := testenv.SchemaURL(t)
	return testenv.Pool(t, url, append(tune, func(c *pgxpool.Config) { c.MaxConns = 1 })...)
}

func one[T any](t *testing.T, pool *pgxpool.Pool, sql string) T {
	t.Helper()
	found, err := query.Rows(t.Context(), pool, pgx.RowTo[T], sql)
	testenv.Check(t, err)
	return found[0]
}

func TestValuesSurviveEverySettingForHowTheyArePrinted(t *testing.T) {
	t.Parallel()
	type values struct {
		Time          time.Time
		Times         []time.Time
		Span, Back    time.Duration
		Float         float64
		Bytes         []byte
		Sets          [][]byte
		Texts         []string
		Absent, Empty []byte
	}
	at := time.Date(2031, 2, 3, 4, 5, 6, 7000, time.UTC).Local()
	want := values{
		at, []time.Time{at}, 26*time.Hour + time.Microsecond, -90 * time.Minute, 1.0 / 3,
		[]byte("\x00\\\xff"), [][]byte{{0}, nil, {}}, []string{"NULL", "", `a"\,{`, "é"}, nil, []byte{},
	}
	got, err := query.Rows(t.Context(), onePool(t, testenv.OddSettings), pgx.RowToStructByPos[values],
		`SELECT $1::timestamptz, $2::timestamptz[], $3::interval, $4::interval, $5::float8, $6::bytea, $7::bytea[], $8::text[], $9::bytea, $10::bytea`,
		want.Time, want.Times, want.Span, want.Back, want.Float, want.Bytes, want.Sets, want.Texts, want.Absent, want.Empty)
	if err != nil || !reflect.DeepEqual(got, []values{want}) {
		t.Errorf("got %+v, %v\nwant %+v", got, err, want)
	}
}

func TestAStatementRunsAtReadCommittedUnlessItIsInATransaction(t *testing.T) {
	t.Parallel()
	const level = `SELECT current_setting('transaction_isolation')`
	pool := onePool(t, testenv.Settings(map[string]string{"default_transaction_isolation": "serializable"}))
	if got := one[string](t, pool, level); got != "read committed" {
		t.Errorf("alone, it ran at %s", got)
	}
	testenv.Check(t, pgx.BeginFunc(t.Context(), pool, func(tx pgx.Tx) error {
		got, err := query.RowsOn(t.Context(), tx.Conn(), pgx.RowTo[string], level)
		if err == nil && got[0] != "serializable" {
			t.Errorf("in a transaction, it ran at %s", got[0])
		}
		return err
	}))
}

func TestAFailureAtAnyStageIsReportedAndLeavesTheConnectionUsable(t *testing.T) {
	t.Parallel()
	pool, ctx := onePool(t), t.Context()
	_, err := query.Exec(ctx, pool, `CREATE TABLE t (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	testenv.Check(t, err)
	backend := one[int](t, pool, `SELECT pg_backend_pid()`)
	for sql, code := range map[string]string{
		`SELEC`: "42601",
		`SELECT 1 / (3 - i) FROM generate_series(1, 5) i`: "22012",
		`INSERT INTO t VALUES (1), (1) RETURNING n`:       "23505", // at the commit
	} {
		if got, err := query.Rows(ctx, pool, pgx.RowTo[int], sql); !query.HasCode(err, code) || got != nil {
			t.Errorf("%s: got %v, %v", sql, got, err)
		}
	}
	stop := errors.New("stop")
	if _, err := query.Rows(ctx, pool, func(pgx.CollectableRow) (int, error) { return 0, stop }, `SELECT generate_series(1, 5)`); !errors.Is(err, stop) {
		t.Errorf("got %v", err)
	}
	changed, err := query.Exec(ctx, pool, `INSERT INTO t VALUES (1), (2)`)
	if err != nil || changed != 2 || one[int](t, pool, `SELECT pg_backend_pid()`) != backend {
		t.Errorf("got %d, %v, or another connection", changed, err)
	}
}

func TestThePoolLeavesAConnectionThatHasTurnedReadOnly(t *testing.T) {
	t.Parallel()
	const write = `CREATE TABLE t ()`
	pool, ctx := onePool(t), t.Context()
	_, err := pool.Exec(ctx, `SET default_transaction_read_only = on`)
	testenv.Check(t, err)
	if _, err := query.Exec(ctx, pool, write); !query.HasCode(err, "25006") {
		t.Fatalf("got %v", err)
	}
	_, err = query.Exec(ctx, pool, write)
	testenv.Check(t, err)
}

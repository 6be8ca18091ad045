package schema

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/schema/query"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func exec(t *testing.T, pool *pgxpool.Pool, sql string) {
	t.Helper()
	_, err := pool.Exec(context.Background(), sql)
	must(t, err)
}

func TestParse(t *testing.T) {
	t.Parallel()
	for name, want := range map[string]string{"": `"eventkit".t`, "eventkit": `"eventkit".t`, "Мой сервис-1.a": `"Мой сервис-1.a".t`} {
		if n, err := Parse(name); err != nil || n.SQL("{{schema}}.t") != want {
			t.Errorf("%q: got %s, %v", name, n.SQL("{{schema}}.t"), err)
		}
	}
	for _, name := range []string{`a"b`, "a'b", "a$$", "a\n", "a\x00", "\xff", "a%s", "*/", "pg_temp", strings.Repeat("я", 32)} {
		if _, err := Parse(name); err == nil {
			t.Errorf("%q was accepted", name)
		}
	}
}

func TestMigrationsAreNumberedWithoutGaps(t *testing.T) {
	t.Parallel()
	for i, m := range embedded() {
		if m.version != i+1 || strings.Contains(m.sql, "$migration$") || strings.Contains(m.sql, "$eventkit$") {
			t.Errorf("migration %d (%s) is at place %d, or has one of the script's quotes", m.version, m.name, i+1)
		}
	}
}

func TestReplicasMigrateAtOnce(t *testing.T) {
	t.Parallel()
	url, empty := testenv.SchemaURL(t)
	pool := testenv.Pool(t, url, func(c *pgxpool.Config) {
		c.ConnConfig.RuntimeParams["default_transaction_isolation"] = "repeatable read"
	})
	absent, err := Parse(empty + " Ü--x.y")
	must(t, err)
	t.Cleanup(func() { exec(t, pool, absent.SQL("DROP SCHEMA IF EXISTS {{schema}} CASCADE")) })
	for _, n := range []Name{{empty}, absent} {
		if err := Check(t.Context(), pool, n); !errors.Is(err, ErrNotMigrated) {
			t.Fatalf("before migrating: %v", err)
		}
		var wg sync.WaitGroup
		for range 6 {
			wg.Go(func() {
				if err := Migrate(t.Context(), pool, n); err != nil {
					t.Error(err)
				}
			})
		}
		wg.Wait()
		must(t, Check(t.Context(), pool, n))
	}
}

func TestMigratingNeedsOnlyTheRightsForWhatIsMissing(t *testing.T) {
	t.Parallel()
	url, name := testenv.SchemaURL(t)
	admin, n := testenv.Pool(t, url), Name{name}
	as := func(role, grants string) *pgxpool.Pool {
		exec(t, admin, "CREATE ROLE "+role+";"+n.SQL(strings.ReplaceAll(grants, "ROLE", role)))
		t.Cleanup(func() { exec(t, admin, "DROP OWNED BY "+role+" CASCADE; DROP ROLE "+role) })
		return testenv.Pool(t, url, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["role"] = role })
	}
	must(t, Migrate(t.Context(), as(name+"_owner", "GRANT USAGE, CREATE ON SCHEMA {{schema}} TO ROLE"), n))
	must(t, Migrate(t.Context(), as(name+"_user", "GRANT USAGE ON SCHEMA {{schema}} TO ROLE; GRANT SELECT ON eventkit_migrations TO ROLE"), n))
}

func TestTheScriptUpgradesAndCanBeRepeated(t *testing.T) {
	t.Parallel()
	pool, name := testenv.Schema(t)
	n := Name{name}
	must(t, migrate(t.Context(), pool, n, embedded()[:1]))
	if err := Check(t.Context(), pool, n); !errors.Is(err, ErrNotMigrated) || !strings.Contains(err.Error(), "lacks migration 2") {
		t.Fatalf("half migrated: %v", err)
	}
	exec(t, pool, Script(n))
	exec(t, pool, Script(n))
	must(t, Check(t.Context(), pool, n))
}

func TestANewerSchemaIsRefusedOnlyIfItSaysSo(t *testing.T) {
	t.Parallel()
	pool, name := testenv.Schema(t)
	n := Name{name}
	future := append(slices.Clone(embedded()), migration{version: 900, name: "harmless", sql: "CREATE TABLE {{schema}}.extra ()"})
	must(t, migrate(t.Context(), pool, n, future))
	must(t, Migrate(t.Context(), pool, n))

	future = append(future, migration{version: 901, name: "breaking", sql: "DROP TABLE {{schema}}.extra", breaking: true})
	must(t, migrate(t.Context(), pool, n, future))
	must(t, check(t.Context(), pool, n, future))
	if err := Migrate(t.Context(), pool, n); !errors.Is(err, ErrTooNew) || !strings.Contains(err.Error(), "901") {
		t.Errorf("got %v", err)
	}
}

func TestAFailedMigrationLeavesNothing(t *testing.T) {
	t.Parallel()
	pool, name := testenv.Schema(t)
	broken := append(slices.Clone(embedded()), migration{version: 900, name: "broken", sql: "SELECT 1/0"})
	if err := migrate(t.Context(), pool, Name{name}, broken); err == nil || !strings.Contains(err.Error(), "division by zero") {
		t.Fatalf("got %v", err)
	}
	if err := Check(t.Context(), pool, Name{name}); !errors.Is(err, ErrNotMigrated) || !strings.Contains(err.Error(), "no eventkit tables") {
		t.Errorf("got %v", err)
	}
}

func TestReplicasMigrateAtOnceUnderShortTimeouts(t *testing.T) {
	t.Parallel()
	url, name := testenv.SchemaURL(t)
	pool := testenv.Pool(t, url, testenv.Settings(map[string]string{"lock_timeout": "1ms", "statement_timeout": "100ms"}))
	// It outlasts both, and the migration's own wait for a lock.
	slow := append(slices.Clone(embedded()), migration{version: 900, name: "slow", sql: "SELECT pg_sleep(0.7)"})
	var wg sync.WaitGroup
	for range 4 {
		wg.Go(func() {
			if err := migrate(t.Context(), pool, Name{name}, slow); err != nil {
				t.Error(err)
			}
		})
	}
	wg.Wait()
	must(t, check(t.Context(), testenv.Pool(t, url), Name{name}, slow))
}

func TestAMigrationThatWaitsForALockLetsOthersPass(t *testing.T) {
	t.Parallel()
	pool, name := testenv.Schema(t)
	ctx, n := t.Context(), Name{name}
	must(t, migrate(ctx, pool, n, embedded()[:4]))
	reader, err := pool.Begin(ctx)
	must(t, err)
	defer func() { _ = reader.Rollback(ctx) }()
	_, err = reader.Exec(ctx, "TABLE discarded_records")
	must(t, err)
	done := make(chan error, 1)
	go func() { done <- Migrate(ctx, pool, n) }()
	testenv.Eventually(t, "the migration waits", func() bool {
		tag, err := pool.Exec(ctx, "SELECT FROM pg_locks WHERE relation = 'discarded_records'::regclass AND NOT granted")
		must(t, err)
		return tag.RowsAffected() > 0
	})
	exec(t, pool, "SET LOCAL statement_timeout = '1min'; TABLE discarded_records")
	must(t, reader.Commit(ctx))
	must(t, <-done)
}

func TestAPublicationCanIdentifyTheRowsOfEveryTable(t *testing.T) {
	t.Parallel()
	pool := testenv.Pool(t, testenv.Database(t))
	exec(t, pool, "CREATE PUBLICATION cdc FOR ALL TABLES")
	must(t, Migrate(t.Context(), pool, Name{}))
	tables, err := query.Rows(t.Context(), pool, pgx.RowTo[string], "SELECT tablename::text FROM pg_publication_tables")
	if err != nil || !slices.Contains(tables, "discarded_records") {
		t.Fatalf("published are %v: %v", tables, err)
	}
	for _, table := range tables {
		exec(t, pool, "DELETE FROM eventkit."+table)
	}
}

func TestNoMigrationAfterTheFirstFormatRewritesOrIndexesABigTable(t *testing.T) {
	t.Parallel()
	pool, name := testenv.Schema(t)
	ctx, n := t.Context(), Name{name}
	files := func() []string {
		found, err := query.Rows(ctx, pool, pgx.RowTo[string], `
			WITH big AS (SELECT unnest('{inbox, outbox, outbox_aggregates, outbox_keys}'::regclass[]))
			SELECT relname || ' ' || relfilenode FROM pg_class
			WHERE oid IN (TABLE big) OR oid IN (SELECT indexrelid FROM pg_index WHERE indrelid IN (TABLE big)) ORDER BY 1`)
		must(t, err)
		return found
	}
	must(t, migrate(ctx, pool, n, embedded()[:4]))
	before := files()
	must(t, Migrate(ctx, pool, n))
	if after := files(); len(before) < 8 || !slices.Equal(before, after) {
		t.Errorf("the files were %v, and are %v", before, after)
	}
}

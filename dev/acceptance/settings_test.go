package acceptance

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// databaseWith returns a new database whose every session has these settings, eventctl's too.
func databaseWith(t *testing.T, settings map[string]string, tune ...func(*pgxpool.Config)) database {
	d := openDatabase(t, testenv.Database(t), "", tune...)
	name := query[string](t, d, `SELECT current_database()`)[0]
	for setting, value := range settings {
		d.exec(t, fmt.Sprintf(`ALTER DATABASE %s SET %s = '%s'`, name, setting, value))
	}
	d.pool.Reset()
	return d
}

func TestWithOddSettingsForHowValuesArePrinted(t *testing.T) {
	t.Parallel()
	type prepared struct{}
	type unprepared struct{}
	for mode, k := range map[pgx.QueryExecMode]kinds{pgx.QueryExecModeCacheStatement: kindsOf[prepared](), pgx.QueryExecModeExec: kindsOf[unprepared]()} {
		t.Run(mode.String(), func(t *testing.T) {
			t.Parallel()
			d := databaseWith(t, testenv.Odd, roomy, func(c *pgxpool.Config) { c.ConnConfig.DefaultQueryExecMode = mode })
			s := newSystem(t, k, setting{producer: d})
			s.relay(s.box)
			s.openEntrances().exercise("account")
			dead := s.breakDown("odd")
			contains(t, "dlq show", s.eventctl(0, "dlq", "show", dead, "--group", s.group), "the ledger refuses")
			s.recover("odd", dead)
			contains(t, "dlq audit", s.eventctl(0, "dlq", "audit", "--since", "1h"), dead)
		})
	}
}

func TestUnderAPublicationOfAllTables(t *testing.T) {
	t.Parallel()
	type own struct{}
	d := openDatabase(t, testenv.Database(t), "", roomy)
	d.exec(t, `CREATE PUBLICATION cdc FOR ALL TABLES`)
	s := newSystem(t, kindsOf[own](), setting{producer: d})
	s.relay(s.box)
	e := s.openEntrances()
	e.exercise("account")
	s.eventctl(0, "dlq", "discard", s.breakDown("discarded"), "--group", s.group, "--reason", "it is wrong")
	s.awaitStored()
	s.breakDown("unregistered")
	e.close()
	for _, group := range []string{s.group, s.group + "-job"} {
		s.eventctl(0, "group", "unregister", "--group", group, "--all", "--reason", "it is retired")
	}
	s.awaitStored()
}

func TestInALatin1Database(t *testing.T) {
	t.Parallel()
	type own struct{}
	d := openDatabase(t, testenv.DatabaseIn(t, "LATIN1"), "", roomy)
	s := newSystem(t, kindsOf[own](), setting{producer: d})
	stop, e := s.relay(s.box), s.openEntrances()
	e.exercise("Астана")
	s.incident("Алматы")
	stop()
	e.close()

	// With a client that Postgres converts for, all are refused at once.
	converted := openDatabase(t, d.url+"&client_encoding=UTF8", "")
	s.producer, s.consumer = converted, converted
	ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
	defer cancel()
	contains(t, "Relay's error", fmt.Sprint(s.newOutbox().Relay(ctx, s.broker)), "encoding is LATIN1")
	contains(t, "Run's error", fmt.Sprint(s.newConsumer(s.group).Run(ctx, s.broker)), "encoding is LATIN1")
	contains(t, "status", s.eventctl(1, "status"), "encoding is LATIN1")
}

func TestAHandlerThatOutlastsTransactionTimeoutBecomesADeadLetter(t *testing.T) {
	t.Parallel()
	type own struct{}
	postgres := privatePostgres(t, launch.PostgresConfig{Bin: testenv.NewestPostgres(t)})
	var slow atomic.Bool
	slow.Store(true)
	s := newSystem(t, kindsOf[own](), setting{producer: openDatabase(t, postgres.URL+"&transaction_timeout=2s", ""), also: func(ctx context.Context, tx pgx.Tx) (err error) {
		if slow.Load() {
			_, err = tx.Exec(ctx, `SELECT pg_sleep(10)`)
		}
		return err
	}})
	s.start()
	dead := s.add("account", 1, 2)
	s.awaitStored("dead", "waiting")
	contains(t, "dlq show", s.eventctl(0, "dlq", "show", dead, "--group", s.group), "transaction timeout")
	slow.Store(false)
	s.replay(dead)
	s.await("account", 2)
}

package acceptance

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

func privatePostgres(t *testing.T, config launch.PostgresConfig) *launch.Postgres {
	config.Settings = map[string]string{"fsync": "off"}
	postgres, err := launch.StartPostgres(t.Context(), config)
	testenv.Check(t, err)
	t.Cleanup(postgres.Close)
	return postgres
}

func TestBehindPgBouncerInTransactionMode(t *testing.T) {
	t.Parallel()
	type own struct{}
	url, schema := testenv.SchemaURL(t)
	s := newSystem(t, kindsOf[own](), setting{producer: openDatabase(t, testenv.PgBouncer(t, url, 3), schema)})
	s.start()
	s.relay(s.newOutbox())
	s.incident("pooled")
}

func TestOnAPoolOfTwoThatHandlersAlsoUse(t *testing.T) {
	t.Parallel()
	type own struct{}
	url, schema := testenv.SchemaURL(t)
	d := openDatabase(t, url, schema, func(c *pgxpool.Config) { c.MaxConns = 2 })
	s := newSystem(t, kindsOf[own](), setting{producer: d, also: func(ctx context.Context, _ pgx.Tx) error {
		_, err := d.pool.Exec(ctx, `SELECT 1`) // a second connection, while the handler holds one
		return err
	}})
	s.start()
	other := s.group + "-other"
	s.consume(s.newConsumer(other))
	s.incident("narrow")
	s.awaitIn(other, "narrow-broken", stepsEach)
	s.awaitIn(other, "narrow0", stepsEach)
}

func TestWithAStricterDefaultIsolation(t *testing.T) {
	t.Parallel()
	type repeatable struct{}
	type serializable struct{}
	for level, k := range map[string]kinds{"repeatable read": kindsOf[repeatable](), "serializable": kindsOf[serializable]()} {
		t.Run(level, func(t *testing.T) {
			t.Parallel()
			d := databaseWith(t, map[string]string{"default_transaction_isolation": level}, roomy)
			if got := query[string](t, d, `SHOW transaction_isolation`)[0]; got != level {
				t.Fatalf("the default isolation is %s", got)
			}
			logs := newLogs(t)
			s := newSystem(t, k, setting{producer: d, logger: logs.logger, also: func(ctx context.Context, tx pgx.Tx) error {
				var got string
				err := tx.QueryRow(ctx, `SHOW transaction_isolation`).Scan(&got)
				if err == nil && got != "read committed" {
					t.Errorf("a handler runs at %s", got)
				}
				return err
			}})
			s.relay(s.box)
			s.relay(s.newOutbox())
			s.openEntrances().exercise("account")
			s.consume(s.newConsumer(s.group))
			s.incident("strict")
			if strings.Contains(logs.String(), "40001") {
				t.Error("a statement of eventkit's met a serialisation failure")
			}
		})
	}
}

func TestOnTheNewestPostgres(t *testing.T) {
	t.Parallel()
	type own struct{}
	postgres := privatePostgres(t, launch.PostgresConfig{Bin: testenv.NewestPostgres(t)})
	t.Log("Postgres", postgres.Version)
	s := newSystem(t, kindsOf[own](), setting{producer: openDatabase(t, postgres.URL, "")})
	s.start()
	s.incident("newest")
}

func TestPartitionsAddedToALiveTopic(t *testing.T) {
	t.Parallel()
	type own struct{}
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t)})
	s.start()
	dead := s.breakDown("before")

	const partitions = 7
	s.admin(func(admin sarama.ClusterAdmin) error {
		if err := admin.CreatePartitions(s.odd, partitions, nil, false); err != nil {
			return err
		}
		return admin.CreatePartitions(s.even, partitions, nil, false)
	})
	// The accounts keep changing while their keys move, until the new partitions are in use.
	last := stepsEach
	testenv.Eventually(t, "the relay writes to new partitions of both topics", func() bool {
		for i := range healthyAccounts {
			s.add(fmt.Sprint("before", i), last+1, last+2)
		}
		last += 2
		s.await("before0", last)
		ends, err := s.broker.EndOffsets(t.Context(), []string{s.odd, s.even})
		s.check(err)
		return !slices.ContainsFunc([]string{s.odd, s.even}, func(topic string) bool {
			var added int64
			for p := int32(2); p < partitions; p++ {
				added += ends[topic][p]
			}
			return added == 0
		})
	})
	for i := range healthyAccounts {
		s.await(fmt.Sprint("before", i), last)
	}
	s.recover("before", dead)
	s.incident("after")
}

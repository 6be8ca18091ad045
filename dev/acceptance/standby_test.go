package acceptance

import (
	"context"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgconn/ctxwatch"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// pair is a consumer's primary and its standby.
type pair struct {
	primary, standby *launch.Postgres
}

func newPair(t *testing.T, synchronous bool) pair {
	primary := privatePostgres(t, launch.PostgresConfig{})
	standby, err := primary.StartStandby(t.Context(), synchronous)
	testenv.Check(t, err)
	t.Cleanup(standby.Close)
	return pair{primary, standby}
}

// roomy gives a pool a connection for each loop of all the entrances.
func roomy(c *pgxpool.Config) { c.MaxConns = 40 }

// open returns a database whose URL names both servers.
func (p pair) open(t *testing.T, tune ...func(*pgxpool.Config)) database {
	return openDatabase(t, launch.PrimaryURL(p.primary, p.standby), "", append(tune, roomy)...)
}

// failOver promotes the stopped standby with what it has. The system's own queries get a new
// pool, so that only eventkit can have mended the one that its consumers use.
func (p pair) failOver(s *system) {
	p.primary.Crash()
	s.check(p.standby.Restart(s.t.Context()))
	s.check(p.standby.Promote(s.t.Context()))
	s.consumer = openDatabase(s.t, p.standby.URL, "")
}

func TestNothingIsAcknowledgedThatASynchronousStandbyLacks(t *testing.T) {
	t.Parallel()
	type closing struct{}
	type cancelling struct{}
	for name, c := range map[string]struct {
		kinds kinds
		tune  func(*pgxpool.Config)
	}{
		"the end of a context closes the connection": {kindsOf[closing](), func(*pgxpool.Config) {}},
		// The cancelled COMMIT then reports success.
		"it cancels the statement": {kindsOf[cancelling](), func(c *pgxpool.Config) {
			c.ConnConfig.BuildContextWatcherHandler = func(conn *pgconn.PgConn) ctxwatch.Handler {
				return &pgconn.CancelRequestContextWatcherHandler{Conn: conn, DeadlineDelay: time.Minute}
			}
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			servers := newPair(t, true)
			s := newSystem(t, c.kinds, setting{producer: sharedDatabase(t), consumer: servers.open(t, c.tune), handlerTimeout: 8 * time.Second})
			s.relay(s.box)
			e := s.openEntrances()
			// Both topics have been read before, since a partition's first record waits for a write of its own.
			s.fail("held", 2, always)
			e.finish(e.publish("held", 1))
			dead := s.add("held", 2, 2)
			e.finish(e.publish("account", 1))
			e.finish(e.publish("account", 2))
			s.awaitStored("dead")

			// Each commit now stands on the primary alone, once it is cancelled. The try after
			// that finds a claim, or an event that is stored already.
			servers.standby.Stop()
			third := e.publish("account", 3)
			s.add("held", 3, 3)
			e.wantRefused(third)
			testenv.Eventually(t, "the webhook's event and the Router's claim stand on the primary", func() bool {
				return len(query[string](t, s.consumer, `SELECT group_name FROM eventkit.events WHERE event_id = $1 AND group_name LIKE '%-hook'
					UNION SELECT group_name FROM eventkit.inbox WHERE event_id = $1 AND group_name LIKE '%-router'`, third.id)) == 2
			})
			e.wantRefused(third)
			for _, c := range e.consumers {
				s.awaitUnhealthy(c, "")
			}

			servers.failOver(s)
			e.finish(third)
			s.awaitStored("dead", "waiting")
			s.replay(dead)
			s.await("held", 3)
			e.awaitHealthy()
		})
	}
}

func TestACommitThatAnAdministratorCancelsIsNotAcknowledged(t *testing.T) {
	t.Parallel()
	type own struct{}
	servers := newPair(t, true)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), consumer: servers.open(t)})
	s.start()
	s.add("account", 1, 2)
	s.await("account", 2)
	servers.standby.Stop()
	s.add("account", 3, 3)
	// As a watchdog of long statements would, again and again.
	began := time.Now()
	testenv.Eventually(t, "the commit and several more tries are cancelled", func() bool {
		query[bool](t, s.consumer, `SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '0.5 s'`)
		return len(s.applied(s.group, "account")) == 3 && time.Since(began) > 6*time.Second
	})
	servers.failOver(s)
	s.await("account", 3)
}

func TestAFailoverToAStandbyThatLacksTheLastCommitsMendsItself(t *testing.T) {
	t.Parallel()
	type own struct{}
	servers := newPair(t, false)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), consumer: servers.open(t), defaultRetry: true})
	s.start()
	s.add("account", 1, 2)
	s.await("account", 2)
	s.check(servers.primary.AwaitStandbys(t.Context()))
	servers.standby.Stop()
	s.add("account", 3, 5)
	s.add("newcomer", 1, 2)
	s.await("account", 5)
	s.await("newcomer", 2)
	s.awaitQuiet()

	servers.failOver(s)
	s.add("account", 6, 7)
	s.await("account", 7)
	s.await("newcomer", 2)
	s.allClear()
}

func TestConsumersCallNoHandlerWhileReadOnlyAndFollowASwitchover(t *testing.T) {
	t.Parallel()
	type oneHost struct{}
	type bothHosts struct{}
	for name, k := range map[string]kinds{"one host": kindsOf[oneHost](), "both hosts": kindsOf[bothHosts]()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			ctx, servers, logs := t.Context(), newPair(t, false), newLogs(t)
			d := servers.open(t)
			if name == "one host" {
				d = openDatabase(t, servers.primary.URL, "", roomy)
			}
			s := newSystem(t, k, setting{producer: sharedDatabase(t), consumer: d, logger: logs.logger})
			s.relay(s.box)
			e := s.openEntrances()
			e.finish(e.publish("account", 1))

			s.check(servers.primary.Set(ctx, "default_transaction_read_only", "on"))
			calls, logged := e.calls.Load(), len(logs.String())
			second, began := e.publish("account", 2), time.Now()
			testenv.Eventually(t, "many tries have been made", func() bool {
				e.wantRefused(second)
				for _, c := range e.consumers {
					if c.Health(ctx) == nil {
						t.Fatal("Health is nil with no server that takes writes")
					}
				}
				return time.Since(began) > 4*time.Second
			})
			if made := e.calls.Load() - calls; made > 0 {
				t.Errorf("%d calls were made that could not commit", made)
			}
			// The cause may be logged before Set returns, and until then some connections still write.
			if text := logs.String(); !strings.Contains(text, "read-only") || strings.Contains(text[logged:], "works again") {
				t.Error("the log does not give the cause, or reports a recovery")
			}

			if name == "one host" {
				s.check(servers.primary.Set(ctx, "default_transaction_read_only", "off"))
			} else {
				s.check(servers.primary.AwaitStandbys(ctx))
				s.check(servers.standby.Promote(ctx))
				s.consumer = openDatabase(t, servers.standby.URL, "")
			}
			e.finish(second)
			e.awaitHealthy()
		})
	}
}

func TestAnIdleConsumerBacksOffWhilePostgresIsStopped(t *testing.T) {
	t.Parallel()
	type own struct{}
	var (
		mu    sync.Mutex
		tries []time.Time
	)
	postgres := privatePostgres(t, launch.PostgresConfig{})
	d := openDatabase(t, postgres.URL, "", func(c *pgxpool.Config) {
		c.BeforeConnect = func(context.Context, *pgx.ConnConfig) error {
			mu.Lock()
			defer mu.Unlock()
			tries = append(tries, time.Now())
			return nil
		}
	})
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), consumer: d})
	s.start()
	s.add("account", 1, 2)
	s.await("account", 2)
	s.awaitQuiet()
	postgres.Stop()
	// The heartbeat and the leasing loop each slow to a try in 1.5 to 3 s, and the look at the log comes every 5 s.
	const window, most = 6 * time.Second, 10
	stopped := time.Now()
	testenv.Eventually(t, "few tries in a while", func() bool {
		mu.Lock()
		defer mu.Unlock()
		tries = slices.DeleteFunc(tries, func(at time.Time) bool { return time.Since(at) > window })
		return time.Since(stopped) > window && len(tries) <= most
	})
	s.check(postgres.Restart(t.Context()))
	s.consumer = openDatabase(t, postgres.URL, "")
	s.add("account", 3, 3)
	s.await("account", 3)
}

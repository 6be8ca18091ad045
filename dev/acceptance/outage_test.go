package acceptance

import (
	"context"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

// proxiedConsumer returns a consumer with no handlers, which reaches Postgres by a way of its own.
func (s *system) proxiedConsumer(group string) (*inbox.Consumer, *faultproxy.Proxy) {
	direct := s.consumer
	defer func() { s.consumer = direct }()
	proxy, url := faultproxy.Postgres(s.t, direct.url)
	s.consumer = openDatabase(s.t, url, direct.schema)
	s.t.Cleanup(proxy.Close) // before the pool's, which would wait for silent connections
	return s.bareConsumer(group), proxy
}

// forbidBlame fails the test if an event is ever charged with a crash or an attempt.
func (s *system) forbidBlame() {
	s.consumer.exec(s.t, `CREATE TABLE blamed (what text);
		CREATE FUNCTION blame() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN INSERT INTO blamed VALUES (NEW::text); RETURN NULL; END $$;
		CREATE TRIGGER blame AFTER INSERT OR UPDATE ON failures FOR EACH ROW WHEN (NEW.crashes + NEW.attempts > 0) EXECUTE FUNCTION blame()`)
	s.t.Cleanup(func() {
		var blamed []string
		s.check(s.consumer.pool.QueryRow(context.Background(), `SELECT array_agg(what) FROM blamed`).Scan(&blamed))
		if len(blamed) > 0 {
			s.t.Errorf("events were blamed: %q", blamed)
		}
	})
}

// awaitMembers waits until so many members share the group's partitions.
func (s *system) awaitMembers(n int) {
	s.t.Helper()
	s.admin(func(admin sarama.ClusterAdmin) error {
		testenv.Eventually(s.t, fmt.Sprintf("the group has %d members, each with partitions", n), func() bool {
			groups, err := admin.DescribeConsumerGroups([]string{s.group})
			if err != nil || groups[0].State != "Stable" || len(groups[0].Members) != n {
				return false
			}
			for _, member := range groups[0].Members {
				if assignment, err := member.GetMemberAssignment(); err != nil || assignment == nil || len(assignment.Topics) == 0 {
					return false
				}
			}
			return true
		})
		return nil
	})
}

// hold keeps the calls for the account "held" waiting until it is released.
type hold struct {
	calls    atomic.Int64
	released chan struct{}
}

func newHold() *hold { return &hold{released: make(chan struct{})} }

func (h *hold) wait(ctx context.Context, p step) error {
	if p.Account != "held" {
		return nil
	}
	h.calls.Add(1)
	select {
	case <-h.released:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

func (h *hold) before(next handler) handler {
	return func(ctx context.Context, tx pgx.Tx, e envelope.Envelope, p step) error {
		if err := h.wait(ctx, p); err != nil {
			return err
		}
		return next(ctx, tx, e, p)
	}
}

// asJob registers a handler as a job that completes with its writes.
func (s *system) asJob(c *inbox.Consumer, h *hold, effect handler) {
	s.handleJob(c, func(ctx context.Context, e envelope.Envelope, p step) error {
		if err := h.wait(ctx, p); err != nil {
			return err
		}
		return inbox.Complete(ctx, func(tx pgx.Tx) error { return effect(ctx, tx, e, p) })
	})
}

// addEverywhere commits two steps of so many accounts that every partition gets some.
func (s *system) addEverywhere(round string) (await func()) {
	const accounts = 20
	for i := range accounts {
		s.check(s.commit(s.t.Context(), s.event(fmt.Sprint(round, i), 1), s.event(fmt.Sprint(round, i), 2)))
	}
	return func() {
		s.t.Helper()
		for i := range accounts {
			s.await(fmt.Sprint(round, i), 2)
		}
	}
}

func TestAReplicaThatLosesPostgresIsTakenOverWithin20Seconds(t *testing.T) {
	t.Parallel()
	type refused struct{}
	type silent struct{}
	for name, c := range map[string]struct {
		kinds kinds
		cut   func(*faultproxy.Proxy)
	}{
		"its connections are refused": {kindsOf[refused](), (*faultproxy.Proxy).Refuse},
		"they go silent":              {kindsOf[silent](), (*faultproxy.Proxy).Silence},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSystem(t, c.kinds, onRealKafka(t))
			s.relay(s.box)
			unlucky, proxy := s.proxiedConsumer(s.group)
			h := newHold()
			s.handle(unlucky, h.before(s.effect(s.group)))
			s.consume(unlucky)
			s.add("held", 1, 2)
			testenv.Eventually(t, "the first replica has a lease", func() bool { return h.calls.Load() > 0 })
			stopOther := s.consume(s.newConsumer(s.group))
			s.awaitMembers(2)

			awaitOthers := s.addEverywhere("before")
			awaitOthers()
			c.cut(proxy)
			began := time.Now()
			awaitOthers = s.addEverywhere("meanwhile")
			awaitOthers()
			s.await("held", 2)
			took := time.Since(began)
			t.Log("the takeover took", took)
			if took > 20*time.Second {
				t.Error("that is too long")
			}

			// It comes back by itself, and the call that it was in has no second effect.
			proxy.Restore()
			proxy.Cut()
			close(h.released)
			stopOther()
			s.addEverywhere("after")()
			s.wantApplied("held", 1, 2)
		})
	}
}

func TestAnOutageOfPostgresIsNoCrashAndReplicasDoNotTakeTurns(t *testing.T) {
	t.Parallel()
	type own struct{}
	set, logs := onRealKafka(t), newLogs(t)
	set.logger = logs.logger
	s := newSystem(t, kindsOf[own](), set)
	s.forbidBlame()
	s.relay(s.box)
	jobs, h := s.group+"-job", newHold()
	startReplica := func() []*faultproxy.Proxy {
		plain, plainProxy := s.proxiedConsumer(s.group)
		s.handle(plain, h.before(s.effect(s.group)))
		s.consume(plain)
		job, jobProxy := s.proxiedConsumer(jobs)
		s.asJob(job, h, s.effect(jobs))
		s.consume(job)
		return []*faultproxy.Proxy{plainProxy, jobProxy}
	}
	owner := startReplica()
	s.add("held", 1, 2)
	testenv.Eventually(t, "the first replica runs a handler and a job", func() bool { return h.calls.Load() == 2 })
	other := startReplica()
	s.awaitMembers(2)

	for _, proxy := range append(owner, other...) {
		proxy.Refuse()
	}
	awaitOthers := s.addEverywhere("meanwhile")
	time.Sleep(inboxdb.JobLeaseTime + time.Second)
	close(h.released)

	// The other replica is back first, and finds leases whose owner has long been silent.
	for _, proxy := range other {
		proxy.Restore()
	}
	testenv.Eventually(t, "the other replica has made several heartbeats", func() bool {
		return len(query[string](t, s.consumer, `SELECT replica_id FROM replicas
			WHERE seen_at > now() - interval '10 s' AND seen_at > steady_since + interval '1.5 s'`)) == 2
	})
	for _, proxy := range owner {
		proxy.Restore()
	}
	awaitOthers()
	s.await("held", 2)
	s.awaitIn(jobs, "held", 2)
	s.awaitMembers(2)
	if left := strings.Count(logs.String(), "leaving the group"); left != 4 {
		t.Errorf("the four consumers left their groups %d times, want once each", left)
	}
}

// announceCommits has Postgres send a notice as it commits each kind of transaction. A connection
// that is cut there never learns that the commit went through.
const announceCommits = `
CREATE FUNCTION announce() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE NOTICE 'committing %', TG_NAME; RETURN NULL; END $$;
CREATE CONSTRAINT TRIGGER intake AFTER INSERT ON events INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce();
CREATE CONSTRAINT TRIGGER lease AFTER UPDATE ON queues INITIALLY DEFERRED FOR EACH ROW
	WHEN (OLD.lease IS NULL AND NEW.lease IS NOT NULL) EXECUTE FUNCTION announce();
CREATE CONSTRAINT TRIGGER finish AFTER INSERT ON inbox INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION announce();
CREATE CONSTRAINT TRIGGER release AFTER UPDATE ON queues INITIALLY DEFERRED FOR EACH ROW
	WHEN (OLD.lease IS NOT NULL AND NEW.lease IS NULL) EXECUTE FUNCTION announce()`

func TestALostReplyToACommitRepeatsNothingAndStrandsNothing(t *testing.T) {
	t.Parallel()
	type plain struct{}
	type job struct{}
	for name, k := range map[string]kinds{"a handler": kindsOf[plain](), "a job": kindsOf[job]()} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newSystem(t, k, onRealKafka(t))
			s.forbidBlame()
			s.consumer.exec(t, announceCommits)
			s.relay(s.box)
			c, proxy := s.proxiedConsumer(s.group)
			if name == "a job" {
				s.asJob(c, newHold(), s.effect(s.group))
			} else {
				s.handle(c, s.effect(s.group))
			}
			s.consume(c)

			for _, commit := range []string{"intake", "lease", "finish", "release"} {
				cut := proxy.CutAtReply("committing " + commit)
				s.add(commit, 1, 3)
				select {
				case <-cut:
				case <-time.After(testenv.Patience):
					t.Fatalf("the reply to no %s was lost", commit)
				}
				s.wantApplied(commit, 1, 2, 3)
			}
			s.allClear()
		})
	}
}

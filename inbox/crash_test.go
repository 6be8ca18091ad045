package inbox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/kafka"
)

// replicaVariable makes the test binary a replica, as the replicaPlan in it says.
const replicaVariable = "EVENTKIT_TEST_REPLICA"

type replicaPlan struct {
	URL, Schema, Prefix string
	Brokers             []string
	Kind                kind
}

// runReplica handles "kill" by ending the process, and "long" by storing a step and then
// trying to finish once it is cancelled. Any other event takes a moment.
func runReplica(encoded string) {
	must := func(err error) {
		if err != nil {
			panic(err)
		}
	}
	ctx := context.Background()
	var plan replicaPlan
	must(json.Unmarshal([]byte(encoded), &plan))
	pool, err := pgxpool.New(ctx, plan.URL)
	must(err)
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: plan.Brokers, SessionTimeout: 6 * time.Second})
	must(err)
	c, err := inbox.New(pool, inbox.Config{Service: "lights", Schema: plan.Schema, Retry: oneAttempt})
	must(err)
	handle[opened](c, plan.Kind, func(ctx context.Context, label string) error {
		switch label {
		case "kill":
			time.Sleep(100 * time.Millisecond)
			os.Exit(137)
		case "long":
			_, err := inbox.Step(ctx, "upload", func(context.Context) (string, error) { return "of the first run", nil })
			must(err)
			<-ctx.Done()
			ctx = context.WithoutCancel(ctx)
			_, err = inbox.Step(ctx, "late", func(context.Context) (string, error) { return "", nil })
			fmt.Printf("late step: %v; late end: %v\n", err, completeWith(ctx, "late"))
		}
		time.Sleep(300 * time.Millisecond)
		return nil
	})
	panic(c.Run(ctx, &scoped{kafka: broker, prefix: plan.Prefix}))
}

func (r *rig) startReplica(k kind) testenv.Program {
	r.t.Helper()
	plan, err := json.Marshal(replicaPlan{r.url, r.schema, r.broker.prefix, testenv.Kafka(r.t), k})
	testenv.Check(r.t, err)
	self, err := os.Executable()
	testenv.Check(r.t, err)
	return testenv.Start(r.t, []string{replicaVariable + "=" + string(plan)}, self)
}

// steady is as if the live replicas had been running for long enough to end others' leases.
func (r *rig) steady() {
	r.t.Helper()
	r.exec(`UPDATE replicas SET steady_since = now() - interval '1 minute' WHERE seen_at > now() - interval '5 s' AND steady_since > now() - interval '30 s'`)
}

// crash leaves the queues that match a condition as a replica does that was killed a minute ago.
func (r *rig) crash(condition string) {
	r.t.Helper()
	r.exec(`WITH killed AS (
			INSERT INTO replicas (replica_id, group_name, host, handlers, seen_at) VALUES (gen_random_uuid(), 'lights', '', '{}', now() - interval '1 minute')
			RETURNING replica_id)
		UPDATE queues SET state = 'running', replica_id = (TABLE killed), lease = queue_id, leased_through = first_place, job_timeout = '10 min'
		WHERE ` + condition)
}

// store has the group store all that its topics hold, and run nothing.
func (r *rig) store(c *inbox.Consumer, topicNames ...string) {
	r.t.Helper()
	r.exec(`INSERT INTO holds (group_name, kind, handler, reason) VALUES ('lights', 'pause', '', '')`)
	stop := r.run(c)
	r.consumed(topicNames...)
	stop()
	r.exec(`DELETE FROM holds`)
}

// restartUntilOneIsDead runs a replica, and another each time that it has crashed.
func (r *rig) restartUntilOneIsDead(k kind) {
	r.t.Helper()
	oneIsDead := func() bool { return r.query(`SELECT aggregate_id FROM stored_events WHERE state = 'dead'`) != "" }
	for restarts := 0; !oneIsDead(); restarts++ {
		if restarts > 6 {
			r.t.Fatal("six restarts have made no dead letter")
		}
		r.exec(`UPDATE replicas SET seen_at = seen_at - interval '1 minute'`)
		replica := r.startReplica(k)
		testenv.Eventually(r.t, "a crash or a dead letter", func() bool {
			r.steady()
			select {
			case <-replica.Done():
				return true
			default:
				return oneIsDead()
			}
		})
	}
}

func TestAnEventThatKillsItsProcessDiesAndItsNeighboursAreHandled(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		r.add(opening("a1"), opening("b1"), opening("kill"), opening("c1"), opening("a2"), opening("d1"))
		r.restartUntilOneIsDead(k)
		r.await(effectsSQL, "a1 a2 b1 c1 d1")
		r.await(`SELECT aggregate_id || ' ' || state FROM stored_events`, "k dead")
		r.expectError("k", "kills its process")
	})
}

func TestAnEventThatKillsItsProcessSparesANeighbourThatHasMetCrashesBefore(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		r.add(opening("a1"), opening("kill"))
		c := r.consumer(patient)
		handle[opened](c, k, nil)
		r.store(c, openedTopic)
		r.exec(`INSERT INTO failures (event_id, group_name, crashes) SELECT event_id, group_name, 2 FROM events WHERE aggregate_id = 'a'`)
		r.restartUntilOneIsDead(k)
		r.expect(`SELECT aggregate_id FROM stored_events WHERE state = 'dead'`, "k")
		r.await(effectsSQL, "a1")
	})
}

func TestAnEventSurvivesFourCrashesButNotFive(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		r.add(opening("a1"), opening("b1"))
		c := r.consumer(patient)
		handle[opened](c, k, nil)
		r.store(c, openedTopic)
		r.exec(`INSERT INTO failures (event_id, group_name, crashes) SELECT event_id, group_name, CASE aggregate_id WHEN 'a' THEN 3 ELSE 4 END FROM events`)
		r.crash("true")
		r.run(c)
		r.steady()
		r.await(`SELECT aggregate_id || ' ' || state FROM stored_events`, "b dead")
		r.expect(effectsSQL, "a1")
	})
}

func TestLongJobsThatMeetUnrelatedCrashesStillRunTogether(t *testing.T) {
	t.Parallel()
	// From the third crash on, each has a few seconds to itself.
	for crashes, jobs := range map[int]int{2: 25, 3: 3} {
		t.Run(fmt.Sprint(crashes, " crashes"), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic)
			r.add(spread(jobs, "a", opening)...)
			var p provider
			wait, open := gate(t)
			c := r.consumer(patient)
			handle[opened](c, asJob, p.serve(wait))
			r.store(c, openedTopic)
			r.exec(`INSERT INTO failures (event_id, group_name, crashes) SELECT event_id, group_name, $1::int - 1 FROM events`, crashes)
			r.crash("true")
			r.run(c)
			r.steady()
			p.awaitRunning(t, jobs)
			r.expect(`SELECT DISTINCT crashes::text FROM failures`, fmt.Sprint(crashes))
			if crashes >= 3 {
				r.expect(`SELECT count(DISTINCT started_at)::text FROM running_jobs`, fmt.Sprint(jobs))
			}
			open()
			r.awaitEffects("a", jobs)
		})
	}
}

func TestSuspectsOfTwoGroupsInOneProcessBeginApart(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.add(opening("a1"))
	var p provider
	wait, open := gate(t)
	r.exec(`INSERT INTO holds (group_name, kind, handler, reason) VALUES ('lights', 'pause', '', ''), ('bells', 'pause', '', '')`)
	for _, group := range []string{"lights", "bells"} {
		config := patient
		config.Group = group
		c := r.consumer(config)
		handle[opened](c, asJob, p.serve(wait))
		r.run(c)
	}
	r.await(`SELECT count(*)::text FROM events`, "2")
	r.exec(`INSERT INTO failures (event_id, group_name, crashes) SELECT event_id, group_name, 3 FROM events;
		UPDATE queues SET suspect = true, changed_at = now(); DELETE FROM holds`)

	p.awaitRunning(t, 2)
	r.expect(`SELECT (max(started_at) - min(started_at) > '4 s')::text FROM running_jobs`, "true")
	open()
	r.await(`SELECT count(*)::text FROM events`, "0")
}

func TestALeaseThatItsReplicaDoesNotKnowOfIsGivenBackWithNoCrash(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	proxy, url := faultproxy.Postgres(t, r.url)
	c := r.consumerOn(testenv.Pool(t, url), patient)
	handle[opened](c, asJob, nil)
	r.run(c)
	resume := r.pause("")
	r.add(opening("a1"))
	r.consumed(openedTopic)
	// As when the reply to a lease is lost with its connection.
	r.exec(`UPDATE queues SET state = 'running', replica_id = (SELECT replica_id FROM replicas), lease = -1, leased_through = first_place`)
	proxy.Cut()
	r.await(`SELECT state FROM queues`, "ready")
	r.expect(`SELECT event_id FROM failures`, "")
	resume()
	r.await(effectsSQL, "a1")
}

func TestJobsThatFillThePoolKeepTheirLeases(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	pool := r.poolOf(4)
	var (
		p       provider
		started sync.WaitGroup
	)
	started.Add(4)
	c := r.consumerOn(pool, patient)
	handle[opened](c, asJob, p.serve(func(ctx context.Context, _ string) error {
		started.Done()
		started.Wait()
		_, err := pool.Exec(ctx, `SELECT pg_sleep(19)`)
		return err
	}))
	r.run(c)
	r.add(spread(4, "a", opening)...)
	testenv.Eventually(t, "a full pool", func() bool { return p.begun() == 4 && pool.Stat().AcquiredConns() == 4 })
	r.await(`SELECT (seen_at > '`+r.query(`SELECT now()::text`)+`')::text FROM replicas`, "true")
	r.awaitEffects("a", 4)
	p.expectCalls(t, 4)
}

func TestAJobIsTakenOverFromAReplicaThatIsKilledOrFrozen(t *testing.T) {
	t.Parallel()
	for _, signal := range []syscall.Signal{syscall.SIGKILL, syscall.SIGSTOP} {
		t.Run(signal.String(), func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic)
			r.add(opening("long"))
			first := r.startReplica(asJob)
			first.Await(t, "the step", func() bool { return r.query(`SELECT event_id FROM steps`) != "" })
			// Its lease is being renewed, and never reaches far.
			until := r.query(`SELECT until::text FROM running_jobs`)
			r.await(`SELECT (until > '`+until+`')::text FROM running_jobs`, "true")
			first.Signal(signal)
			r.expect(`SELECT (until < now() + interval '25 s')::text FROM running_jobs`, "true")

			var p provider
			wait, open := gate(t)
			c := r.consumer(patient)
			inbox.HandleJob(c, func(ctx context.Context, _ event.Event[opened]) error {
				upload, err := inbox.Step(ctx, "upload", func(context.Context) (string, error) { return "of the second run", nil })
				if err != nil {
					return err
				}
				if err := p.serve(wait)(ctx, upload); err != nil {
					return err
				}
				return completeWith(ctx, upload)
			})
			r.run(c)
			p.awaitRunning(t, 1)
			if signal == syscall.SIGSTOP {
				first.Signal(syscall.SIGCONT)
				first.Await(t, "the thawed replica to give up", func() bool { return strings.Contains(first.Output(), "late end") })
				if output := first.Output(); !strings.Contains(output, "late step") || strings.Contains(output, "<nil>") {
					t.Errorf("the thawed replica says:\n%s", output)
				}
				r.expect(`SELECT convert_from(name, 'UTF8') FROM steps`, "upload")
			}
			open()
			r.await(effectsSQL, "of the first run")
			p.expectCalls(t, 1)
		})
	}
}

func TestAJobThatIsTakenOverKeepsItsPlaceBeforeTheBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	wait, open := gate(t)
	c := r.consumer(patient)
	handle[opened](c, asJob, wait, inbox.Concurrency(1))
	r.add(opening("orphan/1"))
	r.store(c, openedTopic)
	r.crash("true")
	r.flood(openedTopic, spread(600, "a", opening))
	r.run(c)
	r.consumed(openedTopic)
	r.steady()
	r.await(`SELECT crashes::text FROM failures`, "1")
	open()
	r.awaitEffects("orphan", 1)
	r.expect(`SELECT (n < 100)::text FROM effects WHERE label = 'orphan/1'`, "true")
}

package inbox_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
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

func TestAnEventThatKillsItsProcessDiesAndItsNeighboursAreHandled(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		r.add(opening("a1"), opening("b1"), opening("kill"), opening("c1"), opening("a2"), opening("d1"))
		for restarts := 0; r.query(`SELECT aggregate_id FROM parked WHERE state = 'dead'`) == ""; restarts++ {
			if restarts > 6 {
				t.Fatal("six restarts have made no dead letter")
			}
			// As if the leases had run out.
			r.exec(`WITH ended AS (UPDATE starts SET until = now() WHERE until > now()) UPDATE parked SET due_at = now() WHERE due_at > now()`)
			replica := r.startReplica(k)
			testenv.Eventually(t, "a crash or a dead letter", func() bool {
				select {
				case <-replica.Done():
					return true
				default:
					return r.query(`SELECT aggregate_id FROM parked WHERE state = 'dead'`) != ""
				}
			})
		}
		r.await(effectsSQL, "a1 a2 b1 c1 d1")
		r.await(`SELECT aggregate_id || ' ' || state FROM parked`, "k dead")
		r.expectError("k", "kills its process")
	})
}

func TestAnEventSurvivesFourCrashesButNotFive(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		unlucky, lethal := opening("a1"), opening("b1")
		for id, crashes := range map[string]int{unlucky.ID: 4, lethal.ID: 5} {
			if k != asJob {
				crashes-- // the first leaves no start
			}
			r.exec(`INSERT INTO starts (event_id, group_name, token, replica_id, started_at)
				SELECT $1, 'lights', n::text, n::text, now() - interval '1 minute' FROM generate_series(1, $2::int) n`, id, crashes)
		}
		r.exec(`INSERT INTO runs (replica_id, group_name, host, seen_at) VALUES ('1', 'lights', '', now() - interval '1 minute')`)
		r.add(unlucky, lethal)
		c := r.consumer(patient)
		handle[opened](c, k, func(context.Context, string) error { return nil })
		r.run(c)
		r.await(`SELECT aggregate_id || ' ' || state FROM parked`, "b dead")
		r.await(effectsSQL, "a1")
	})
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
			r.expect(`SELECT (due_at < now() + interval '25 s')::text FROM parked`, "true")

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
				first.Await(t, "the thawed replica to give up", func() bool { return strings.Contains(first.Output(), "records nothing") })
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

func TestAJobThatIsTakenOverGoesBeforeTheBacklog(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	wait, open := gate(t)
	c := r.consumer(patient)
	handle[opened](c, asJob, func(ctx context.Context, label string) error {
		time.Sleep(50 * time.Millisecond)
		return wait(ctx, label)
	}, inbox.Concurrency(1))
	r.run(c)
	r.add(append(spread(600, "a", opening), opening("orphan/1"))...)
	r.consumed(openedTopic)
	// As a replica that was killed leaves it.
	r.exec(`WITH leased AS (
			UPDATE parked SET state = 'retrying', tried = true, awaited_topic = NULL, due_at = now() WHERE aggregate_id = 'orphan' RETURNING *)
		INSERT INTO starts (event_id, group_name, token, replica_id, until) SELECT event_id, group_name, 'token', 'killed', due_at FROM leased`)
	open()
	r.awaitEffects("orphan", 1)
	r.expect(`SELECT (n < 100)::text FROM effects WHERE label = 'orphan/1'`, "true")
}

package inbox_test

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

// With one attempt, any that is spent in error makes a dead letter.
var oneAttempt = dlq.Retry{Attempts: 1, Initial: time.Millisecond}

func TestADatabaseOutageSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]func(*faultproxy.Proxy){"refused": (*faultproxy.Proxy).Refuse, "silent": (*faultproxy.Proxy).Silence} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic)
			proxy, url := faultproxy.Postgres(t, r.url)
			c := r.consumerOn(testenv.Pool(t, url), inbox.Config{Retry: oneAttempt, HandlerTimeout: 3 * time.Second})
			var (
				once   sync.Once
				failed atomic.Bool
			)
			inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, _ string) error {
				once.Do(func() { fault(proxy) })
				_, err := tx.Exec(ctx, "SELECT 1")
				if err != nil {
					failed.Store(true)
					return fmt.Errorf("an error that hides its cause: %s", err.Error())
				}
				return nil
			}))
			r.run(c)
			r.add(opening("a1"), opening("a2"), opening("b1"))
			testenv.Eventually(t, "a handler to meet the outage", failed.Load)
			ctx, cancel := context.WithTimeout(t.Context(), 100*time.Millisecond)
			defer cancel()
			if c.Health(ctx) == nil {
				t.Error("the consumer is healthy without its database")
			}
			proxy.Restore()
			proxy.Cut()
			r.await(effectsSQL, "a1 a2 b1")
			r.expect(storedSQL, "")
		})
	}
}

func TestAnOutageThatBeginsLateInACallSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	proxy, url := faultproxy.Postgres(t, r.url)
	c := r.consumerOn(testenv.Pool(t, url), inbox.Config{Retry: oneAttempt, HandlerTimeout: 5 * time.Second})
	var once sync.Once
	timedOut := make(chan struct{})
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, _ string) (err error) {
		once.Do(func() {
			deadline, _ := ctx.Deadline()
			time.Sleep(time.Until(deadline) - 500*time.Millisecond)
			proxy.Silence()
			_, err = tx.Exec(ctx, "SELECT 1")
			close(timedOut)
		})
		return err
	}))
	r.run(c)
	r.add(opening("a1"))
	<-timedOut

	// Only now does a heartbeat go unanswered for long.
	time.Sleep(3 * time.Second)
	proxy.Restore()
	proxy.Cut()
	r.await(`SELECT label FROM effects UNION ALL SELECT 'dead' FROM dead_letters`, "a1")
}

func TestAConnectionThatIsLostInTheMiddleOfIntakeHoldsNothingUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	proxy, url := faultproxy.Postgres(t, r.url)
	c := r.consumerOn(testenv.Pool(t, url), inbox.Config{Retry: oneAttempt})
	handle[opened](c, inTransaction, nil)
	r.run(c)

	// This is in the write of the queue, which comes after the event's. Postgres never learns that the client has gone.
	stalled := proxy.StallAt(`{"box":1}`)
	r.send(r.forge(opening("a1"), "Position", "box:1"))
	<-stalled
	r.add(opening("b1"))
	r.await(effectsSQL, "a1 b1")
}

func TestAConnectionThatIsLostWhileEventsAreCopiedInHoldsNothingUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	proxy, url := faultproxy.Postgres(t, r.url)
	c := r.consumerOn(testenv.Pool(t, url), inbox.Config{Retry: oneAttempt})
	handle[opened](c, inTransaction, nil)
	r.run(c)

	// So large an event is copied in even by itself.
	stalled := proxy.StallAt("PGCOPY")
	large := r.forge(opening("a1"))
	large.Value = fmt.Appendf(nil, `{"name":"a1","padding":"%s"}`, strings.Repeat("x", 150_000))
	r.send(large)
	<-stalled
	r.add(opening("b1"))
	r.await(effectsSQL, "a1 b1")
}

func TestAConnectionThatIsLostInTheMiddleOfAHandlersBatchFreesItsLocks(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.exec(`CREATE TABLE doors AS SELECT 0 AS openings`)
	proxy, url := faultproxy.Postgres(t, r.url)
	c := r.consumerOn(testenv.Pool(t, url), inbox.Config{Retry: dlq.Retry{Attempts: 100, Initial: time.Millisecond, Max: time.Millisecond}, HandlerTimeout: 3 * time.Second})
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, _ string) error {
		var b pgx.Batch
		b.Queue(`UPDATE doors SET openings = openings + 1`)
		b.Queue(`SELECT $1::text`, "stall here")
		return tx.SendBatch(ctx, &b).Close()
	}))
	r.run(c)

	stalled := proxy.StallAt("stall here")
	r.add(opening("a1"))
	<-stalled
	r.await(effectsSQL, "a1")
	r.expect(`SELECT openings::text FROM doors`, "1")
}

func TestACommitWhoseReplyIsLostTakesEffectOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	proxy, url := faultproxy.Postgres(t, r.url)
	c := r.consumerOn(testenv.Pool(t, url), inbox.Config{Retry: oneAttempt})
	cuts := make(chan (<-chan struct{}), 1)
	var once sync.Once
	inbox.Handle(c, recording[opened](func(context.Context, pgx.Tx, string) error {
		once.Do(func() { cuts <- proxy.CutAfterCommit() })
		return nil
	}))
	r.run(c)
	r.add(opening("a1"), opening("a2"))
	<-<-cuts
	r.await(effectsSQL, "a1 a2")
	r.worked(openedTopic)
	r.expect(effectsSQL, "a1 a2")
	r.expect(storedSQL, "")
}

func TestAnEventIsNotFinishedOnceItsLeaseOrItsTurnHasGone(t *testing.T) {
	t.Parallel()
	const (
		// As after a failover to a standby that has the lease, and lacks the commit after it.
		predecessorIsBack = `INSERT INTO events OVERRIDING SYSTEM VALUE SELECT * FROM first_event;
			UPDATE queues SET first_place = 1; DELETE FROM inbox; DELETE FROM effects WHERE label = 'a1';`
		claim = `INSERT INTO inbox (event_id, group_name, outcome) SELECT event_id, group_name, '%s' FROM events`
	)
	for name, want := range map[string]struct {
		fault, effects string
		calls          [2]int // at its first try, and after a failure
	}{
		"another replica has ended the lease":     {`SELECT inbox_release(replica_id, ARRAY[lease]) FROM queues`, "a1 a2", [2]int{2, 2}},
		"its predecessor is back":                 {predecessorIsBack, "a1 a2", [2]int{2, 2}},
		"its predecessor is back, and it is gone": {predecessorIsBack + `DELETE FROM events WHERE place = 2`, "a1", [2]int{1, 1}},
		"it has got a claim":                      {fmt.Sprintf(claim, "handled"), "a1", [2]int{1, 1}},
		"it has been taken for absent":            {fmt.Sprintf(claim, "absent"), "a1 a2", [2]int{2, 1}},
	} {
		// An event that has failed before is finished by another function.
		for failures, calls := range want.calls {
			t.Run(fmt.Sprintf("%s, after %d failures", name, failures), func(t *testing.T) {
				t.Parallel()
				r := newRig(t, openedTopic)
				var p provider
				wait, open := gate(t)
				c := r.consumer(patient)
				handle[opened](c, inTransaction, func(ctx context.Context, label string) error {
					if label == "a2" {
						return p.serve(wait)(ctx, label)
					}
					return nil
				}, inbox.Concurrency(1))
				r.add(opening("a1"), opening("a2"))
				r.store(c, openedTopic)
				r.exec(`CREATE TABLE first_event AS SELECT * FROM events WHERE place = 1`)
				r.exec(`INSERT INTO failures (event_id, group_name) SELECT event_id, group_name FROM events WHERE place = 2 LIMIT $1`, failures)
				r.run(c)
				p.awaitRunning(t, 1)
				r.exec(want.fault)
				open()
				r.await(storedSQL, "")
				r.expect(effectsSQL, want.effects)
				p.expectCalls(t, calls)
			})
		}
	}
}

package inbox_test

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/consume/park"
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
			r.expect(parkedSQL, "")
		})
	}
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
	r.consumed(openedTopic)
	<-<-cuts
	r.expect(effectsSQL, "a1 a2")
	r.expect(parkedSQL, "")
}

func TestALockedAggregateStopsNoOtherAndSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	frozen, err := r.pool.Begin(t.Context())
	testenv.Check(t, err)
	defer func() { _ = frozen.Rollback(t.Context()) }()
	_, err = frozen.Exec(t.Context(), `SELECT pg_advisory_xact_lock(inbox_lock_key($1))`, park.LockID("lights", "a"))
	testenv.Check(t, err)
	c := r.consumer(inbox.Config{Retry: oneAttempt, Concurrency: 1})
	inbox.Handle(c, recording[opened](nil))
	r.run(c)
	r.add(opening("a1"), opening("a2"))
	r.add(opening("b1"))
	r.await(effectsSQL, "b1")
	testenv.Check(t, frozen.Rollback(t.Context()))
	r.await(effectsSQL, "a1 a2 b1")
}

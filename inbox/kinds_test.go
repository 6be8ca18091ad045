package inbox_test

import (
	"context"
	"fmt"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// kind is one of the two executors.
type kind string

const (
	inTransaction kind = "transaction"
	asJob         kind = "job"
)

func forEachKind(t *testing.T, test func(*testing.T, kind)) {
	t.Helper()
	t.Parallel()
	for _, k := range []kind{inTransaction, asJob} {
		t.Run(string(k), func(t *testing.T) {
			t.Parallel()
			test(t, k)
		})
	}
}

// work is what a handler does outside the database.
type work func(ctx context.Context, label string) error

// handle registers a handler that does its work, if it has any, and has its label as effect.
func handle[T labelled](c *inbox.Consumer, k kind, do work, opts ...inbox.Option) {
	if do == nil {
		do = func(context.Context, string) error { return nil }
	}
	if k == inTransaction {
		inbox.Handle(c, recording[T](func(ctx context.Context, _ pgx.Tx, label string) error { return do(ctx, label) }), opts...)
		return
	}
	inbox.HandleJob(c, func(ctx context.Context, e event.Event[T]) error {
		if err := do(ctx, e.Payload.label()); err != nil {
			return err
		}
		return completeWith(ctx, e.Payload.label())
	}, opts...)
}

func completeWith(ctx context.Context, label string) error {
	return inbox.Complete(ctx, func(tx pgx.Tx) error { return effect(ctx, tx, "lights", label) })
}

// spread makes n events, each of an aggregate of its own.
func spread[T event.Payload](n int, prefix string, of func(string) event.Event[T]) []event.Any {
	events := make([]event.Any, n)
	for i := range events {
		events[i] = of(fmt.Sprintf("%s%d/1", prefix, i))
	}
	return events
}

// chain makes n events of one aggregate, whose labels sort in their order.
func chain[T event.Payload](n int, aggregate string, of func(string) event.Event[T]) []event.Any {
	events := make([]event.Any, n)
	for i := range events {
		events[i] = of(fmt.Sprintf("%s/%05d", aggregate, i))
	}
	return events
}

// awaitEffects waits for n effects whose labels begin with prefix, and checks that all effects
// so far happened once and in order.
func (r *rig) awaitEffects(prefix string, n int) {
	r.t.Helper()
	r.await(`SELECT count(*)::text FROM effects WHERE starts_with(label, '`+prefix+`')`, strconv.Itoa(n))
	r.expect(`SELECT label FROM (SELECT label, lag(label) OVER (PARTITION BY split_part(label, '/', 1) ORDER BY n) AS previous FROM effects) e
		WHERE label <= previous`, "")
}

func (r *rig) poolOf(connections int32) *pgxpool.Pool {
	return testenv.Pool(r.t, r.url, func(c *pgxpool.Config) { c.MaxConns = connections })
}

// provider is an outside system that keeps count of its calls.
type provider struct {
	mu            sync.Mutex
	calls         map[string]int
	began         []time.Time
	running, most int
}

// serve counts the calls of do.
func (p *provider) serve(do work) work {
	return func(ctx context.Context, label string) error {
		p.mu.Lock()
		if p.calls == nil {
			p.calls = map[string]int{}
		}
		p.calls[label]++
		p.began = append(p.began, time.Now())
		p.running++
		p.most = max(p.most, p.running)
		p.mu.Unlock()
		defer func() {
			p.mu.Lock()
			defer p.mu.Unlock()
			p.running--
		}()
		if do == nil {
			return nil
		}
		return do(ctx, label)
	}
}

// count returns how many calls have begun, how many are running, and the most that were at once.
func (p *provider) count() (begun, running, most int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	return len(p.began), p.running, p.most
}

func (p *provider) begun() int {
	n, _, _ := p.count()
	return n
}

func (p *provider) awaitRunning(t *testing.T, n int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(n, " calls at once"), func() bool {
		_, running, _ := p.count()
		return running == n
	})
}

func (p *provider) expectCalls(t *testing.T, want int) {
	t.Helper()
	if got := p.begun(); got != want {
		t.Errorf("the handler was called %d times, want %d", got, want)
	}
}

// gate holds work up until it is opened, or its context ends.
func gate(t *testing.T) (wait work, open func()) {
	opened := make(chan struct{})
	open = sync.OnceFunc(func() { close(opened) })
	t.Cleanup(open)
	return func(ctx context.Context, _ string) error {
		select {
		case <-opened:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		}
	}, open
}

func hang(ctx context.Context, _ string) error {
	<-ctx.Done()
	return ctx.Err()
}

// patient is the configuration of a test whose handlers wait for it: no call times out, a
// stop does not wait for them, and an attempt that is spent in error makes a dead letter.
var patient = inbox.Config{Retry: oneAttempt, HandlerTimeout: time.Hour, StopTimeout: -1}

// wrapper counts calls from their very beginning.
func (p *provider) wrapper(ctx context.Context, e envelope.Envelope, next func(context.Context) error) error {
	return p.serve(func(ctx context.Context, _ string) error { return next(ctx) })(ctx, e.ID)
}

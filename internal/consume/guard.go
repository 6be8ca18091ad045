package consume

import (
	"context"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
)

// ErrNotMine is wrapped by the error of a guarded function for a record that it
// leaves alone. The record gets no claim, since a copy in another version may follow.
var ErrNotMine = errors.New("the record is of another type or version")

// Guard gives the group's claims to a caller that does its own routing and
// retrying. It registers no handler and parks nothing.
type Guard struct {
	engine    *Engine
	migrated  atomic.Bool
	nextPrune atomic.Pointer[time.Time]
	pruning   *retry.Outage
	// Owners maps a topic to the name of the one Router handler that may read it.
	Owners sync.Map
}

// Guard returns the engine's one Guard.
func (e *Engine) Guard() *Guard {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.guard == nil {
		e.guard = &Guard{engine: e, pruning: retry.NewOutage(e.telemetry.logger, "inbox: pruning old claims")}
	}
	return e.guard
}

// Once calls run in the transaction that claims the record, unless the group has
// that event already. An error that is not run's own fault is retry.Blameless.
func (g *Guard) Once(ctx context.Context, r envelope.Record, run func(context.Context, pgx.Tx) error) error {
	e := g.engine
	if group := r.Header(deadletter.HeaderRedriveGroup); group != "" && group != e.config.Group {
		return nil
	}
	env, err := envelope.Read(r)
	if err != nil {
		return retry.Permanent(err)
	}
	h := &Handler{
		Handler: route.Handler{Key: route.Raw(r.Topic)}, Unordered: true, Limits: Limits{Timeout: e.config.HandlerTimeout},
		Run: func(ctx context.Context, tx pgx.Tx, _ []Delivery) error { return run(ctx, tx) },
	}
	// A deadline is that of an outer middleware, and is meant for the handler. So it bounds our
	// wait for a connection and the lock, but the handler then gets the whole of its time.
	if deadline, ok := ctx.Deadline(); ok {
		h.Timeout = min(h.Timeout, max(time.Until(deadline), time.Millisecond))
	}
	callCtx, cancel := context.WithCancel(context.WithoutCancel(ctx))
	defer cancel()
	defer context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})()
	if err := g.maintain(ctx); err != nil {
		return retry.Blameless(err)
	}

	it := &item{handler: h}
	it.Route = route.Route{Envelope: env, Handler: h.Key}
	it.Route.Major, _ = envelope.Major(env.SchemaVersion) // 0 if it has none
	it.Event.Event = park.File(e.config.Group, r, it.Route, "")
	failed, err := e.complete(ctx, it, func() (*turn, func(), error) {
		giveBack, err := e.scheduler.borrow(ctx, e.scheduler.guests)
		return &turn{ctx: callCtx, callCtx: callCtx, startCtx: callCtx, handler: h, room: 1, mode: forGuest}, giveBack, err
	})
	switch {
	case failed == nil:
		return retry.Blameless(err)
	case errors.Is(failed, ErrNotMine) && !retry.IsPermanent(failed):
		return nil
	}
	return failed
}

// maintain does between records what Run does in the background: it checks the
// schema once, and prunes a page of old claims when that is due.
func (g *Guard) maintain(ctx context.Context) error {
	e := g.engine
	if !g.migrated.Load() {
		checkCtx, cancel := context.WithTimeout(ctx, park.Timeout)
		defer cancel()
		if err := schema.Check(checkCtx, e.pool, e.config.Schema); err != nil {
			return err
		}
		g.migrated.Store(true)
	}
	due, now := g.nextPrune.Load(), time.Now()
	if due != nil && now.Before(*due) || !g.nextPrune.CompareAndSwap(due, new(now.Add(min(pruneInterval, e.config.Retention)))) {
		return nil
	}
	more, err := e.store.PrunePage(ctx, e.config.Retention)
	g.pruning.Observe(ctx, err)
	if more {
		g.nextPrune.Store(nil)
	}
	return nil
}

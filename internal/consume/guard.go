package consume

import (
	"context"
	"errors"
	"fmt"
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
	"github.com/kazmaps/eventkit/internal/wire/dialect"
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
	// idHeaders maps a kind to the Spec.IDHeader that its handler was seen to decode it with.
	idHeaders sync.Map
}

// kind is the records of a topic that name one type, or none.
type kind struct{ topic, eventType string }

// errIDHeader undoes a call that was made under the wrong id. It is no failure.
var errIDHeader = fmt.Errorf("%w until it is known by its Spec.IDHeader", ErrNotMine)

// guest is a guarded call. Its handler registers no Spec, so only its decoding tells where the id is.
type guest struct {
	idHeader string // by which the record was read
	wanted   atomic.Pointer[string]
}

type guestKey struct{}

// UseIDHeader tells the Guard that the record in hand has its id in header. If the call was
// made without knowing that, the handler is to return the error, and is called again.
func UseIDHeader(ctx context.Context, header string) error {
	call, guarded := ctx.Value(guestKey{}).(*guest)
	if !guarded || header == "" || call.idHeader != "" {
		return nil
	}
	call.wanted.Store(&header)
	return errIDHeader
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
	if deadletter.RedrivenForAnother(r, g.engine.config.Group) {
		return nil
	}
	read, err := dialect.Read(r, "")
	call, its := &guest{}, kind{r.Topic, read.Type}
	if header, known := g.idHeaders.Load(its); known {
		call.idHeader, _ = header.(string)
		read, err = dialect.Read(r, call.idHeader)
	}
	if err != nil {
		return retry.Permanent(err)
	}
	err = g.claim(context.WithValue(ctx, guestKey{}, call), r, read, func(ctx context.Context, tx pgx.Tx) error {
		if err := run(ctx, tx); call.wanted.Load() == nil {
			return err
		}
		return errIDHeader
	})
	if header := call.wanted.Load(); header != nil && err == nil {
		g.idHeaders.LoadOrStore(its, *header)
		return g.Once(ctx, r, run)
	}
	return err
}

func (g *Guard) claim(ctx context.Context, r envelope.Record, read dialect.Reading, run func(context.Context, pgx.Tx) error) error {
	e := g.engine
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
	it.Route = route.Route{Envelope: read.Envelope, Handler: h.Key}
	it.Route.Major, _ = envelope.Major(read.SchemaVersion) // 0 if it has none
	it.Alias = read.FormerID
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
// schema and the grants once, and prunes a page of old claims when that is due.
func (g *Guard) maintain(ctx context.Context) error {
	e := g.engine
	if !g.migrated.Load() {
		if err := schema.CheckFor(ctx, e.pool, e.config.Schema, schema.Middleware); err != nil {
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

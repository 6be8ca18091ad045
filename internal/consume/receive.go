package consume

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// ErrUnreadable is wrapped by the error of Receive for a record that the group
// cannot understand. Nothing is stored.
var ErrUnreadable = errors.New("unreadable event")

// Result is what became of an event.
type Result struct {
	ID      string
	Outcome Outcome
	Err     error // why it is Retrying or Dead
}

// Receive deals with a record that came from no broker, on the caller's goroutine,
// whether or not Run is running. With a nil error the event is durable, or of no
// concern to the group. A job, and an event whose handler has no turn for it soon, is
// Queued for Run. A record with no Topic gets its type's. r.Offset is -1.
func (e *Engine) Receive(ctx context.Context, r envelope.Record) (Result, error) {
	return e.receive(ctx, r, forGroup)
}

// Deliver is Receive for tests: the handler runs now, even if it is a job, held or over its
// rate. With rehearse it runs once before, and that outcome is lost as in a crash.
func (e *Engine) Deliver(ctx context.Context, r envelope.Record, rehearse bool) (Result, error) {
	listenCtx, cancel := context.WithTimeout(ctx, park.Timeout)
	defer cancel()
	defer e.hooks.await(listenCtx)
	if rehearse {
		return e.receive(ctx, r, forRehearsal)
	}
	return e.receive(ctx, r, forTest)
}

func (e *Engine) receive(ctx context.Context, r envelope.Record, m mode) (Result, error) {
	set, err := e.ready(ctx)
	if err != nil {
		return Result{}, err
	}
	if r.Topic == "" {
		rt := set.Route(r)
		r.Topic = set.TopicOf(rt.Envelope.Type, rt.Major)
	}
	it := e.newItem(set, r)
	switch {
	case it.Route.Skip:
		return Result{ID: it.ID, Outcome: Skipped}, nil
	case it.Route.Err != nil:
		return Result{}, fmt.Errorf("%w: %w", ErrUnreadable, it.Route.Err)
	}
	return e.completeReceived(ctx, it, m)
}

// RunDue deals with the parked events that are due or queued, on the caller's goroutine,
// until none is. It stands in for Run in tests.
func (e *Engine) RunDue(ctx context.Context) ([]Result, error) {
	var results []Result
	for {
		set, err := e.ready(ctx)
		if err != nil {
			return results, err
		}
		wanted := e.scheduler.wanted()
		wanted.Elsewhere = e.elsewhere(set)
		ready, err := e.store.Ready(ctx, wanted)
		if err != nil || len(ready) == 0 {
			return results, err
		}
		for _, stored := range ready {
			result, err := e.completeReceived(ctx, e.storedItem(set, stored), forTest)
			if err != nil {
				return results, err
			}
			if result.Outcome != stale {
				results = append(results, result)
			}
		}
	}
}

// ready returns the group's handlers, once the registrations and the holds are known to be current.
func (e *Engine) ready(ctx context.Context) (*route.Set, error) {
	e.mu.Lock()
	err := e.usable()
	e.mu.Unlock()
	if err != nil {
		return nil, err
	}
	set, err := e.fresh(ctx)
	e.scheduler.mu.Lock()
	current := time.Since(e.scheduler.holdsRead) < park.HeartbeatInterval*3/2
	e.scheduler.mu.Unlock()
	if err != nil || current {
		return set, err
	}
	conn := &connection{pool: e.pool}
	defer conn.release()
	if err := conn.acquire(ctx); err != nil {
		return nil, err
	}
	return set, e.readHolds(ctx, conn.Conn)
}

func (e *Engine) completeReceived(ctx context.Context, it *item, m mode) (Result, error) {
	// Whoever holds the aggregate's lock has let go by then.
	waitCtx, cancel := context.WithTimeout(ctx, e.longestTransaction()+2*park.Timeout)
	defer cancel()
	var last *turn
	_, err := e.complete(waitCtx, it, func() (*turn, func(), error) {
		if last != nil && last.refused || m == forGroup && it.handler != nil && it.handler.Job != nil {
			it.errand = toQueue
		}
		if last != nil && last.called && m == forRehearsal {
			m = forTest
		}
		last = &turn{ctx: ctx, callCtx: ctx, startCtx: ctx, mode: m}
		if it.callable() {
			last.handler, last.room = it.handler, 1
			if m != forGroup {
				return last, func() {}, nil
			}
			soon, cancel := context.WithTimeout(waitCtx, patience)
			defer cancel()
			if giveBack, err := e.scheduler.borrow(soon, it.handler.ready.share); err == nil {
				return last, giveBack, nil
			}
			last.handler, last.room, it.errand = nil, 0, toQueue
		}
		return last, func() {}, nil
	})
	return Result{ID: it.ID, Outcome: it.outcome, Err: it.err}, err
}

func (e *Engine) longestTransaction() (longest time.Duration) {
	for _, h := range *e.handlers.Load() {
		if h.Job == nil {
			longest = max(longest, h.Timeout)
		}
	}
	return longest
}

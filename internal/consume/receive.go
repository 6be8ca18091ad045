package consume

import (
	"context"
	"errors"
	"fmt"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

// ErrUnreadable is wrapped by the error of Receive for a record that the group
// cannot understand. Nothing is stored.
var ErrUnreadable = errors.New("unreadable event")

// Result is how an event was settled.
type Result struct {
	ID      string
	Outcome Outcome
	Err     error // why it is Retrying or Dead
}

// Receive settles a record that came from no broker, on the caller's goroutine,
// whether or not Run is running. With a nil error the event is durable, or of no
// concern to the group. A record with no Topic gets its type's. r.Offset is -1.
func (e *Engine) Receive(ctx context.Context, r envelope.Record) (Result, error) {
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
	case it.route.Skip:
		return Result{ID: it.ID, Outcome: Skipped}, nil
	case it.route.Err != nil:
		return Result{}, fmt.Errorf("%w: %w", ErrUnreadable, it.route.Err)
	}
	return e.settle(ctx, it)
}

// RunDue settles the parked events that are due, on the caller's goroutine, until
// none is. It stands in for Run in tests.
func (e *Engine) RunDue(ctx context.Context) ([]Result, error) {
	var results []Result
	for {
		set, err := e.ready(ctx)
		if err != nil {
			return results, err
		}
		due, err := e.store.Due(ctx, e.elsewhere(set), nil, maxStored, maxStoredBytes)
		if err != nil || len(due) == 0 {
			return results, err
		}
		for _, stored := range due {
			result, err := e.settle(ctx, e.storedItem(set, stored))
			if err != nil {
				return results, err
			}
			if result.Outcome != stale {
				results = append(results, result)
			}
		}
	}
}

func (e *Engine) ready(ctx context.Context) (*route.Set, error) {
	e.mu.Lock()
	err := e.usable()
	e.mu.Unlock()
	if err != nil {
		return nil, err
	}
	return e.fresh(ctx)
}

func (e *Engine) settle(ctx context.Context, it *item) (Result, error) {
	for tries := 1; ; tries++ {
		woken, err := e.advance(ctx, [][]*item{{it}})
		if err != nil {
			return Result{}, err
		}
		if s := e.session.Load(); s != nil {
			s.queue.push(woken...)
		}
		if it.outcome != unsettled {
			return Result{ID: it.ID, Outcome: it.outcome, Err: it.err}, nil
		}
		if !retry.Sleep(ctx, lockBackoff.Delay(tries)) {
			return Result{}, ctx.Err()
		}
	}
}

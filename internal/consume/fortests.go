package consume

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Deliver is Receive for tests: the handler runs now, even if it is a job, held or over its
// rate. With rehearse it runs once before, and that outcome is lost as in a crash.
func (e *Engine) Deliver(ctx context.Context, r envelope.Record, rehearse bool) (Result, error) {
	defer e.awaitListeners(ctx)
	return e.receive(ctx, r, manner{now: true, rehearse: rehearse})
}

func (e *Engine) awaitListeners(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, inboxdb.Timeout)
	defer cancel()
	e.telemetry.AwaitListeners(ctx)
}

// RunDue stands in for Run in tests. It runs the stored events that are due, one at a time on the
// caller's goroutine, until none is.
func (e *Engine) RunDue(ctx context.Context) (results []Result, err error) {
	if _, err := e.handlers.Reload(ctx); err != nil {
		return nil, err
	}
	lines := append([]*line{e.lines.unrouted()}, e.lines.all()...)
	for ran := true; ran; {
		if err := e.intake.Review(ctx); err != nil {
			return results, err
		}
		ran = false
		for _, l := range lines {
			result, err := e.runNext(ctx, l)
			if err != nil {
				return results, err
			}
			if result.ID != "" {
				results, ran = append(results, result), true
			}
		}
	}
	return results, nil
}

// runNext returns the zero Result if the handler has no event that is due.
func (e *Engine) runNext(ctx context.Context, l *line) (Result, error) {
	h := e.newHeartbeat(inboxdb.Replica{ID: envelope.NewID(), Receiving: true})
	leasedAt := time.Now()
	if _, err := e.store.Beat(ctx, h.me, nil); err != nil {
		return Result{}, err
	}
	want := inboxdb.Want{Handler: l.name, Since: longAgo, Events: 1, Run: 1, FirstNumber: 1, JobTimeout: l.handler.JobTimeout(), Suspect: true}
	exchanged, err := e.store.Exchange(ctx, inboxdb.Exchange{Replica: h.me.ID, Wants: []inboxdb.Want{want}})
	if err != nil || len(exchanged.Leases) == 0 {
		return Result{}, errors.Join(err, e.leave(ctx, h.me.ID, nil, nil))
	}
	return e.runLeased(ctx, h, l, &lease{Lease: exchanged.Leases[0], leasedAt: leasedAt}, manner{now: true})
}

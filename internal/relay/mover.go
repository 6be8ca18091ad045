package relay

import (
	"context"
	"time"
)

const (
	// movePoll bounds how late an event is that was scheduled after the last look. For the
	// others, the mover sleeps until the very time.
	movePoll = 750 * time.Millisecond
	// movePause is the least between two passes, so that events which fall due close together share one.
	movePause = 25 * time.Millisecond
)

// mover puts scheduled events into the outbox when they fall due.
type mover struct {
	*term
	// turn rotates through the busy aggregates, so that one which stays locked starves no other.
	turn int
}

func (m *mover) run(ctx, work context.Context) {
	for ctx.Err() == nil {
		next, err := m.pass(ctx, work)
		if m.moving.report(ctx, err) {
			m.config.Recurring.made.Wait(ctx, time.Until(next))
		}
	}
}

// pass moves all that is due and free, and returns when to look again. An aggregate that
// always has a writer would never be free, so the pass then queues for one busy aggregate.
func (m *mover) pass(ctx, work context.Context) (next time.Time, err error) {
	var busy []string
	for more := true; more && ctx.Err() == nil; {
		asked := time.Now()
		moved, err := m.config.DB.Move(work, busy)
		if err != nil {
			return next, err
		}
		m.announce(ctx, moved.Count)
		busy = append(busy, moved.Busy...)
		more = moved.More
		next = asked.Add(min(movePoll, max(movePause, moved.Next)))
	}
	if len(busy) == 0 {
		return next, nil
	}
	m.turn++
	moved, err := m.config.DB.MoveBusy(work, busy[m.turn%len(busy)])
	m.announce(ctx, moved.Count)
	return time.Now().Add(movePause), err
}

func (m *mover) announce(ctx context.Context, moved int64) {
	if moved > 0 {
		m.config.Added.Wake()
		m.config.Telemetry.countMoved(ctx, moved)
	}
}

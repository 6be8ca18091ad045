package consume

import (
	"context"
	"sync"
	"time"
)

const (
	pollInterval = 250 * time.Millisecond
	// At most this many parked events, of about this size in all, are in memory.
	maxStored      = 512
	maxStoredBytes = 8 << 20
	// refillInterval is the pause between polls while more events are due than fit.
	refillInterval = 10 * time.Millisecond
	// stall is a pause between successful polls that only an outage explains.
	stall = 2 * time.Second
)

// bell wakes a loop early. Rings that come while the loop is busy count as one.
type bell chan struct{}

func newBell() bell { return make(bell, 1) }

func (b bell) ring() {
	select {
	case b <- struct{}{}:
	default:
	}
}

// wait returns after a ring or d, and reports whether ctx is still alive.
func (b bell) wait(ctx context.Context, d time.Duration) bool {
	timer := time.NewTimer(d)
	defer timer.Stop()
	select {
	case <-ctx.Done():
	case <-b:
	case <-timer.C:
	}
	return ctx.Err() == nil
}

// poll feeds the queue with the parked events that are due.
func (s *session) poll(ctx context.Context) {
	for {
		pause := pollInterval
		full, err := s.fetchDue(ctx)
		if full {
			pause = refillInterval
		}
		if err == nil {
			s.pulse.beat()
		}
		if !s.pollNow.wait(ctx, pause) {
			return
		}
	}
}

func (s *session) fetchDue(ctx context.Context) (full bool, err error) {
	queued, bytes := s.queue.backlog()
	if len(queued) > maxStored/2 || bytes > maxStoredBytes/2 {
		return true, nil
	}
	set, limit := s.set.Load(), maxStored-len(queued)
	due, err := s.store.Due(ctx, s.elsewhere(set), queued, limit, maxStoredBytes-bytes)
	s.database.Observe(ctx, err)
	items := make([]*item, len(due))
	for i, stored := range due {
		items[i], bytes = s.storedItem(set, stored), bytes+len(stored.Record.Value)
	}
	s.queue.push(items...)
	return len(due) == limit || bytes >= maxStoredBytes, err
}

// pulse remembers when the database last stopped answering this process. A handler
// that times out meanwhile is not to blame.
type pulse struct {
	mu              sync.Mutex
	last, recovered time.Time
}

func (p *pulse) beat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	now := time.Now()
	if !p.last.IsZero() && now.Sub(p.last) > stall {
		p.recovered = now
	}
	p.last = now
}

func (p *pulse) stalledSince(t time.Time) bool {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.recovered.After(t) || time.Since(p.last) > stall
}

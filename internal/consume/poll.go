package consume

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	pollInterval = 250 * time.Millisecond
	// pollSpacing is the least time between polls, however often they are asked for.
	pollSpacing   = 5 * time.Millisecond
	pruneInterval = time.Minute
)

// poll feeds the scheduler with the parked events that are due, or queued for a handler with room.
func (s *session) poll(ctx context.Context) {
	s.every(ctx, pollInterval, s.pollNow, func() {
		set, wanted := s.set.Load(), s.scheduler.wanted()
		wanted.Elsewhere = s.elsewhere(set)
		ready, err := s.store.Ready(ctx, wanted)
		s.reading.Observe(ctx, err)
		items := make([]*item, len(ready))
		for i, stored := range ready {
			items[i] = s.storedItem(set, stored)
		}
		s.scheduler.push(items...)
		if len(ready) >= wanted.Events {
			s.pollNow.Wake()
		}
		retry.Sleep(ctx, pollSpacing)
	})
}

// prune deletes old claims.
func (s *session) prune(ctx context.Context) {
	tracker := retry.NewOutage(s.telemetry.logger, "inbox: pruning old claims")
	s.every(ctx, min(pruneInterval, max(s.config.Retention, time.Second)), nil, func() {
		tracker.Observe(ctx, s.store.Prune(ctx, s.config.Retention))
	})
}

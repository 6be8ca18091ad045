package consume

import (
	"context"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

const (
	sweepInterval = time.Second
	// A sweep that takes longer than costlySweep has to pass what an old snapshot keeps. It then
	// gets a thousandth of the time, but comes once in maxSweepInterval.
	costlySweep      = 5 * time.Millisecond
	maxSweepInterval = time.Minute
)

// sweeps times the search for what the exchanges, which begin where they left off, can miss.
type sweeps struct {
	at time.Time
	// costs are those of the latest. One that is slow may only have met a busy machine.
	costs [3]time.Duration
	// leasesCheckedAt is zero after trouble.
	leasesCheckedAt time.Time
}

func (s *sweeps) due(now time.Time) bool {
	interval := sweepInterval
	if cost := slices.Min(s.costs[:]); cost > costlySweep {
		interval = min(1000*cost, maxSweepInterval)
	}
	return now.Sub(s.at) >= interval
}

// trouble has the next step sweep, and check the leases: the reply to an exchange may have been lost.
func (s *sweeps) trouble() { s.at, s.leasesCheckedAt = time.Time{}, time.Time{} }

// sweep searches each handler's queues from the start.
func (ls *leasing) sweep(ctx context.Context) error {
	// A database that was out of reach may have come back with leases that were ended since.
	if checkedAt := ls.sweeps.leasesCheckedAt; time.Since(checkedAt) > maxSweepInterval || ls.heartbeat.stalledSince(checkedAt) {
		if err := ls.returnForgotten(ctx); err != nil {
			ls.excuse()
			return err
		}
		ls.sweeps.leasesCheckedAt = time.Now()
	}
	for _, w := range ls.watches {
		w.since = longAgo
	}
	took, err := ls.exchange(ctx, nil, true)
	if err != nil {
		return err
	}
	ls.sweeps.at = time.Now()
	ls.sweeps.costs = [...]time.Duration{took, ls.sweeps.costs[0], ls.sweeps.costs[1]}
	return nil
}

// returnForgotten gives back the leases in the replica's name that it does not hold in memory.
func (ls *leasing) returnForgotten(ctx context.Context) error {
	numbers, err := ls.engine.store.Leases(ctx, ls.replica)
	for _, number := range numbers {
		if ls.held[number] == nil {
			l := &lease{Lease: &inboxdb.Lease{Number: number}, begun: true}
			ls.held[number] = l
			ls.returning = append(ls.returning, l)
		}
	}
	return err
}

// expire ends the leases of a replica that has gone silent, if the heartbeat has seen one.
func (ls *leasing) expire(ctx context.Context) error {
	if !ls.heartbeat.silentPeer.Swap(false) {
		return nil
	}
	ended, err := ls.engine.store.Expire(ctx, ls.replica)
	if ended > 0 {
		ls.sweeps.at = time.Time{} // they keep their places in the line
	}
	return err
}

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
	// leasesCheckedAt is when a sweep last looked for forgotten leases.
	leasesCheckedAt time.Time
	// troubleAt is when the reply to a transaction that leases may last have been lost.
	troubleAt time.Time
}

func (s *sweeps) due(now time.Time) bool {
	interval := sweepInterval
	if cost := slices.Min(s.costs[:]); cost > costlySweep && !s.inDoubt() {
		interval = min(1000*cost, maxSweepInterval)
	}
	return now.Sub(s.at) >= interval
}

// trouble has the next step sweep.
func (s *sweeps) trouble() { s.at, s.troubleAt = time.Time{}, time.Now() }

// inDoubt holds for a while after trouble, since Postgres may still commit the transaction whose reply was lost.
func (s *sweeps) inDoubt() bool { return s.leasesCheckedAt.Before(s.troubleAt.Add(inboxdb.LeaseTime)) }

// leasesDue reports whether a sweep is to look for forgotten leases.
func (s *sweeps) leasesDue() bool {
	return s.inDoubt() || time.Since(s.leasesCheckedAt) > maxSweepInterval
}

// sweep searches each handler's queues from the start.
func (ls *leasing) sweep(ctx context.Context) error {
	// A database that was out of reach may have come back with leases that were ended since.
	if ls.sweeps.leasesDue() || ls.heartbeat.stalledSince(ls.sweeps.leasesCheckedAt) {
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
	ls.collect(time.Now()) // intake may just have taken some of them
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

package consume

import (
	"time"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// This file is the part of leasing that runs on intake's goroutine. A handler that has caught up
// gets its new events leased as they are stored. The loop then only gives the queues back.

// accept is an intake.Accept.
func (ls *leasing) accept(offers []*admit.Decision, a *inboxdb.Acceptance) (begin func(committed bool)) {
	a.Replica = ls.replica
	accepted := map[*line][]*lease{}
	for _, w := range ls.watches {
		if leases := ls.acceptFor(w, offers, a); len(leases) > 0 {
			accepted[w.line] = leases
		}
	}
	return func(committed bool) {
		for line, leases := range accepted {
			if committed && a.Granted() {
				line.Push(leases...)
			} else {
				ls.giveBackInDoubt(leases)
			}
		}
	}
}

// acceptFor takes as many of one handler's offers as it has room for.
func (ls *leasing) acceptFor(w *watch, offers []*admit.Decision, a *inboxdb.Acceptance) (leases []*lease) {
	// While the loop fails, nothing would go back and no failure would be recorded.
	if ls.heartbeat.cutOff() || ls.outage.Err() != nil {
		return nil
	}
	room := w.roomForOffers()
	for _, offer := range offers {
		if offer.Handler == w.line.name && len(leases) < room {
			leased := a.Add(offer, ls.lastNumber.Add(1), w.line.handler.JobTimeout())
			leases = append(leases, &lease{Lease: leased, leasedAt: time.Now()})
		}
	}
	// The loop must know of them before Postgres does, or it could take them for forgotten.
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.accepted = append(ls.accepted, leases...)
	return leases
}

// giveBackInDoubt leaves the events to later leases, whether or not these were taken. Intake
// has no news of them, so it is their going back that has the loop ask for them.
func (ls *leasing) giveBackInDoubt(leases []*lease) {
	for _, l := range leases {
		l.inDoubt = true
		l.end()
		ls.giveBack(l)
	}
}

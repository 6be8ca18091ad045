package consume

import (
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/route"
)

// The broker lets only so many records of a partition go unacknowledged. Those that wait
// here for long keep the ones behind them from being seen, so they are spilled: parked, and
// acknowledged. That costs a write, so a backlog that hides nothing stays in the broker.
const (
	// patience is how long a record waits in memory before it may be spilled.
	patience      = 2 * time.Second
	sweepInterval = 50 * time.Millisecond
	// An aggregate with this many items is hot; with the smaller number, only while workers idle.
	hotItems, warmItems = 128, 8
	// A handler that is spilling goes on without further patience while this many records wait.
	stillFlooded = 64
)

// spill marks the aggregate's items to be parked, if they are in the way. It marks from the
// first, since a tail that was parked alone could overtake it.
func (s *scheduler) spill(q *aggregateQueue, now time.Time) {
	head := q.items[0]
	if !head.callable() {
		return
	}
	// A parked event fills no window: it is in the way only of what waits behind it.
	at := slices.IndexFunc(q.items, func(it *item) bool { return !it.Stored() || it.handler != head.handler })
	if at < 0 {
		return
	}
	rq, sh := head.handler.ready, head.handler.ready.share
	spilling := now.Sub(rq.spilled) < patience
	waited := now.Sub(q.items[at].arrived) > patience
	overdue := waited || spilling && rq.fresh >= stillFlooded
	hot := overdue && (len(q.items) >= hotItems || len(q.items) >= warmItems && rq.Len() <= 1 && s.room(sh) > 0)
	switch {
	case hot, rq.paused, sh.held:
	case (waited || spilling) && (now.Before(sh.notBefore) || sh.kind == asJob && sh.running >= sh.Concurrency):
	case overdue && s.hidesOthers(head), waited && q.keepsOthersIdle(now):
	case sh.slow && len(head.Record.Key) == 0 && !head.Stored() && s.hidesOthers(head):
		// Records with no key come one at a time, so even one slow call holds up the rest.
	default:
		return
	}
	rq.spilled = now
	for _, it := range q.items {
		if it.handler != head.handler && !hot {
			break
		}
		it.errand = toQueue
	}
}

// hidesOthers reports whether another handler, with nothing to do, reads the item's topic.
func (s *scheduler) hidesOthers(it *item) bool {
	for _, sh := range s.shares {
		for _, other := range sh.queues {
			if sh != it.counted.share && other.handler != nil && other.Len() == 0 && !other.paused && route.Matches(other.handler.Topic, it.Record.Topic) {
				return true
			}
		}
	}
	return false
}

// keepsOthersIdle reports whether another handler, with nothing to do, has long had an item
// behind the first. That item may not need to wait, and it fills the window of its own topic.
func (q *aggregateQueue) keepsOthersIdle(now time.Time) bool {
	return slices.ContainsFunc(q.items, func(it *item) bool {
		return it.counted.share != q.items[0].counted.share && it.counted.Len() == 0 && now.Sub(it.arrived) > patience
	})
}

// sweep spills what has become overdue in the ready queues.
func (s *scheduler) sweep(now time.Time) {
	if s.work == nil || len(s.aggregates) == 0 {
		return
	}
	if now.Sub(s.sweptAt) >= sweepInterval {
		s.sweptAt = now
		for _, sh := range s.shares {
			for _, rq := range sh.queues {
				for at := rq.Front(); at != nil && rq != s.clerk; {
					q := queueAt(at)
					at = at.Next()
					if s.spill(q, now); !q.items[0].callable() {
						s.offer(q, now)
					}
				}
			}
		}
	}
	s.wakeAt(s.sweptAt.Add(sweepInterval))
}

// checkAhead is for a topic that is ahead of another, where event after event must wait.
// Parking them one to a transaction would cost as much as handling them, so after a few in a
// row the clerk looks at about as many more at once. A wrong guess wastes no more than that.
func (s *scheduler) checkAhead(rq *readyQueue, now time.Time) {
	at := rq.Front()
	for n := rq.waited - 2 - s.clerk.Len(); n > 0 && at != nil && rq != s.clerk; n-- {
		q := queueAt(at)
		at = at.Next()
		if head := q.items[0]; !head.Stored() && !head.checked {
			head.errand = toCheck
			s.offer(q, now)
		}
	}
}

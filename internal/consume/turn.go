package consume

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// maxParks bounds the items of a pass that calls no handler.
	maxParks = 250
	// batchSpacing is the least time between the starts of batches that are not full.
	// Without it, idle workers split a backlog into many small transactions.
	batchSpacing = 4 * time.Millisecond
)

// lockBackoff spaces the tries at an aggregate that another replica has locked.
var lockBackoff = retry.Policy{Initial: 2 * time.Millisecond, Max: 250 * time.Millisecond}

// turn is some items of some aggregates, with the permits to deal with them.
type turn struct {
	// ctx bounds its statements, and callCtx, which ends first, its calls. Once startCtx
	// has ended, no further call begins.
	ctx, callCtx, startCtx context.Context

	handler *Handler // nil if it makes no call
	room    int      // how many events it may give the handler
	parts   [][]*item
	mode    mode

	// The scheduler's, unless a caller has made the turn.
	share    *share
	queues   []*aggregateQueue
	occupied int
	began    time.Time

	// next has taken over its permits. begun is its own first pass, if the turn before has begun that.
	next  *turn
	begun *pass

	permit  permit
	refused bool // a permit
	called  bool
	woken   []*item
	// failed is how its call failed, for a guest.
	failed error
}

// mode says for whom a turn is made.
type mode int

const (
	forGroup mode = iota
	// forGuest returns a call's failure, and records none.
	forGuest
	// forTest knows no hold or rate, and runs a job on its own goroutine.
	forTest
	// forRehearsal is forTest, and loses the first call's outcome as a crash would.
	forRehearsal
)

// fillsUntil is when a batch that has room for events yet to come goes without them.
func (rq *readyQueue) fillsUntil() time.Time {
	if rq.handler == nil || rq.handler.BatchSize <= 1 || rq.Len() >= park.MaxLocks {
		return time.Time{}
	}
	items := queueAt(rq.Front()).items
	if rq.Len()+len(items) > rq.handler.BatchSize || slices.ContainsFunc(items, func(it *item) bool { return it.Stored() || !it.joins(rq.handler) }) {
		return time.Time{}
	}
	return rq.served.Add(batchSpacing)
}

// joins reports whether the item may share a transaction with others of handler h.
func (it *item) joins(h *Handler) bool { return it.handler == h && it.errand == toRun && !it.alone }

// cut takes the next turn from a ready queue, and occupies its permits.
func (s *scheduler) cut(rq *readyQueue, now time.Time) *turn {
	h, sh := rq.handler, rq.share
	t := &turn{handler: h, share: sh, occupied: 1, began: now}
	items, aggregates := maxParks, park.MaxLocks
	switch {
	case sh.kind == asClerk:
	case sh.held:
		t.room, items = 1, 1
		t.permit.noOther = rq.Len() == 1
	case sh.kind == asJob:
		t.room = min(s.room(sh), rq.Len(), park.MaxLocks)
		t.occupied, aggregates = t.room, t.room
	case h.Coalesce > 1 && h.Rate == 0:
		// Only what the idle workers cannot take is a backlog.
		t.room, items = h.Coalesce, h.Coalesce
		aggregates = min(aggregates, 1+rq.Len()/s.room(sh))
	default:
		t.room = max(1, h.BatchSize)
		items = t.room
	}
	for at := rq.Front(); at != nil && items > 0 && len(t.parts) < aggregates; {
		q := queueAt(at)
		at = at.Next()
		head := q.items[0]
		if head.alone && len(t.parts) > 0 {
			break
		}
		n := 1
		// What is found about the events behind a parked one no longer holds once that is finished.
		// Those behind a job could only be parked, and it may well have ended by their turn.
		single := head.alone || head.Stored() && head.errand != toQueue || sh.kind == asJob
		for n < min(items, len(q.items)) && !single && (sh.kind != inTransaction || q.items[n].joins(h)) {
			n++
		}
		q.withdraw()
		t.queues, t.parts = append(t.queues, q), append(t.parts, slices.Clone(q.items[:n]))
		clear(q.items[:n])
		q.items = q.items[n:]
		if items -= n; head.alone {
			break
		}
	}
	rq.served = now
	s.serve(sh)
	s.turns.Add(1)
	s.occupy(sh, t.occupied)
	s.clerkBusy = s.clerkBusy || sh.kind != inTransaction
	sh.asking = sh.held || sh.Rate > 0
	t.permit.asking = sh.asking
	return t
}

// finish ends a turn that failed with err, or did not, and returns the next for the same goroutine.
func (s *scheduler) finish(t *turn, err error) *turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer s.turns.Done()
	now, sh := time.Now(), t.share
	s.occupy(sh, -t.occupied)
	s.clerkBusy = s.clerkBusy && sh.kind == inTransaction
	sh.asking = sh.asking && !t.permit.asking
	sh.busy += now.Sub(t.began)
	if slices.ContainsFunc(t.parts, func(items []*item) bool { return items[0].outcome != Queued }) {
		sh.slow = now.Sub(t.began) > patience
	}
	if err == nil {
		s.failures = 0
	} else if !now.Before(s.haltedTill) {
		s.failures++
		s.haltedTill = now.Add(retry.Server.Delay(s.failures))
	}
	// While their aggregates are still this turn's, so that each goes before what waits there.
	s.admit(t.woken, now)
	for i, q := range t.queues {
		s.giveBack(q, t.parts[i], err, now)
	}
	return cmp.Or(t.next, s.dispatch(now, t.next == nil))
}

// giveBack returns an aggregate from a turn, with the items that are still pending in front.
func (s *scheduler) giveBack(q *aggregateQueue, taken []*item, err error, now time.Time) {
	head, last, count := taken[0], taken[len(taken)-1], len(taken)
	if head.outcome == Waiting && !head.Stored() {
		head.counted.waited++
		s.checkAhead(head.counted, now)
	} else if head.outcome != Queued && !head.Stored() {
		head.counted.waited = 0
	}
	left := slices.DeleteFunc(taken, func(it *item) bool {
		if it.outcome != pending {
			s.count(it, -1)
		}
		if it.Stored() && (it.outcome == Queued || it.outcome == Retrying) {
			s.hungry.Wake() // a poll has left it out for being here
		}
		return it.outcome != pending
	})
	if len(left) > 0 {
		q.items = append(left, q.items...)
	}
	q.err = err
	switch {
	case len(q.items) == 0:
		delete(s.aggregates, q.lockID)
	case len(left) < count:
		next := q.items[0]
		if len(left) == 0 && last.outcome != Handled && last.hasParked && len(q.items) > 3 && next.errand == toRun && !next.Stored() && !next.checked {
			next.errand = toCheck // it and the rest will have to wait too
		}
		q.refusals = 0
		s.offer(q, now)
	default:
		q.refusals++
		pause := lockBackoff.Delay(q.refusals)
		if err != nil {
			pause = retry.Server.Delay(q.refusals)
		}
		time.AfterFunc(pause, func() {
			s.update(func(now time.Time) {
				if s.aggregates[q.lockID] == q {
					s.offer(q, now)
				}
			})
		})
	}
}

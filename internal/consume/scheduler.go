package consume

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

// scheduler decides whose turn it is. It takes a handler's permits before it takes an
// event, so nothing that waits holds a worker or a connection. It has no goroutine: each
// change gives out the turns that it makes possible.
type scheduler struct {
	*poolSlots
	workers slots
	shares  []*share
	hasJobs bool
	// clerk has the items that need a pass but no call.
	clerk     *readyQueue
	clerkBusy bool
	// guests are callers that need a connection for a transaction of their own.
	guests *share
	users  int // its session and its borrowers
	// holdsRead is when the holds that it goes by were read.
	holdsRead time.Time

	// The rest is of a session, and zero without one.
	work       func(*turn)
	hungry     retry.Signal // woken when there is room for parked events
	turns      sync.WaitGroup
	aggregates map[int64]*aggregateQueue
	loaded     map[int64]bool // the sequence numbers of the parked events that are here
	failures   int
	haltedTill time.Time
	alarm      *time.Timer
	alarmAt    time.Time
	sweptAt    time.Time
}

func newScheduler(pool *poolSlots, workers int) *scheduler {
	s := &scheduler{poolSlots: pool, workers: slots{size: workers}, guests: &share{kind: asGuest}}
	s.clerk = &readyQueue{share: &share{kind: asClerk}}
	s.clerk.share.queues = []*readyQueue{s.clerk}
	s.shares = []*share{s.clerk.share, s.guests}
	return s
}

// add gives the handlers of one registration their share, and each its ready queue.
func (s *scheduler) add(handlers []*Handler) {
	s.mu.Lock()
	defer s.mu.Unlock()
	sh := &share{Limits: handlers[0].Limits}
	if handlers[0].Job != nil {
		sh.kind, s.hasJobs = asJob, true
	}
	for _, h := range handlers {
		h.ready = &readyQueue{handler: h, share: sh}
		sh.queues = append(sh.queues, h.ready)
	}
	s.shares = append(s.shares, sh)
}

// open begins a session, in which each turn is given to work on a goroutine.
func (s *scheduler) open(work func(*turn), hungry retry.Signal) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.work, s.hungry = work, hungry
	s.aggregates, s.loaded = map[int64]*aggregateQueue{}, map[int64]bool{}
	s.use(1)
}

// close gives out no more turns, waits for those under way and their jobs, and forgets all items.
func (s *scheduler) close() {
	s.mu.Lock()
	s.work = nil
	s.mu.Unlock()
	s.turns.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, sh := range s.shares {
		for _, rq := range sh.queues {
			*rq = readyQueue{handler: rq.handler, share: sh, paused: rq.paused}
		}
	}
	if s.alarm != nil {
		s.alarm.Stop()
	}
	s.aggregates, s.loaded = nil, nil
	s.alarm, s.alarmAt = nil, time.Time{}
	s.use(-1)
}

// use keeps the scheduler known to its pool only while it is in use, so that both can be freed.
func (s *scheduler) use(change int) {
	if s.users += change; s.users == 0 {
		s.schedulers = slices.DeleteFunc(s.schedulers, func(other *scheduler) bool { return other == s })
	} else if s.users == change {
		s.schedulers = append(s.schedulers, s)
	}
}

// update makes a change under the lock, and gives out the turns that it allows.
func (s *scheduler) update(change func(now time.Time)) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	change(now)
	s.dispatch(now, false)
}

// dispatch gives out turns, for all the pool's consumers, until none can begin. With
// keep, it returns this consumer's first instead of starting a goroutine for it.
func (s *scheduler) dispatch(now time.Time, keep bool) (kept *turn) {
	for {
		owner, best, from := s.pick(now)
		if best == nil {
			return kept
		}
		if len(best.borrowers) > 0 {
			s.serve(best)
			owner.occupy(best, 1)
			close(best.borrowers[0])
			best.borrowers = best.borrowers[1:]
			continue
		}
		t := owner.cut(from, now)
		if keep && kept == nil && owner == s {
			kept = t
		} else {
			go owner.work(t)
		}
	}
}

// pick finds the share that has the best claim to a turn, among those that could begin one.
func (p *poolSlots) pick(now time.Time) (owner *scheduler, best *share, from *readyQueue) {
	for _, s := range p.schedulers {
		for _, sh := range s.shares {
			if best != nil && !sh.before(best) {
				continue
			}
			if rq := s.nextOf(sh, now); (rq != nil || len(sh.borrowers) > 0) && s.room(sh) > 0 {
				owner, best, from = s, sh, rq
			}
		}
	}
	return owner, best, from
}

// nextOf returns a ready queue of the share that has something to do now, or nil.
func (s *scheduler) nextOf(sh *share, now time.Time) *readyQueue {
	if s.work == nil || sh.asking || sh.probing {
		return nil
	}
	var next *readyQueue
	for _, rq := range sh.queues {
		if rq.Len() > 0 && !rq.paused && (next == nil || rq.served.Before(next.served)) {
			next = rq
		}
	}
	if next == nil {
		return nil
	}
	for _, at := range [...]time.Time{s.haltedTill, sh.opensAt(), next.fillsUntil()} {
		if now.Before(at) {
			s.wakeAt(at)
			return nil
		}
	}
	return next
}

// room is how many turns of the share, or for jobs how many calls, could begin.
func (s *scheduler) room(sh *share) int {
	own := s.connections.size
	if sh.Concurrency > 0 {
		own = sh.Concurrency - sh.running
	}
	switch {
	case sh.kind == inTransaction:
		return min(own, s.workers.freeFor(sh, s.idleRivals), s.connections.freeFor(sh, s.poolSlots.idleRivals))
	case sh.kind == asGuest:
		return s.connections.freeFor(sh, s.poolSlots.idleRivals)
	case s.clerkBusy:
		return 0
	}
	return own
}

// idleRivals counts the transactional handlers that have no call under way.
func (s *scheduler) idleRivals() (n int) {
	for _, sh := range s.shares {
		if sh.kind == inTransaction && sh.running == 0 {
			n++
		}
	}
	return n
}

// occupy takes n of the share's permits or, for a negative n, gives them back.
func (s *scheduler) occupy(sh *share, n int) {
	sh.running += n
	if sh.kind == inTransaction {
		s.workers.taken += n
	}
	if sh.kind == inTransaction || sh.kind == asGuest {
		s.connections.taken += n
	}
}

// borrow waits for a turn of the share, for a caller that has a goroutine of its own.
func (s *scheduler) borrow(ctx context.Context, sh *share) (giveBack func(), err error) {
	granted := make(chan struct{})
	s.update(func(time.Time) {
		s.use(1)
		sh.borrowers = append(sh.borrowers, granted)
	})
	var began time.Time
	giveBack = func() {
		s.update(func(now time.Time) {
			if at := slices.Index(sh.borrowers, granted); at >= 0 {
				sh.borrowers = slices.Delete(sh.borrowers, at, at+1)
			} else {
				s.occupy(sh, -1)
				sh.busy += now.Sub(began)
			}
			s.use(-1)
		})
	}
	select {
	case <-granted:
	case <-ctx.Done():
		err = ctx.Err()
	}
	if began = time.Now(); err != nil {
		giveBack()
	}
	return giveBack, err
}

// wakeAt has the scheduler look again no later than at.
func (s *scheduler) wakeAt(at time.Time) {
	if !s.alarmAt.IsZero() && !at.Before(s.alarmAt) {
		return
	}
	s.alarmAt = at
	if s.alarm != nil {
		s.alarm.Reset(time.Until(at))
		return
	}
	s.alarm = time.AfterFunc(time.Until(at), func() {
		s.update(func(now time.Time) {
			s.alarmAt = time.Time{}
			s.sweep(now)
		})
	})
}

package consume

import (
	"container/list"
	"maps"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
)

// A handler has about this many parked events, of about this size in all, in memory.
const (
	maxLoaded      = 256
	maxLoadedBytes = 4 << 20
)

// aggregateQueue is the items of one aggregate. At any time it is in one ready queue, in
// one turn, or resting after a pass that got nowhere.
type aggregateQueue struct {
	lockID int64
	items  []*item
	in     *readyQueue
	place  *list.Element
	// refusals counts the passes in a row that got nowhere, and err is why the last failed.
	refusals int
	err      error
}

// readyQueue is the aggregates whose first item is for one handler, oldest first.
type readyQueue struct {
	list.List
	handler *Handler // nil for the clerk
	share   *share
	paused  bool
	served  time.Time // when it last had a turn
	spilled time.Time

	// The handler's items in all aggregates: from the broker, and from the parked table.
	fresh, loaded, loadedBytes int
	// waited counts how many of its events in a row had to be parked.
	waited int
}

func queueAt(e *list.Element) *aggregateQueue {
	q, _ := e.Value.(*aggregateQueue)
	return q
}

// full reports whether the handler has enough parked events in memory to go on with.
func (rq *readyQueue) full() bool {
	return rq.paused || rq.loaded > maxLoaded/2 || rq.loadedBytes > maxLoadedBytes/2
}

// push adds items to their aggregates. It leaves out parked events that are here already,
// or for which there is no room: the table still has them.
func (s *scheduler) push(items ...*item) {
	if len(items) > 0 {
		s.update(func(now time.Time) { s.admit(items, now) })
	}
}

func (s *scheduler) admit(items []*item, now time.Time) {
	if s.work == nil {
		return
	}
	for _, it := range items {
		rq := s.clerk
		if it.handler != nil {
			rq = it.handler.ready
		}
		if it.Stored() && (s.loaded[it.Stamp.Seq] || rq.paused || rq.loaded >= 2*maxLoaded || rq.loadedBytes >= 2*maxLoadedBytes) {
			continue
		}
		it.arrived, it.counted = now, rq
		s.count(it, 1)
		q, known := s.aggregates[it.LockID]
		if !known {
			q = &aggregateQueue{lockID: it.LockID}
			s.aggregates[q.lockID] = q
		}
		if first := q.insert(it); !known || first && q.in != nil {
			s.offer(q, now)
		}
	}
	s.wakeAt(now.Add(sweepInterval))
}

// count notes that an item has come, with n = 1, or gone, with n = -1.
func (s *scheduler) count(it *item, n int) {
	rq := it.counted
	if !it.Stored() {
		rq.fresh += n
		return
	}
	wasFull := rq.full()
	rq.loaded += n
	rq.loadedBytes += n * len(it.Record.Value)
	if s.loaded[it.Stamp.Seq] = true; n < 0 {
		delete(s.loaded, it.Stamp.Seq)
	}
	if wasFull && !rq.full() {
		s.hungry.Wake()
	}
}

// insert keeps the order of arrival, with two exceptions that save events from being
// parked: parked events go before new ones, and an event goes before the later ones of
// its outbox. It reports whether the item is now the first.
func (q *aggregateQueue) insert(it *item) bool {
	at := len(q.items)
	if it.Stored() {
		if first := slices.IndexFunc(q.items, func(o *item) bool { return !o.Stored() }); first >= 0 {
			at = first
		}
	}
	for place := it.Place(); at > 0 && place.Below(q.items[at-1].Place()); {
		at--
	}
	q.items = slices.Insert(q.items, at, it)
	return at == 0
}

// offer puts an aggregate in the ready queue that its first item needs.
func (s *scheduler) offer(q *aggregateQueue, now time.Time) {
	q.withdraw()
	s.spill(q, now)
	q.in = s.clerk
	if head := q.items[0]; head.callable() {
		q.in = head.handler.ready
	}
	if q.place = q.in.PushBack(q); q.items[0].urgent {
		q.in.MoveToFront(q.place)
	}
}

func (q *aggregateQueue) withdraw() {
	if q.in != nil {
		q.in.Remove(q.place)
		q.in, q.place = nil, nil
	}
}

// wanted says which parked events there is room for. Its Elsewhere is left to the caller.
func (s *scheduler) wanted() park.Wanted {
	s.mu.Lock()
	defer s.mu.Unlock()
	w := park.Wanted{Loaded: slices.Collect(maps.Keys(s.loaded)), Events: maxLoaded, Bytes: maxLoadedBytes}
	for _, sh := range s.shares {
		for _, rq := range sh.queues {
			switch {
			case rq.handler == nil:
			case rq.full():
				w.Full = append(w.Full, rq.handler.Key.String())
			default:
				w.Open = append(w.Open, rq.handler.Key.String())
			}
		}
	}
	return w
}

// trouble returns why the last pass of some aggregate failed, if one did.
func (s *scheduler) trouble() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, q := range s.aggregates {
		if q.err != nil {
			return q.err
		}
	}
	return nil
}

// resume forgets the failures of an outage that is over.
func (s *scheduler) resume() {
	s.update(func(time.Time) {
		s.failures, s.haltedTill = 0, time.Time{}
		for _, q := range s.aggregates {
			q.err = nil
		}
	})
}

package consume

import (
	"container/list"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// maxLanes bounds the advisory locks of one transaction. They come from one
	// table for the whole server, sized at 64 locks a connection by default.
	maxLanes = 50
	// maxScan bounds the search for more lanes of one batch handler.
	maxScan = 1024
	// batchSpacing is the least time between the starts of batches that are not full.
	// Without it, idle workers split a backlog into many small transactions.
	batchSpacing = 4 * time.Millisecond
)

// lockBackoff spaces the tries at a lane that another replica has locked.
var lockBackoff = retry.Policy{Initial: 2 * time.Millisecond, Max: 250 * time.Millisecond}

// lane is the items of one aggregate. At any time it is in queue.ready, with one
// worker, or paused.
type lane struct {
	id    int64
	items []*item
	// narrow: it has parked events, so a pass settles only its first item.
	narrow bool
	// refusals counts the passes in a row that settled nothing.
	refusals int
}

// share is what one worker takes from one lane.
type share struct {
	lane  *lane
	items []*item
}

// queue hands out lanes in the order in which they became ready.
type queue struct {
	mu     sync.Mutex
	signal sync.Cond
	lanes  map[int64]*lane
	ready  list.List
	stored map[int64]int // sequence number to size, of the parked events that are here
	closed bool

	nextBatch time.Time
	spacing   bool // a worker waits for nextBatch, and the others for that worker
}

func newQueue() *queue {
	q := &queue{lanes: map[int64]*lane{}, stored: map[int64]int{}}
	q.signal.L = &q.mu
	return q
}

// push adds items to their lanes.
func (q *queue) push(items ...*item) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, it := range items {
		if it.stored() {
			if _, here := q.stored[it.stamp.Seq]; here {
				continue
			}
			q.stored[it.stamp.Seq] = len(it.Record.Value)
		}
		l := q.lanes[it.Lane]
		if l == nil {
			l = &lane{id: it.Lane}
			q.lanes[l.id] = l
			q.offer(l)
		}
		l.insert(it)
	}
}

// insert keeps the order of arrival, with two exceptions that save events from
// being parked: parked events go before new ones, and an event goes before the
// later ones of its outbox.
func (l *lane) insert(it *item) {
	at := len(l.items)
	if it.stored() {
		if first := slices.IndexFunc(l.items, func(o *item) bool { return !o.stored() }); first >= 0 {
			at = first
		}
	}
	for place := it.Place(); at > 0 && place.Below(l.items[at-1].Place()); {
		at--
	}
	l.items = slices.Insert(l.items, at, it)
}

func (q *queue) offer(l *lane) {
	q.ready.PushBack(l)
	if q.open() {
		q.signal.Signal()
	}
}

// open reports whether an idle worker has something to take.
func (q *queue) open() bool {
	return q.ready.Len() > 0 && !q.spacing || q.ready.Len() >= maxLanes
}

// await returns the item that a worker is to begin with, or nil once the queue is closed.
func (q *queue) await() *item {
	for !q.closed {
		if !q.open() {
			q.signal.Wait()
			continue
		}
		l := laneAt(q.ready.Front())
		pause := time.Until(q.nextBatch)
		if pause <= 0 || !q.couldGrow(l) {
			return l.items[0]
		}
		q.spacing = true
		q.mu.Unlock()
		time.Sleep(pause)
		q.mu.Lock()
		q.spacing = false
	}
	return nil
}

// couldGrow reports whether a batch that begins with the lane has room for events yet to come.
func (q *queue) couldGrow(l *lane) bool {
	head := l.items[0]
	return head.batchable() && head.isNew() && !l.narrow &&
		q.ready.Len() < maxLanes && q.ready.Len()+len(l.items) <= head.handler.BatchSize &&
		!slices.ContainsFunc(l.items, func(it *item) bool { return it.handler != head.handler })
}

// take waits for work, and returns nil once the queue is closed. For a batch
// handler it takes many items of many lanes. For another it takes one item or, to
// triage them, the first of up to width lanes.
func (q *queue) take(width int) []share {
	q.mu.Lock()
	defer q.mu.Unlock()
	head := q.await()
	if head == nil {
		return nil
	}
	fits, room := (*item).isNew, 1
	switch {
	case head.batchable():
		fits, room = (*item).batchable, head.handler.BatchSize
		q.nextBatch = time.Now().Add(batchSpacing)
	case head.isNew():
		room = width
	}
	var shares []share
	for at, scanned := q.ready.Front(), 0; at != nil && room > 0 && len(shares) < maxLanes && scanned < maxScan; scanned++ {
		l, next := laneAt(at), at.Next()
		if first := l.items[0]; first == head || first.handler == head.handler && fits(first) {
			q.ready.Remove(at)
			s := l.cut(room)
			shares, room = append(shares, s), room-len(s.items)
		}
		at = next
	}
	if q.open() {
		q.signal.Signal() // for the lanes that came while a worker was spacing
	}
	return shares
}

func laneAt(e *list.Element) *lane {
	l, _ := e.Value.(*lane)
	return l
}

// cut removes the lane's first item, and up to limit in all for the same batch handler.
func (l *lane) cut(limit int) share {
	n, first := 1, l.items[0]
	for !l.narrow && first.batchable() && n < min(limit, len(l.items)) && l.items[n].handler == first.handler && l.items[n].batchable() {
		n++
	}
	s := share{l, slices.Clone(l.items[:n])}
	clear(l.items[:n])
	l.items = l.items[n:]
	return s
}

// giveBack ends a worker's hold on its lanes. Unsettled items return to the front.
func (q *queue) giveBack(shares []share) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, s := range shares {
		l, taken := s.lane, len(s.items)
		l.narrow = slices.ContainsFunc(s.items, func(it *item) bool { return it.crowded })
		left := slices.DeleteFunc(s.items, func(it *item) bool {
			if it.outcome != unsettled && it.stored() {
				delete(q.stored, it.stamp.Seq)
			}
			return it.outcome != unsettled
		})
		if len(left) > 0 {
			l.items = append(left, l.items...)
		}
		switch {
		case len(l.items) == 0:
			delete(q.lanes, l.id)
		case len(left) < taken:
			l.refusals = 0
			q.offer(l)
		default:
			l.refusals++
			time.AfterFunc(lockBackoff.Delay(l.refusals), func() {
				q.mu.Lock()
				defer q.mu.Unlock()
				q.offer(l)
			})
		}
	}
}

// backlog returns the sequence numbers and total size of the parked events that are here.
func (q *queue) backlog() (seqs []int64, bytes int) {
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, size := range q.stored {
		bytes += size
	}
	return slices.Collect(maps.Keys(q.stored)), bytes
}

func (q *queue) close() {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.closed = true
	q.signal.Broadcast()
}

// Package dispatch decides which handler gets the next free worker. It does no I/O.
//
// Each handler has a Line, in which its leases wait. A worker takes a Task from one line: the
// events of one transaction, or of one job. What is left of a lease then returns to the front
// of its line, so the handlers take turns call by call.
package dispatch

import (
	"slices"
	"sync"
	"time"
)

// Lease is some events of one queue, which are to run in their order.
type Lease interface {
	// Left counts the events that are still to run. With none, the lease is to be given back.
	Left() int
	// Alone reports whether the next of them must have a task to itself.
	Alone() bool
	// Bytes is about how much memory it holds.
	Bytes() int
}

// Part is the next Events of a lease.
type Part[L Lease] struct {
	Lease  L
	Events int

	leasedAt time.Time
}

// Task is what a worker does next.
type Task[L Lease] struct {
	Parts []Part[L]
	// More means that the line has further events for the same worker.
	More bool
}

// Events counts those of all its parts.
func (t Task[L]) Events() (events int) {
	for _, p := range t.Parts {
		events += p.Events
	}
	return events
}

// Worker runs the tasks of one line on one goroutine.
type Worker[L Lease] interface {
	// Run leaves each lease with the events that are still to run.
	Run(Task[L])
	// Close comes after its last task.
	Close()
}

// Dispatcher serves lines that may share Slots. The zero value is ready for use.
type Dispatcher[L Lease] struct {
	mu sync.Mutex
	// demand has the lines in which something waits.
	demand []*Line[L]
	// clock is the busy time of the line that had the last turn. A line that has been idle
	// catches up to it, so it cannot save up a claim to the workers.
	clock time.Duration
}

// Slots are things that calls take in turn, such as a consumer's workers or a pool's connections.
// The lock of their Dispatcher guards them.
type Slots struct {
	size, taken int
	// fair slots are shared by handlers that must not starve each other, and idle counts
	// those that have no call under way.
	fair bool
	idle int
}

// Limit returns n slots that go to whoever comes first.
func Limit(n int) *Slots { return &Slots{size: n} }

// Fair returns n slots of which a busy handler leaves some for the idle ones.
func Fair(n int) *Slots { return &Slots{size: n, fair: true} }

// freeFor returns how many a handler may take. One that has a call under way leaves a slot for
// each idle handler, up to a quarter, so that calls which hang can never hold them all.
func (s *Slots) freeFor(yields bool) int {
	free := s.size - s.taken
	if !s.fair || !yields {
		return free
	}
	return free - min(s.idle, max(1, (s.size+1)/4))
}

// schedule starts all that can start. If own is next, its task is returned instead, for the
// worker that has just finished one.
func (d *Dispatcher[L]) schedule(own *Line[L]) (task Task[L]) {
	now := time.Now()
	for line := d.next(now); line != nil; line = d.next(now) {
		d.clock = max(d.clock, line.busy)
		line.busy = d.clock
		switch {
		case len(line.borrowers) > 0:
			line.lend()
		case line == own && task.Parts == nil:
			task = line.take()
		default:
			first := line.take()
			line.workers.Go(func() { line.work(first) })
		}
	}
	return task
}

// next returns the line with the best claim to a worker: that with the fewest calls under way,
// and then the one that has been busy least.
func (d *Dispatcher[L]) next(now time.Time) (best *Line[L]) {
	d.demand = slices.DeleteFunc(d.demand, func(l *Line[L]) bool {
		l.dropStale(now)
		l.listed = len(l.waiting) > 0 || len(l.borrowers) > 0
		return !l.listed
	})
	for _, l := range d.demand {
		if !l.ready(now) {
			continue
		}
		if best == nil || l.running < best.running || l.running == best.running && l.busy < best.busy {
			best = l
		}
	}
	return best
}

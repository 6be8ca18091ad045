package dispatch

import (
	"context"
	"math"
	"slices"
	"sync"
	"time"
)

// maxWait is how long after it was leased a queue may still begin a call, besides a batch's
// linger. After that it is given back, for another replica or for the end of the line.
const maxWait = time.Second

// Config describes a handler's line.
type Config struct {
	// Slots are all taken by each task.
	Slots []*Slots
	// Yields means that it leaves fair slots to idle handlers. One with its own Concurrency does not.
	Yields bool
	// Size is the most events in a task. A Batch fills up to that, and waits for at most Linger.
	Size   int
	Batch  bool
	Linger time.Duration
	// OpensAt says when it is next worth starting a task.
	OpensAt func() time.Time
}

// Service is what a line needs while its replica runs.
type Service[L Lease] struct {
	// Shared is taken besides the line's own Slots, unless it is nil.
	Shared    *Slots
	NewWorker func() Worker[L]
	// GiveBack gets each lease that is done with. It must not call the Dispatcher.
	GiveBack func(L)
}

// Line is where one handler's leases wait for a worker.
type Line[L Lease] struct {
	d       *Dispatcher[L]
	config  Config
	workers sync.WaitGroup

	// The Dispatcher's lock guards the rest.
	service   *Service[L] // nil unless it is open
	stopping  bool
	waiting   []Part[L] // each with all its lease's events
	borrowers []*borrower
	listed    bool // in the Dispatcher's demand
	timer     *time.Timer

	running  int
	busy     time.Duration // how long its tasks have taken
	perEvent time.Duration // lately; 0 if that is unknown
}

// NewLine returns a line that can be borrowed from, and is not open yet.
func (d *Dispatcher[L]) NewLine(config Config) *Line[L] { return &Line[L]{d: d, config: config} }

// Open makes the line serve leases, and count as an idle handler while it has no call.
func (l *Line[L]) Open(s Service[L]) {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	l.service, l.stopping, l.perEvent = &s, false, 0
	if l.running == 0 {
		l.countIdle(1)
	}
}

// Stop gives back the leases that wait, and has no further task start.
func (l *Line[L]) Stop() {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	l.stopping = true
	l.dropStale(time.Now())
}

// Close comes after Stop, and waits for the tasks that are under way.
func (l *Line[L]) Close() {
	l.workers.Wait()
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	if l.running == 0 {
		l.countIdle(-1)
	}
	if l.timer != nil {
		l.timer.Stop()
	}
	l.service = nil
	l.d.schedule(nil)
}

// Push adds leases to the end of the line, and starts what can start. With none it only does the
// latter, and so gives back those that have waited too long.
func (l *Line[L]) Push(leases ...L) {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	if l.service == nil {
		return // it has been closed, and the replica gives back all its leases when it leaves
	}
	now := time.Now()
	for _, lease := range leases {
		l.waiting = append(l.waiting, Part[L]{Lease: lease, Events: lease.Left(), leasedAt: now})
	}
	l.list()
	l.d.schedule(nil)
}

func (l *Line[L]) list() {
	if !l.listed {
		l.listed = true
		l.d.demand = append(l.d.demand, l)
	}
}

// dropStale gives back the leases that may no longer begin a call.
func (l *Line[L]) dropStale(now time.Time) {
	l.waiting = slices.DeleteFunc(l.waiting, func(p Part[L]) bool {
		stale := l.stopping || now.Sub(p.leasedAt) > maxWait+l.config.Linger
		if stale {
			l.service.GiveBack(p.Lease)
			l.perEvent = 0 // the estimate has proved wrong
		}
		return stale
	})
}

// free returns how many more tasks the slots allow.
func (l *Line[L]) free() int {
	free := math.MaxInt
	for _, s := range l.config.Slots {
		free = min(free, s.freeFor(l.config.Yields && l.running > 0))
	}
	if l.service != nil && l.service.Shared != nil {
		free = min(free, l.service.Shared.freeFor(false))
	}
	return max(free, 0)
}

// ready reports whether something in the line can start. If only time stands in the way, it sets a timer.
func (l *Line[L]) ready(now time.Time) bool {
	if l.free() == 0 {
		return false
	}
	if len(l.borrowers) > 0 {
		return true
	}
	at := l.config.OpensAt()
	if filled := l.waiting[0].leasedAt.Add(l.config.Linger); l.filling() && filled.After(at) {
		at = filled
	}
	if !at.After(now) {
		return true
	}
	if l.timer == nil {
		l.timer = time.AfterFunc(at.Sub(now), func() { l.Push() })
	} else {
		l.timer.Reset(at.Sub(now))
	}
	return false
}

// filling reports whether the next task is a batch that has room for more events.
func (l *Line[L]) filling() bool {
	return l.config.Batch && !l.waiting[0].Lease.Alone() && l.waitingEvents() < l.config.Size && l.waitingBytes() < maxBytes
}

func (l *Line[L]) waitingEvents() (events int) {
	for _, p := range l.waiting {
		events += p.Events
	}
	return events
}

// take makes a task of the front of the line. Events that could each have a worker share a
// transaction only if they are a batch.
func (l *Line[L]) take() Task[L] {
	var task Task[L]
	gathers := l.config.Batch || len(l.waiting) > l.free()
	room := l.config.Size
	for _, p := range l.waiting {
		alone := p.Lease.Alone()
		if room == 0 || len(task.Parts) > 0 && (alone || !gathers) {
			break
		}
		if alone {
			room = 1
		}
		task.More = p.Events > room
		p.Events = min(p.Events, room)
		room -= p.Events
		task.Parts = append(task.Parts, p)
	}
	l.waiting = slices.Delete(l.waiting, 0, len(task.Parts))
	task.More = task.More || len(l.waiting) > 0
	l.occupy(1, l.service.Shared)
	return task
}

// occupy takes one of each of the line's slots, or with -1 frees one.
func (l *Line[L]) occupy(n int, shared *Slots) {
	wasIdle := l.running == 0
	l.running += n
	for _, s := range l.config.Slots {
		s.taken += n
	}
	if shared != nil {
		shared.taken += n
	}
	if l.service != nil && (wasIdle || l.running == 0) {
		l.countIdle(-n)
	}
}

func (l *Line[L]) countIdle(n int) {
	for _, s := range l.config.Slots {
		s.idle += n
	}
}

// work runs a task, and then those that the line gets next in a row.
func (l *Line[L]) work(task Task[L]) {
	worker := l.service.NewWorker()
	defer worker.Close()
	for task.Parts != nil {
		before := eventsLeft(task)
		began := time.Now()
		worker.Run(task)
		task = l.finish(task, before-eventsLeft(task), time.Since(began))
	}
}

func eventsLeft[L Lease](task Task[L]) (events int) {
	for _, p := range task.Parts {
		events += p.Lease.Left()
	}
	return events
}

func (l *Line[L]) finish(task Task[L], used int, took time.Duration) (next Task[L]) {
	l.d.mu.Lock()
	defer l.d.mu.Unlock()
	l.occupy(-1, l.service.Shared)
	l.busy += took

	var unfinished []Part[L]
	for _, p := range task.Parts {
		p.Events = p.Lease.Left()
		if p.Events == 0 {
			l.service.GiveBack(p.Lease)
		} else {
			unfinished = append(unfinished, p)
		}
	}
	l.waiting = slices.Insert(l.waiting, 0, unfinished...)
	if used > 0 {
		l.measure(took / time.Duration(min(used, task.Events())))
	}
	l.list()
	return l.d.schedule(l)
}

// borrower is a goroutine that waits to make a call of the line's handler by itself.
type borrower struct {
	granted chan struct{}
	shared  *Slots
}

// Borrow waits for the slots of one call, ahead of the line's leases.
func (l *Line[L]) Borrow(ctx context.Context) (giveBack func(), err error) {
	b := &borrower{granted: make(chan struct{})}
	l.d.mu.Lock()
	l.borrowers = append(l.borrowers, b)
	l.list()
	l.d.schedule(nil)
	l.d.mu.Unlock()

	giveBack = func() {
		l.d.mu.Lock()
		defer l.d.mu.Unlock()
		if at := slices.Index(l.borrowers, b); at >= 0 {
			l.borrowers = slices.Delete(l.borrowers, at, at+1)
			return
		}
		l.occupy(-1, b.shared)
		l.d.schedule(nil)
	}
	select {
	case <-b.granted:
		return giveBack, nil
	case <-ctx.Done():
		giveBack()
		return nil, ctx.Err()
	}
}

func (l *Line[L]) lend() {
	b := l.borrowers[0]
	l.borrowers = slices.Delete(l.borrowers, 0, 1)
	if l.service != nil {
		b.shared = l.service.Shared
	}
	l.occupy(1, b.shared)
	close(b.granted)
}

package dispatch_test

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/dispatch"
)

type lease struct {
	left       int
	alone      bool
	eventBytes int
}

func (l *lease) Left() int   { return l.left }
func (l *lease) Alone() bool { return l.alone }

func (l *lease) Bytes() int { return l.left * l.eventBytes }

func leases(n, events int) []*lease {
	all := make([]*lease, n)
	for i := range all {
		all[i] = &lease{left: events}
	}
	return all
}

// handler is a line whose every task takes the same time.
type handler struct {
	*dispatch.Line[*lease]
	takes time.Duration

	mu        sync.Mutex
	opensAt   time.Time
	running   int
	sizes     []int
	givenBack []*lease
}

func open(t *testing.T, d *dispatch.Dispatcher[*lease], takes time.Duration, config dispatch.Config) *handler {
	h := &handler{takes: takes}
	config.Size = max(config.Size, 1)
	config.OpensAt = func() time.Time { return h.opensAt }
	h.Line = d.NewLine(config)
	h.Open(dispatch.Service[*lease]{
		NewWorker: func() dispatch.Worker[*lease] { return worker{h} },
		GiveBack:  func(l *lease) { h.change(func() { h.givenBack = append(h.givenBack, l) }) },
	})
	t.Cleanup(func() {
		h.Stop()
		h.Close()
	})
	return h
}

func (h *handler) change(do func()) {
	h.mu.Lock()
	defer h.mu.Unlock()
	do()
}

func (h *handler) expect(t *testing.T, running, givenBack int) {
	t.Helper()
	synctest.Wait()
	h.change(func() {
		if h.running != running || len(h.givenBack) != givenBack {
			t.Errorf("%d tasks run and %d leases are given back, want %d and %d", h.running, len(h.givenBack), running, givenBack)
		}
	})
}

type worker struct{ *handler }

func (worker) Close() {}

func (w worker) Run(task dispatch.Task[*lease]) {
	size := 0
	for _, part := range task.Parts {
		size += part.Events
		part.Lease.left -= part.Events
	}
	w.change(func() { w.running, w.sizes = w.running+1, append(w.sizes, size) })
	time.Sleep(w.takes)
	w.change(func() { w.running-- })
}

func TestAHandlerThatHangsLeavesAWorkerToEachIdleOne(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dispatch.Dispatcher[*lease]
		config := dispatch.Config{Slots: []*dispatch.Slots{dispatch.Fair(8)}, Yields: true}
		hanging, quick := open(t, &d, time.Hour, config), open(t, &d, time.Millisecond, config)
		hanging.Push(leases(20, 1)...)
		hanging.expect(t, 7, 0)
		quick.Push(leases(20, 1)...)
		time.Sleep(100 * time.Millisecond)
		quick.expect(t, 0, 20)
	})
}

func TestALeaseThatCannotBeginSoonIsGivenBackUnrun(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dispatch.Dispatcher[*lease]
		h := open(t, &d, time.Hour, dispatch.Config{Slots: []*dispatch.Slots{dispatch.Limit(2)}})
		h.Push(leases(5, 1)...)
		time.Sleep(2 * time.Second)
		h.Push()
		h.expect(t, 2, 3)
		if room := h.Room(); room.Events != 0 || h.givenBack[0].left != 1 {
			t.Errorf("there is room for %d, and a lease has %d events left", room.Events, h.givenBack[0].left)
		}
	})
}

func TestRoomIsWhatCanBeginSoon(t *testing.T) {
	for takes, want := range map[time.Duration]dispatch.Room{
		time.Minute:           {Events: 4, Run: 1, FreeWorkers: 4},
		10 * time.Millisecond: {Events: 84, Run: 20, FreeWorkers: 4},
	} {
		synctest.Test(t, func(t *testing.T) {
			var d dispatch.Dispatcher[*lease]
			h := open(t, &d, takes, dispatch.Config{Slots: []*dispatch.Slots{dispatch.Limit(4)}})
			if room := h.Room(); room != (dispatch.Room{Events: 4, Run: 1, FreeWorkers: 4}) {
				t.Errorf("before any call the room is %+v", room)
			}
			h.Push(leases(1, 1)...)
			time.Sleep(2 * takes)
			if room := h.Room(); room != want {
				t.Errorf("for calls of %s the room is %+v, want %+v", takes, room, want)
			}
		})
	}
}

func TestABatchFillsUpLingersAndLeavesOutAnEventThatMustBeAlone(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dispatch.Dispatcher[*lease]
		h := open(t, &d, time.Millisecond, dispatch.Config{Slots: []*dispatch.Slots{dispatch.Limit(1)}, Size: 10, Batch: true, Linger: time.Minute})
		h.Push(leases(2, 4)...)
		time.Sleep(time.Second)
		h.expect(t, 0, 0)
		h.Push(&lease{left: 4}, &lease{left: 1, alone: true})
		time.Sleep(time.Minute + time.Second/2)
		h.expect(t, 0, 4)
		if want := []int{10, 2, 1}; !slices.Equal(h.sizes, want) {
			t.Errorf("the tasks had %v events, want %v", h.sizes, want)
		}
	})
}

func TestLargeRecordsFillALineAndABatchEarly(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dispatch.Dispatcher[*lease]
		h := open(t, &d, time.Hour, dispatch.Config{Slots: []*dispatch.Slots{dispatch.Limit(2)}, Size: 1000, Batch: true, Linger: time.Minute})
		h.opensAt = time.Now().Add(time.Second)
		h.Push(&lease{left: 40, eventBytes: 1 << 20})
		if room := h.Room(); room.Events != 0 {
			t.Errorf("there is room for %d more", room.Events)
		}
		time.Sleep(time.Second)
		h.expect(t, 1, 0)
	})
}

func TestAClosedGateHoldsLeasesUntilItOpens(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dispatch.Dispatcher[*lease]
		h := open(t, &d, time.Hour, dispatch.Config{Slots: []*dispatch.Slots{dispatch.Limit(2)}})
		h.opensAt = time.Now().Add(500 * time.Millisecond)
		h.Push(leases(1, 1)...)
		h.expect(t, 0, 0)
		time.Sleep(500 * time.Millisecond)
		h.expect(t, 1, 0)
	})
}

func TestABorrowerThatGivesUpTakesNoSlot(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var d dispatch.Dispatcher[*lease]
		h := open(t, &d, time.Hour, dispatch.Config{Slots: []*dispatch.Slots{dispatch.Limit(1)}})
		giveBack, err := h.Borrow(t.Context())
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := h.Borrow(ctx); err == nil {
			t.Error("two have borrowed one slot")
		}
		h.Push(leases(1, 1)...)
		h.expect(t, 0, 0)
		giveBack()
		h.expect(t, 1, 0)
	})
}

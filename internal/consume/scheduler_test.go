package consume

import (
	"context"
	"fmt"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

// desk is a scheduler whose passes need no database: a call takes its handler's Timeout.
type desk struct {
	*scheduler
	began time.Time

	tally  sync.Mutex
	done   map[*Handler]int
	doneAt map[*Handler]time.Duration
	queued int
	sizes  []int
}

// newDesk must be called in a synctest bubble.
func newDesk(t *testing.T, pool *poolSlots, workers int, handlers ...*Handler) *desk {
	d := &desk{scheduler: newScheduler(pool, workers), began: time.Now(), done: map[*Handler]int{}, doneAt: map[*Handler]time.Duration{}}
	for _, h := range handlers {
		d.add([]*Handler{h})
	}
	d.open(d.pretend, retry.NewSignal())
	t.Cleanup(d.close)
	return d
}

func (d *desk) pretend(t *turn) {
	for ; t != nil; t = d.finish(t, nil) {
		if t.handler != nil {
			time.Sleep(t.handler.Timeout)
		}
		d.tally.Lock()
		d.sizes = append(d.sizes, len(t.parts[0]))
		for _, items := range t.parts {
			for _, it := range items {
				if it.outcome = Handled; it.errand == toQueue {
					it.outcome = Queued
					d.queued++
					continue
				}
				d.done[it.handler]++
				d.doneAt[it.handler] = time.Since(d.began)
			}
		}
		d.tally.Unlock()
	}
}

// offerAll gives n events of h, in as many aggregates or, for a lock id other than 0, all in that one.
func (d *desk) offerAll(h *Handler, n int, lockID int64) {
	items := make([]*item, n)
	for i := range items {
		items[i] = &item{handler: h}
		items[i].Record.Topic, items[i].Record.Key = strings.TrimSuffix(h.Topic, "*"), []byte("key")
		if items[i].LockID = lockID; lockID == 0 {
			items[i].LockID = int64(h.Major)<<32 + int64(i) + 1
		}
	}
	d.push(items...)
}

func (d *desk) after(wait time.Duration, h *Handler) (done int, last time.Duration) {
	time.Sleep(wait)
	synctest.Wait()
	d.tally.Lock()
	defer d.tally.Unlock()
	return d.done[h], d.doneAt[h]
}

// taking returns the nth handler, on a topic of its own.
func taking(n int, call time.Duration) *Handler {
	return &Handler{Handler: route.Handler{Key: route.Key{Topic: fmt.Sprint("topic", n), Major: n}}, Limits: Limits{Timeout: call}}
}

func connections(n int) *poolSlots { return &poolSlots{connections: slots{size: n}} }

func TestHangingHandlersStarveNoOther(t *testing.T) {
	for name, c := range map[string]struct {
		connections, hanging int
		apart                bool // the healthy handler is another consumer's
		within               time.Duration
	}{
		"the default pool":         {3, 1, false, time.Second},
		"a large pool":             {40, 3, false, time.Second},
		"another consumer":         {3, 1, true, time.Second},
		"one connection":           {1, 1, false, 32 * time.Second},
		"as many as there is room": {3, 3, false, 62 * time.Second},
	} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				pool, healthy := connections(c.connections), taking(9, 10*time.Millisecond)
				var handlers []*Handler
				for n := range c.hanging {
					handlers = append(handlers, taking(n+1, 30*time.Second))
				}
				var d, other *desk
				if c.apart {
					d, other = newDesk(t, pool, 16, handlers...), newDesk(t, pool, 16, healthy)
				} else {
					d = newDesk(t, pool, 16, append(handlers, healthy)...)
					other = d
				}
				for _, h := range handlers {
					d.offerAll(h, 200, 0)
				}
				other.offerAll(healthy, 20, 0)
				if done, _ := other.after(c.within, healthy); done != 20 {
					t.Errorf("%d of 20 healthy events were handled in %s", done, c.within)
				}
			})
		})
	}
}

func TestALoneHandlerGetsEveryWorkerUnlessItAsksForFewer(t *testing.T) {
	for concurrency, want := range map[int]int{0: 16, 5: 5, 100: 16} {
		synctest.Test(t, func(t *testing.T) {
			h := taking(1, time.Second)
			h.Concurrency = concurrency
			d := newDesk(t, connections(40), 16, h)
			d.offerAll(h, 200, 0)
			if done, _ := d.after(time.Second, h); done != want {
				t.Errorf("Concurrency %d made %d calls at once, want %d", concurrency, done, want)
			}
		})
	}
}

func TestOnlyABacklogThatHidesSomethingIsParked(t *testing.T) {
	for name, c := range map[string]struct {
		lockID        int64
		topic, others string
		parked        bool
	}{
		"spread out":            {0, "a", "b", false},
		"one hot aggregate":     {7, "a", "b", true},
		"before another's type": {0, "a", "a", true},
		"before a pattern's":    {0, "a", "a*", true},
		"of a pattern":          {0, "a*", "a", true},
	} {
		synctest.Test(t, func(t *testing.T) {
			h, other := taking(1, 100*time.Millisecond), taking(2, 0)
			h.Topic, other.Topic = c.topic, c.others
			d := newDesk(t, connections(3), 16, h, other)
			d.offerAll(h, 1000, c.lockID)
			done, _ := d.after(patience+time.Second, h)
			if c.parked && done+d.queued != 1000 || !c.parked && d.queued > 0 {
				t.Errorf("%s: %d of 1000 were handled and %d parked", name, done, d.queued)
			}
		})
	}
}

func TestOnlyBatchesThatCouldGrowAreSpaced(t *testing.T) {
	for name, c := range map[string]struct {
		batchSize, events, taken int
		waited                   time.Duration
	}{
		"room for more": {3, 2, 2, batchSpacing},
		"full":          {3, 3, 3, 0},
		"no batch":      {0, 1, 1, 0},
	} {
		synctest.Test(t, func(t *testing.T) {
			h := taking(1, 0)
			h.BatchSize = c.batchSize
			d := newDesk(t, connections(3), 16, h)
			d.offerAll(h, 1, 1)
			d.after(0, h)
			d.offerAll(h, c.events, 2)
			if _, last := d.after(time.Second, h); d.sizes[1] != c.taken || last != c.waited {
				t.Errorf("%s: took %d after %s, want %d after %s", name, d.sizes[1], last, c.taken, c.waited)
			}
		})
	}
}

func TestABorrowerThatGivesUpLeavesNoTrace(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		s := newScheduler(connections(1), 1)
		giveBack, err := s.borrow(t.Context(), s.guests)
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, second := s.borrow(ctx, s.guests); err != nil || second == nil {
			t.Fatalf("two borrowers of one connection got %v and %v", err, second)
		}
		giveBack()
		if s.connections.taken != 0 || len(s.schedulers) != 0 {
			t.Errorf("%d connections are taken, and the pool knows %d consumers", s.connections.taken, len(s.schedulers))
		}
	})
}

// However slow the clerk, it gets about as many to check as the workers have had to park.
func TestEventsThatMustWaitAreCheckedTogetherAndFewOthersWithThem(t *testing.T) {
	const events, workers = 2000, 16
	for _, waiting := range []int64{events, 100, 2} {
		synctest.Test(t, func(t *testing.T) {
			h := taking(0, time.Millisecond)
			d := &desk{scheduler: newScheduler(connections(workers), workers)}
			d.add([]*Handler{h})
			var alone, inVain, ended atomic.Int64
			d.open(func(t *turn) {
				for ; t != nil; t = d.finish(t, nil) {
					time.Sleep(time.Duration(len(t.parts)) * time.Millisecond)
					for _, items := range t.parts {
						switch it := items[0]; {
						case it.LockID <= waiting:
							it.outcome = Waiting
							if ended.Add(1); t.handler != nil {
								alone.Add(1)
							}
						case t.handler == nil:
							it.errand, it.checked = toRun, true
							inVain.Add(1)
						default:
							it.outcome = Handled
							ended.Add(1)
						}
					}
				}
			}, retry.NewSignal())
			d.offerAll(h, events, 0)
			time.Sleep(time.Minute)
			d.close()
			if ended.Load() != events || alone.Load() > waiting/2+2*workers || inVain.Load() > waiting {
				t.Errorf("with %d that wait: %d ended, %d were parked alone, and %d checked in vain", waiting, ended.Load(), alone.Load(), inVain.Load())
			}
		})
	}
}

package consume

import (
	"sync"
	"sync/atomic"

	"github.com/kazmaps/eventkit/envelope"
)

// watchedCalls is as many records as a partition has unacknowledged. An event that was
// running at a crash is among the first so many that are called after it.
const watchedCalls = 1024

// crashWatch says which transactional calls record their start. That costs a commit, so it
// is done only for a while after some replica of the group may have crashed.
type crashWatch struct {
	armed atomic.Bool
	mu    sync.Mutex
	calls map[partition]int // the zero partition stands for the parked table
}

func (w *crashWatch) arm() {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.calls = map[partition]int{}
	w.armed.Store(true)
}

func (w *crashWatch) covers(it *item) bool { return w.armed.Load() && w.count(it, 0) < watchedCalls }

func (w *crashWatch) count(it *item, more int) int {
	w.mu.Lock()
	defer w.mu.Unlock()
	var source partition
	if !it.Stored() {
		source = it.partition()
	}
	w.calls[source] += more
	return w.calls[source]
}

// recordStarts queues the starts that the pass's calls lack, and reports whether there are
// any. They must be committed before the calls begin.
func (p *pass) recordStarts() (lacking bool) {
	for _, it := range p.runs {
		if it.start == "" && p.turn.mode == forGroup && (p.watched[it] || it.history.Crashes > 0) {
			it.start = envelope.NewID()
			lacking = true
			p.tx.Start(it.ID, it.start, p.replica, 0)
			if p.watched[it] {
				p.watch.count(it, 1)
			}
		}
	}
	return lacking
}

// suspects keeps the events that were running at crashes apart, in all the process's
// consumers, so that a further crash can be only one's. After one crash they still run
// together: most crashes are nobody's fault, and their jobs must not queue behind each other.
var suspects sync.RWMutex

// admitSuspect reports whether the item may run now.
func (p *pass) admitSuspect(it *item) bool {
	crashes := it.history.Crashes
	switch {
	case crashes == 0 || it.endSuspect != nil:
	case it.Lease != "": // its job was admitted, and now completes
	case p.turn.handler.Job == nil && (len(p.turn.parts) > 1 || len(p.turn.parts[0]) > 1):
		it.alone = true
		return false
	case crashes == 1 && suspects.TryRLock():
		it.endSuspect = suspects.RUnlock
	case crashes > 1 && suspects.TryLock():
		it.endSuspect = suspects.Unlock
	default:
		return false
	}
	return true
}

// withdrawStart says that the item is not running, if no pass has said so.
func (e *Engine) withdrawStart(it *item) {
	if it.endSuspect != nil {
		it.endSuspect()
		it.endSuspect = nil
	}
	// A job keeps its lease until its end is recorded.
	if it.start != "" && (it.Lease == "" || it.outcome != pending) {
		e.keep(func(l *leases) { l.withdrawn = append(l.withdrawn, it.start) })
		it.start = ""
	}
}

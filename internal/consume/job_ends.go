package consume

import (
	"slices"
	"sync"

	"github.com/kazmaps/eventkit/internal/consume/park"
)

// jobEnds lets the jobs that end at about the same time share a pass.
type jobEnds struct {
	writer  chan struct{} // held by the job that makes it
	mu      sync.Mutex
	waiting []jobEnd
}

type jobEnd struct {
	item  *item
	tried chan struct{}
}

// recordWithOthers returns once a pass has tried to record the item's ending. If the item is
// then still pending, its job tries alone, and so learns of any failure.
func (e *Engine) recordWithOthers(t *turn, it *item) {
	ends, tried := &e.ends, make(chan struct{})
	ends.mu.Lock()
	ends.waiting = append(ends.waiting, jobEnd{it, tried})
	ends.mu.Unlock()
	for {
		select {
		case <-tried:
			return
		case ends.writer <- struct{}{}:
		}
		ends.mu.Lock()
		taken := slices.Clone(ends.waiting[:min(len(ends.waiting), park.MaxLocks)])
		ends.waiting = slices.Delete(ends.waiting, 0, len(taken))
		ends.mu.Unlock()
		shared := &turn{ctx: t.ctx, startCtx: t.startCtx}
		for _, end := range taken {
			shared.parts = append(shared.parts, []*item{end.item})
		}
		if len(taken) > 0 && e.perform(shared) == nil {
			e.scheduler.push(shared.woken...)
		}
		for _, end := range taken {
			close(end.tried)
		}
		<-ends.writer
	}
}

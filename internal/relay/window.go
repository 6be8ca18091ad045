package relay

import (
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// row is one record of the outbox.
type row struct {
	outboxdb.Record
	outboxdb.Failure
	cause error

	// follows is set while the row is with a sender right behind the one before it.
	follows bool
	// blocked is set if outbox_failures names this row.
	blocked bool
}

// usage measures rows in memory.
type usage struct{ rows, bytes int }

func (u usage) plus(v usage) usage     { return usage{u.rows + v.rows, u.bytes + v.bytes} }
func (u usage) times(n int) usage      { return usage{u.rows * n, u.bytes * n} }
func (u usage) below(limit usage) bool { return u.rows < limit.rows && u.bytes < limit.bytes }

// chain is the loaded rows of one aggregate, in order. Only its first row, or a run from
// there, is ever with a sender, and the next only once all that is acknowledged.
type chain struct {
	rows  []*row
	bytes int
}

// minRun is the shortest run that is worth sending as one.
const minRun = 8

// window holds rows from the moment they are read until they are deleted.
type window struct {
	mu     sync.Mutex
	chains map[string]*chain
	ready  []*row  // first rows that no sender has
	sent   []int64 // acknowledged, and not yet deleted
	// The reader must record these in Postgres. Their chains stand still until it has.
	failed, mended []*row
	lastSuccess    time.Time

	hasReady, hasSent, hasRoom, hasOutcomes retry.Signal
}

func newWindow() *window {
	return &window{
		chains:   map[string]*chain{},
		hasReady: retry.NewSignal(), hasSent: retry.NewSignal(), hasRoom: retry.NewSignal(), hasOutcomes: retry.NewSignal(),
	}
}

// load appends rows to their aggregates' chains.
func (w *window) load(rows []*row) {
	if len(rows) == 0 {
		return
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range rows {
		c := w.chains[r.Aggregate]
		if c == nil {
			c = &chain{}
			w.chains[r.Aggregate] = c
			w.ready = append(w.ready, r)
		}
		c.rows = append(c.rows, r)
		c.bytes += r.Size()
	}
	w.hasReady.Wake()
}

func (w *window) holds(aggregate string) bool {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.chains[aggregate] != nil
}

// take gives a sender up to limit rows, each of another aggregate. If that leaves most of
// the limit unused, each brings the run of rows behind it that go to the same topic, and
// so to the same partition, where a BatchPublisher keeps their order.
func (w *window) take(limit int) []*row {
	w.mu.Lock()
	defer w.mu.Unlock()
	n := min(limit, len(w.ready))
	rows := make([]*row, 0, n)
	for _, first := range w.ready[:n] {
		rows = append(rows, first)
		if run := limit / n; run >= minRun && !first.blocked {
			behind := w.chains[first.Aggregate].rows[1:]
			for _, r := range behind[:min(run-1, len(behind))] {
				if r.Topic != first.Topic {
					break
				}
				r.follows = true
				rows = append(rows, r)
			}
		}
	}
	clear(w.ready[:n])
	w.ready = w.ready[n:]
	if len(w.ready) > 0 {
		w.hasReady.Wake()
	}
	return rows
}

// putBack returns taken rows, to be sent again. The caller goes on to take.
func (w *window) putBack(rows []*row) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.ready = append(w.ready, rows...)
}

// acknowledge frees the successors of taken rows, and returns when the broker last
// acknowledged anything. The caller goes on to take.
func (w *window) acknowledge(rows []*row) (lastSuccess time.Time) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range rows {
		if r.blocked {
			w.mended = append(w.mended, r)
			w.hasOutcomes.Wake()
			continue
		}
		w.sent = append(w.sent, r.ID)
		c := w.chains[r.Aggregate]
		c.rows[0] = nil
		c.bytes -= r.Size()
		if c.rows = c.rows[1:]; len(c.rows) == 0 {
			delete(w.chains, r.Aggregate)
		} else if !c.rows[0].follows {
			w.ready = append(w.ready, c.rows[0])
		}
	}
	if len(rows) > 0 {
		w.lastSuccess = time.Now()
		w.hasSent.Wake()
	}
	return w.lastSuccess
}

// fail hands a taken row to the reader, to be set aside with its successors.
func (w *window) fail(r *row) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.failed = append(w.failed, r)
	w.hasOutcomes.Wake()
}

// discarded hands the reader a blocked row that is no longer in the outbox.
func (w *window) discarded(r *row) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.chains[r.Aggregate] = &chain{rows: []*row{r}}
	w.mended = append(w.mended, r)
	w.hasOutcomes.Wake()
}

func (w *window) outcomes() (failed, mended []*row) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.failed), slices.Clone(w.mended)
}

// recorded drops the chains of so many of the rows that outcomes returned.
func (w *window) recorded(failed, mended int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for _, r := range slices.Concat(w.failed[:failed], w.mended[:mended]) {
		delete(w.chains, r.Aggregate)
	}
	w.failed, w.mended = slices.Delete(w.failed, 0, failed), slices.Delete(w.mended, 0, mended)
}

func (w *window) sentIDs() []int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Clone(w.sent)
}

// deleted forgets so many of the ids that sentIDs returned.
func (w *window) deleted(n int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.sent = slices.Delete(w.sent, 0, n)
	w.hasRoom.Wake()
}

// idsAbove returns the ids that a read from mark must leave out.
func (w *window) idsAbove(mark int64) []int64 {
	w.mu.Lock()
	defer w.mu.Unlock()
	ids := []int64{}
	for _, c := range w.chains {
		for i := len(c.rows) - 1; i >= 0 && c.rows[i].ID > mark; i-- {
			ids = append(ids, c.rows[i].ID)
		}
	}
	for _, id := range w.sent {
		if id > mark {
			ids = append(ids, id)
		}
	}
	return ids
}

// measure calls each with the size of every chain, and returns how many rows await deletion.
func (w *window) measure(each func(aggregate string, size usage)) (sent int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	for aggregate, c := range w.chains {
		each(aggregate, usage{len(c.rows), c.bytes})
	}
	return len(w.sent)
}

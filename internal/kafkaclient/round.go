package kafkaclient

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
)

// watchInterval is how often a round that has no answer yet looks for the reason.
const watchInterval = 250 * time.Millisecond

var errUnanswered = errors.New("the broker has not answered")

// round is some records of a call, handed to one writer together.
type round struct {
	writer *writer
	items  []*item
	began  time.Time
	took   time.Duration

	mu      sync.Mutex
	results []error
	// waiting says where each item was sent, until it is answered. It is nil once the round is over.
	waiting []*source
	left    int
}

// send returns a round that is over, in which every item has a result.
func (p *Producer) send(ctx context.Context, w *writer, items []*item) *round {
	r := &round{
		writer: w, items: items, began: time.Now(),
		results: slices.Repeat([]error{errUnanswered}, len(items)), waiting: make([]*source, len(items)), left: len(items),
	}
	ctx, end := context.WithCancel(ctx)
	defer end()
	recordCtx, withdraw := context.WithCancel(context.Background())
	records := make([]kgo.Record, len(items)) // franz-go changes them, even after we give up
	for i, it := range items {
		records[i] = it.record
		r.waiting[i] = it.to
	}
	for i := range records {
		w.Produce(recordCtx, &records[i], func(_ *kgo.Record, err error) {
			if r.answer(i, err) {
				end()
			}
		})
	}
	watching := time.AfterFunc(watchInterval, func() {
		p.watch(ctx, r)
		end()
	})
	defer watching.Stop()
	_ = w.Flush(ctx) // it fails only when ctx ends
	<-ctx.Done()

	if r.close() == 0 {
		withdraw()
		return r
	}
	// Withdrawing records fails the other callers' in their partitions, which are then sent
	// again and may be repeated. So those of an impatient caller get a moment to arrive.
	time.AfterFunc(watchInterval-r.took, withdraw)
	if w.lane.kind != shared {
		w.retire() // or a refusal of these records could fall on the next call's
	}
	return r
}

// answer reports whether the round has all its answers now.
func (r *round) answer(index int, err error) (complete bool) {
	if err != nil {
		r.writer.links.noteFailedRecord()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.waiting == nil {
		return false
	}
	r.results[index] = err
	r.waiting[index] = nil
	r.left--
	return r.left == 0
}

// close stops taking answers, and returns how many are missing.
func (r *round) close() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.waiting = nil
	r.took = time.Since(r.began)
	return r.left
}

// explain gives each unanswered record the result that it keeps if no answer comes, and
// returns them.
func (r *round) explain(why func(*source) error) (reasons []error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for i, to := range r.waiting {
		if to != nil {
			r.results[i] = why(to)
			reasons = append(reasons, r.results[i])
		}
	}
	return reasons
}

// watch follows a round that is slow, since franz-go retries a broken connection in silence
// and for ever. It returns when waiting for the unanswered records is of no more use. While
// the whole cluster is away, there is nothing better to do than to wait.
func (p *Producer) watch(ctx context.Context, r *round) {
	links := r.writer.links
	var giveUpAt time.Time
	for ; ctx.Err() == nil; retry.Sleep(ctx, watchInterval) {
		// The leader may have been deposed without knowing it, and then it names no successor.
		r.writer.ForceMetadataRefresh()
		reasons := r.explain(func(to *source) error { return links.diagnose(to.leader, r.began) })
		switch {
		case len(reasons) == 0:
			return
		case slices.Contains(reasons, errStalled):
			r.writer.retire()
			return
		case slices.Contains(reasons, errUnanswered):
			giveUpAt = time.Time{}
		case slices.Contains(reasons, errHangsUp):
			return
		case !giveUpAt.IsZero() && time.Now().After(giveUpAt):
			return
		case giveUpAt.IsZero() && p.clusterAnswers(ctx):
			// It may have come back just now, so franz-go gets time to try the leaders once more.
			giveUpAt = time.Now().Add(backoff.Max)
		}
		if time.Since(r.began) > quietFor && !links.answeredWithin(quietFor) {
			p.outage.Observe(ctx, reasons[0])
		}
	}
}

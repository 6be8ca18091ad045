package consume

import (
	"context"
	"strings"
	"sync"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// admit is the short way for a new event whose predecessors this process has just
// handled: one small statement locks, checks and claims. It changes no outcome, only
// the cost: whatever it does not admit goes the long way, in the same transaction.
func (p *pass) admit(ctx context.Context, it *item) (bool, error) {
	rt, h := it.route, it.handler
	plain := it.isNew() && !it.crowded && it.set == p.set && h != nil && rt.Err == nil && !rt.Skip && rt.Better == route.Key{} &&
		!rt.Envelope.OccurredAt.Before(h.StartAt) &&
		// Without it, a parked copy may be in another lane.
		it.Record.Headers[envelope.HeaderAggregateID] != ""
	if !plain {
		return false, nil
	}
	// A handler that another replica has just registered matters only if it could take this
	// event over, or is that of a predecessor.
	var generation int64
	if h.Type == route.AnyType || it.Record.Header(envelope.HeaderSchemaVersions) != "" {
		generation = p.set.Generation
	}
	for _, entry := range rt.After {
		switch {
		case !p.set.Handles(entry):
			generation = p.set.Generation
		case !p.recent.has(entry.ID):
			return false, nil
		}
	}
	admitted, err := p.tx.Admit(ctx, &it.Event, generation, p.idleLimit())
	if it.crowded = !admitted; admitted && err == nil {
		p.runs = append(p.runs, it)
		p.settle(it, Handled)
	}
	return admitted, err
}

// recentIDs is how many ids a recent is sure to remember.
const recentIDs = 8192

// recent holds the ids of the events that were handled last.
type recent struct {
	mu           sync.Mutex
	newer, older map[string]bool
}

func (r *recent) add(id string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if r.newer == nil || len(r.newer) == recentIDs {
		r.newer, r.older = map[string]bool{}, r.newer
	}
	// The id may be a part of the memory of its whole record.
	r.newer[strings.Clone(id)] = true
}

func (r *recent) has(id string) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.newer[id] || r.older[id]
}

// Package gate says whether a handler may be called now. Three things can close it: an operator's
// pause, an outage that a handler has reported, and a rate. Postgres has all three, so that they
// hold for every replica; a Gate remembers what it last learnt, and so spares asking in vain.
package gate

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/batcher"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// forever is how long a pause lasts, as far as a Gate knows.
const forever = 100 * 365 * 24 * time.Hour

// Gate is of the handlers that have one outage and one rate. It is safe for concurrent use.
type Gate struct {
	store *inboxdb.Store
	rate  inboxdb.Rate
	asks  batcher.Batcher[struct{}, grant]

	mu sync.Mutex
	// readAt is when the holds that the Gate goes by were asked for.
	readAt time.Time
	pauses []string
	outage outage
	// rateOpensAt is when the rate next has room.
	rateOpensAt time.Time
	// lateness is how long it has lately taken from asking for a call to making it.
	lateness time.Duration
}

// New returns an open Gate.
func New(store *inboxdb.Store, rate inboxdb.Rate) *Gate { return &Gate{store: store, rate: rate} }

// Learn takes in the group's holds, which were asked for at readAt.
func (g *Gate) Learn(holds []inboxdb.Hold, readAt time.Time) {
	g.mu.Lock()
	defer g.mu.Unlock()
	if readAt.Before(g.readAt) {
		return
	}
	g.readAt, g.pauses = readAt, nil
	for _, h := range holds {
		if h.Paused {
			g.pauses = append(g.pauses, h.Name)
		}
	}
	if g.outage.changedAt.After(readAt) {
		return // this replica knows better
	}
	at := slices.IndexFunc(holds, func(h inboxdb.Hold) bool { return !h.Paused && h.Limit == g.rate.Limit })
	g.outage.held = at >= 0
	if g.outage.held {
		g.outage.probeAt = time.Now().Add(holds[at].Wait)
	}
}

// LearntAt is when the holds were last asked for.
func (g *Gate) LearntAt() time.Time {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.readAt
}

// State is what a Gate knows of one of its handlers.
type State struct {
	Paused, Outage bool
	// OpensAt is when it is next worth trying to Enter. It is in the past while the gate is open.
	OpensAt time.Time
}

// State returns that of a handler.
func (g *Gate) State(key route.Key) State {
	g.mu.Lock()
	defer g.mu.Unlock()
	s := State{Outage: g.outage.held, OpensAt: g.rateOpensAt}
	s.Paused = slices.Contains(g.pauses, "") || slices.Contains(g.pauses, key.PauseName())
	switch {
	case s.Paused:
		s.OpensAt = time.Now().Add(forever)
	case s.Outage && g.outage.probeAt.After(s.OpensAt):
		s.OpensAt = g.outage.probeAt
	}
	return s
}

// Permit allows one call. Its holder tells it how that went.
type Permit struct {
	gate    *Gate
	askedAt time.Time
	// deadline is zero unless the handler has a rate.
	deadline time.Time
	// probe is nil unless this is the call that tests an outage.
	probe *inboxdb.Probe
	// reported is set once the call has made or kept an outage.
	reported bool
}

// Enter returns a Permit for a call of a handler, or nil if the gate is closed.
func (g *Gate) Enter(ctx context.Context, key route.Key) (*Permit, error) {
	p := &Permit{gate: g, askedAt: time.Now()}
	state := g.State(key)
	if state.OpensAt.After(p.askedAt) {
		return nil, nil
	}
	if state.Outage {
		if granted, err := p.takeProbe(ctx); !granted {
			return nil, err
		}
	}
	if g.rate.Calls > 0 {
		if granted, err := p.takeCall(ctx); !granted {
			return nil, err
		}
	}
	return p, nil
}

// Plain reports whether getting the Permit took nothing from Postgres, and using it gives nothing back.
func (p *Permit) Plain() bool { return p.probe == nil && p.deadline.IsZero() }

package consume

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// lease is a leased queue in a replica's memory. Its Events are those that are still to run. It
// has one owner at a time: intake or the leasing loop, a line, or a worker.
type lease struct {
	*inboxdb.Lease
	leasedAt time.Time
	// grown means that intake has added to its queue since it was leased. It belongs to the leasing loop.
	grown bool

	// routes are those of its Events, by the handlers in routedBy.
	routes   []route.Route
	routedBy *route.Set

	// alone counts the next events that must each run by themselves, since a transaction that they shared has failed.
	alone int
	// setbacks counts the failures in a row of its next event that were not its handler's.
	setbacks int
	// begun is set once an event has been finished.
	begun bool

	// These say how it ends.
	failures []failure
	reroute  *inboxdb.Reroute
	refused  []string
	// kept is for a job that is still running after a stop.
	kept bool
	// inDoubt is for one that a commit of intake's may or may not have taken.
	inDoubt bool
}

// Left, Alone and Bytes are for package dispatch.
func (l *lease) Left() int   { return len(l.Events) }
func (l *lease) Alone() bool { return l.alone > 0 || l.Suspect }
func (l *lease) Bytes() int  { return l.Size }

// hasNext reports whether its queue is known to have a further event, once it is done with.
func (l *lease) hasNext() bool { return l.More || l.Left() > 0 || l.grown }

// route returns the route of one of its events. They are all routed at once, which takes a third
// of the time that it would between their transactions.
func (l *lease) route(set *route.Set, index int) *route.Route {
	if l.routedBy != set {
		l.routes, l.routedBy = make([]route.Route, len(l.Events)), set
		for i := range l.Events {
			l.routes[i] = set.Route(l.Events[i].Record)
		}
	}
	return &l.routes[index]
}

// advance moves on from an event that is finished.
func (l *lease) advance() {
	l.Events[0] = inboxdb.Event{}
	l.Events, l.routes = l.Events[1:], l.routes[1:]
	l.alone, l.setbacks, l.begun = max(0, l.alone-1), 0, true
}

// end leaves the rest of the events to a later lease.
func (l *lease) end() {
	l.More = true
	l.Events, l.routes = nil, nil
}

// giveBack returns what Postgres is to be told.
func (l *lease) giveBack() inboxdb.Return {
	r := inboxdb.Return{Lease: l.Number, Reroute: l.reroute, Refused: l.refused}
	for _, f := range l.failures {
		r.Failures = append(r.Failures, f.judge().Failure)
	}
	return r
}

// excuse takes the blame off calls whose failures could not be recorded: the outage may be why they failed.
func (l *lease) excuse() {
	for i, f := range l.failures {
		if f.Blame == retry.Handler {
			l.failures[i].Blame = retry.Database
		}
	}
}

// report tells of those of its failures that have been recorded.
func (l *lease) report(ctx context.Context, t *telemetry.Telemetry, recorded map[string]bool) {
	for _, f := range l.failures {
		if recorded[f.event.ID] {
			t.Failed(ctx, f.judge())
		}
	}
}

package reconcile

import (
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// class is what became of an event. Of the classes of its copies, the highest counts:
// so one copy that may have taken effect keeps the others from being repaired.
type class uint8

const (
	skipped class = iota
	notReached
	missingLesser // missing, in a copy that the group runs only if its higher version never comes
	missing
	reported // missing, and passed on as such
	forgotten
	beforeAdoption
	parked
	claimedSkipped
	discarded
	handled
)

type partition struct {
	topic string
	id    int32
}

// judge classes records without I/O.
type judge struct {
	set       *route.Set
	handlers  []admin.Handler
	committed map[partition]int64
}

func newJudge(group string, handlers []admin.Handler) judge {
	routes := make([]route.Handler, len(handlers))
	for i, h := range handlers {
		routes[i] = h.Handler
	}
	return judge{route.NewSet(group, 0, routes), handlers, map[partition]int64{}}
}

// unclaimed is a record's class if the group has no trace of its event.
func (j judge) unclaimed(r envelope.Record, rt route.Route) class {
	switch {
	case rt.Skip:
		return skipped
	case r.Offset >= j.committed[partition{r.Topic, r.Partition}]:
		return notReached
	case j.precedes(r, rt.Handler):
		return beforeAdoption
	case rt.Better != route.Key{}:
		return missingLesser
	default:
		return missing
	}
}

// precedes reports whether the record came before the group began with its handler.
// One that no handler fits is the group's from the first handler of its topic on.
func (j judge) precedes(r envelope.Record, key route.Key) bool {
	for _, h := range j.handlers {
		switch {
		case h.Topic != r.Topic, key != route.Key{} && key != h.Key:
		case h.Began != nil && r.Offset >= h.Began[r.Partition], h.Began == nil && !r.Time.Before(h.RegisteredAt):
			return false
		}
	}
	return true
}

// settle turns a record's class without a claim into its class, given what the group knows.
func settle(unclaimed class, status park.Status, mayBePruned bool) class {
	switch {
	case status == park.Parked:
		return parked
	case status == park.Skipped:
		return claimedSkipped
	case status == park.Discarded:
		return discarded
	case status.Final():
		return handled
	case (unclaimed == missing || unclaimed == missingLesser) && mayBePruned:
		return forgotten
	default:
		return unclaimed
	}
}

// earliest is a time before which the event cannot have been claimed. A record's own
// is not enough: it may be a late copy of an event that was handled long before.
func earliest(r envelope.Record, e envelope.Envelope) time.Time {
	if e.OccurredAt.Before(r.Time) {
		return e.OccurredAt
	}
	return r.Time
}

package reconcile

import (
	"slices"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/transport"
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

// classifier classes records without I/O.
type classifier struct {
	handlers  []admin.Handler
	standings map[transport.Partition]position.Standing
}

func partitionOf(r envelope.Record) transport.Partition {
	return transport.Partition{Topic: r.Topic, ID: r.Partition}
}

// unclaimed is a record's class if the group has no trace of its event.
func (c classifier) unclaimed(r admin.Routed) class {
	switch {
	case r.Route.Skip:
		return skipped
	case r.Offset >= c.standings[partitionOf(r.Record)].Resume:
		return notReached
	case c.precedes(r):
		return beforeAdoption
	case r.Route.Better != route.Key{}:
		return missingLesser
	default:
		return missing
	}
}

// precedes reports whether the record came before the group began with its handler.
// One that no handler fits is the group's from the first handler of its topic on.
func (c classifier) precedes(r admin.Routed) bool {
	key := r.Route.Handler
	return !slices.ContainsFunc(c.handlers, func(h admin.Handler) bool {
		return route.Matches(h.Topic, r.Topic) && (key == route.Key{} || key == h.Key) && c.hadBegun(h, r)
	})
}

// hadBegun reports whether the group had the handler when it came to the record.
func (c classifier) hadBegun(h admin.Handler, r admin.Routed) bool {
	byTime := !r.Time.Before(h.RegisteredAt)
	switch {
	case h.Began == nil:
		return byTime
	case route.IsPattern(h.Topic):
		// A pattern has no offsets of its own. The group's first do, unless an older handler
		// read the topic, and skipped what it had no use for.
		return byTime || r.Offset >= c.standings[partitionOf(r.Record)].Began && !slices.ContainsFunc(c.handlers, func(o admin.Handler) bool {
			return route.Matches(o.Topic, r.Topic) && o.RegisteredAt.Before(h.RegisteredAt)
		})
	default:
		// The offsets may be those of a log that is no more.
		return r.Offset >= h.Began[r.Partition] || r.Rewritten && byTime
	}
}

// withStatus turns a record's class without a claim into its class, given what the group knows.
func withStatus(unclaimed class, status admit.Status, mayBePruned bool) class {
	switch {
	case status.Stored():
		return parked
	case status == admit.Skipped:
		return claimedSkipped
	case status == admit.Discarded || status == admit.Rediscard:
		return discarded
	case status.Has():
		return handled
	case (unclaimed == missing || unclaimed == missingLesser) && mayBePruned:
		return forgotten
	default:
		return unclaimed
	}
}

// earliest is a time before which the event cannot have been claimed. A record's own
// is not enough: it may be a late copy of an event that was handled long before.
func earliest(r admin.Routed) time.Time {
	if e := r.Route.Envelope; e.OccurredAt.Before(r.Time) {
		return e.OccurredAt
	}
	return r.Time
}

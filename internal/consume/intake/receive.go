package intake

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// ErrUnreadable is wrapped by the error for a received record that the group cannot understand.
var ErrUnreadable = errors.New("unreadable event")

// Received is a record that came from no broker, routed and checked.
type Received struct {
	admit.Event
	// Key is its handler's. It is zero for a record of no concern to the group.
	Key route.Key

	set *route.Set
}

// Route prepares a record that came from no broker. One with no Topic gets its type's.
func (in *Intake) Route(ctx context.Context, r envelope.Record) (Received, error) {
	set, err := in.handlers.Current(ctx)
	if err != nil {
		return Received{}, err
	}
	received, err := in.routeBy(set, r)
	if err == nil && received.Key != (route.Key{}) {
		return received, nil // storing it checks the handlers
	}
	// Another replica may just have registered its handler.
	if set, err = in.handlers.Reload(ctx); err != nil {
		return Received{}, err
	}
	return in.routeBy(set, r)
}

func (in *Intake) routeBy(set *route.Set, r envelope.Record) (Received, error) {
	rt := set.Route(r)
	if r.Topic == "" {
		r.Topic = set.TopicOf(rt.Envelope.Type, rt.Major)
		rt = set.Route(r)
	}
	if rt.Skip {
		return Received{Event: admit.Event{ID: rt.Envelope.ID}}, nil
	}
	e := in.file(r, rt, true)
	if err := cmp.Or(rt.Err, e.Unreadable); err != nil {
		return Received{}, fmt.Errorf("%w: %w", ErrUnreadable, err)
	}
	return Received{Event: e, Key: rt.Handler, set: set}, nil
}

// Store stores a received record, and takes own in the same transaction unless that is nil. If
// the handlers have changed since it was routed, it returns inboxdb.ErrHandlersChanged.
func (in *Intake) Store(ctx context.Context, r Received, own *inboxdb.OwnLease) (*admit.Decision, *inboxdb.Lease, error) {
	w := work{set: r.set, arrivals: []admit.Event{r.Event}, Commitment: inboxdb.Commitment{Confirm: true, Lease: own}}
	plan, lease, err := in.do(ctx, w)
	if err != nil {
		return nil, nil, err
	}
	return plan.Arrivals[0], lease, nil
}

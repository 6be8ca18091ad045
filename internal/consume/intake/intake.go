// Package intake takes records from a broker or a webhook, and stores them in their aggregates'
// queues. Package admit decides what becomes of each. A record is acknowledged once it is stored.
package intake

import (
	"context"
	"errors"
	"slices"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/registry"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Intake is one group's. It is safe for concurrent use.
type Intake struct {
	store     *inboxdb.Store
	handlers  *registry.Registry
	telemetry *telemetry.Telemetry
	admitted  func(News)
}

// News tells which handlers, by their stored keys, and which queues have new events that are still to be leased.
type News struct {
	Handlers map[string]bool
	Queues   map[int64]bool
}

// New returns an Intake, which calls admitted after each commit that has News.
func New(store *inboxdb.Store, handlers *registry.Registry, t *telemetry.Telemetry, admitted func(News)) *Intake {
	return &Intake{store: store, handlers: handlers, telemetry: t, admitted: admitted}
}

// Accept is how a replica takes those of the offers that it can begin soon, by adding them to a.
// begin is called after the commit, however that ends.
type Accept func(offers []*admit.Decision, a *inboxdb.Acceptance) (begin func(committed bool))

// work is what one transaction is to do.
type work struct {
	set      *route.Set
	arrivals []admit.Event
	// moves are the batches whose positions are stored.
	moves []transport.Batch
	// review are further queues whose blocked events are looked at again.
	review  []int64
	drained admit.Drained
	// accept is nil unless a replica may lease the arrivals as they are stored.
	accept Accept
	inboxdb.Commitment
}

// withHandlers calls do with the group's handlers, and again if they turn out to have changed.
func (in *Intake) withHandlers(ctx context.Context, do func(*route.Set) error) error {
	set, err := in.handlers.Current(ctx)
	for err == nil {
		if err = do(set); !errors.Is(err, inboxdb.ErrHandlersChanged) {
			return err
		}
		set, err = in.handlers.Reload(ctx)
	}
	return err
}

// storeBatches stores what a subscriber has fetched. With positioned, it moves the group's positions
// too. Without, only Kafka's commits say where the group is, so nothing could be read again.
func (in *Intake) storeBatches(ctx context.Context, batches []transport.Batch, positioned bool, accept Accept) error {
	return in.withHandlers(ctx, func(set *route.Set) error {
		w := work{set: set, accept: accept, Commitment: inboxdb.Commitment{Confirm: !positioned}}
		if positioned {
			w.moves = batches
		}
		for _, batch := range batches {
			w.arrivals = slices.Grow(w.arrivals, len(batch.Records))
			for _, r := range batch.Records {
				if rt := set.Route(r); !rt.Skip {
					w.arrivals = append(w.arrivals, in.file(r, rt, false))
				}
			}
		}
		_, _, err := in.do(ctx, w)
		return err
	})
}

// file returns the facts of a routed record. Its payload is decoded only if nothing else names
// its aggregate, or to check it.
func (in *Intake) file(r envelope.Record, rt route.Route, check bool) admit.Event {
	group, h, fromPayload := in.store.Group(), in.handlers.Local(rt.Handler), ""
	if h != nil && rt.Err == nil && (check || rt.Envelope.AggregateID == "") {
		_, fromPayload, rt.Err = h.Read(r)
	}
	e := admit.File(group, r, rt, fromPayload)
	if h == nil && e.Type != "" {
		e.Undecoded(group)
	}
	return e
}

// do is the one transaction of intake: it locks the queues, looks, asks package admit, and writes.
func (in *Intake) do(ctx context.Context, w work) (admit.Plan, *inboxdb.Lease, error) {
	about := inboxdb.Arrivals{Generation: w.set.Generation, Batches: w.moves, Queues: w.review}
	for i := range w.arrivals {
		e := &w.arrivals[i]
		about.Queues = append(about.Queues, e.QueueID)
		about.IDs = admit.AppendIDs(about.IDs, w.set, e)
	}
	tx, err := in.store.BeginIntake(ctx, about)
	if err != nil {
		return admit.Plan{}, nil, err
	}
	defer tx.Close(ctx)

	for i := range w.arrivals {
		e := &w.arrivals[i]
		until, moves := tx.PassedUntil[transport.Partition{Topic: e.Record.Topic, ID: e.Record.Partition}]
		e.Passed = moves && e.Record.Offset < until
	}
	tx.Facts.Drained = w.drained
	plan := admit.Decide(w.set, w.arrivals, tx.Facts)
	for len(plan.Unknown) > 0 {
		if err := tx.LookUp(ctx, plan.Unknown); err != nil {
			return admit.Plan{}, nil, err
		}
		plan = admit.Decide(w.set, w.arrivals, tx.Facts)
	}

	w.Accepted = &inboxdb.Acceptance{}
	begin := func(bool) {}
	if w.accept != nil {
		begin = w.accept(tx.Offers(plan), w.Accepted)
	}
	lease, err := tx.Commit(ctx, plan, w.Commitment)
	begin(err == nil)
	if err != nil {
		return admit.Plan{}, nil, err
	}
	in.report(ctx, w.set, plan, w.Accepted)
	return plan, lease, nil
}

// report tells of a plan that has been committed.
func (in *Intake) report(ctx context.Context, set *route.Set, plan admit.Plan, accepted *inboxdb.Acceptance) {
	news := News{Handlers: map[string]bool{}, Queues: make(map[int64]bool, len(plan.Queues))}
	for _, d := range slices.Concat(plan.Arrivals, plan.Reviewed) {
		key := set.Named(d.Handler).Key
		switch {
		case d.Answer == admit.Drop, d.Answer == admit.Spare:
			in.telemetry.Duplicate(ctx, key, d.Record.Topic)
		case d.Answer.Stores() && d.Dead != nil:
			in.reportDead(ctx, set, d)
		}
		if len(d.Absent) > 0 {
			about := envelope.Envelope{ID: d.ID, CorrelationID: d.CorrelationID, Type: d.Type}
			in.telemetry.Absent(ctx, key, d.Record.Topic, about, d.Absent)
		}
		if d.Answer == admit.Admit && !accepted.Has(d.QueueID) {
			news.Handlers[d.Handler], news.Queues[d.QueueID] = true, true
		}
	}
	if len(news.Queues) > 0 {
		in.admitted(news)
	}
}

func (in *Intake) reportDead(ctx context.Context, set *route.Set, d *admit.Decision) {
	e := set.Route(d.Record).Envelope
	e.ID, e.AggregateID = d.ID, d.Aggregate
	in.telemetry.Failed(ctx, telemetry.Failure{
		Failure: inboxdb.Failure{EventID: d.ID, State: inboxdb.Dead, Err: d.Dead, Payload: d.Record.Value},
		Blame:   retry.Fatal, Handler: set.Named(d.Handler).Key, Topic: d.Record.Topic, Envelope: e,
	})
}

package consume

import (
	"cmp"
	"fmt"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/dispatch"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// maxCrashes is how many crashes make a dead letter of the event that was running at each.
// A long job can meet several by bad luck.
const maxCrashes = 5

// prepared is a leased event that has been routed and decoded.
type prepared struct {
	lease    *lease
	stored   *inboxdb.Event
	leased   inboxdb.Leased
	delivery handler.Delivery
	// routedHere means that the group's handlers still give it to this line's.
	routedHere bool
	// unreadable is why its payload cannot be decoded.
	unreadable error
}

// prepare returns the events of a task that the handler can be called for. One that it cannot be
// is dealt with if it is the next of its lease, and otherwise left until it is.
func (w *worker) prepare(task dispatch.Task[*lease]) ([]prepared, error) {
	set, err := w.engine.handlers.Current(w.ctx.Work)
	if err != nil {
		return nil, err
	}
	events := make([]prepared, 0, task.Events())
	for _, part := range task.Parts {
		for i := range part.Events {
			e := w.read(set, part.Lease, i)
			if e.callable() {
				events = append(events, e)
				continue
			}
			if i == 0 {
				err = w.setAside(e)
			}
			break
		}
		if err != nil {
			return nil, err
		}
	}
	return events, nil
}

// read routes and decodes one of a lease's events. It keeps the ids that it was stored under.
func (w *worker) read(set *route.Set, l *lease, index int) prepared {
	h, stored := w.line.handler, &l.Events[index]
	rt := l.route(set, index)
	e := prepared{lease: l, stored: stored, routedHere: rt.Handler == h.Key && !rt.Skip && !rt.BeforeStart && rt.Err == nil}
	e.delivery = handler.Delivery{Envelope: rt.Envelope, Record: stored.Record, Attempt: stored.Attempts + 1}
	e.leased = inboxdb.Leased{
		Lease: l.Number, QueueID: l.QueueID, Place: stored.Place, EventID: stored.ID,
		Tidy: stored.HasFailure || rt.Versioned || h.Job != nil,
	}
	fromPayload := ""
	if rt.Handler == h.Key && rt.Err == nil {
		e.delivery.Payload, fromPayload, e.unreadable = h.Read(stored.Record)
	}
	envelope := &e.delivery.Envelope
	envelope.ID, envelope.CorrelationID = stored.ID, stored.CorrelationID
	envelope.AggregateID = stored.Record.Aggregate(*envelope, fromPayload)
	return e
}

func (e *prepared) callable() bool {
	return e.routedHere && e.unreadable == nil && e.stored.Crashes < maxCrashes
}

// setAside deals with the next event of a lease, for which the handler cannot be called.
func (w *worker) setAside(e prepared) error {
	l, h := e.lease, w.line.handler
	dead := failure{Outcome: execute.Outcome{Blame: retry.Fatal}, handler: h, event: *e.stored, envelope: e.delivery.Envelope, uncalled: true}
	if e.routedHere {
		dead.Err = e.unreadable
		if dead.Err == nil {
			dead.Err, dead.uncalled = handler.CrashError(e.stored.Crashes), false
		}
		l.failures = append(l.failures, dead)
		l.end()
		return nil
	}

	// The handlers have changed since it was stored, and may have again since we last read them.
	w.Close()
	set, err := w.engine.handlers.Reload(w.ctx.Work)
	if err != nil {
		return err
	}
	rt := set.Route(e.stored.Record)
	switch {
	case rt.BeforeStart, rt.Skip && set.TopicOf(rt.Envelope.Type, rt.Major) == "":
		e.leased.Tidy = true
		_, err = w.engine.store.Finish(w.ctx.Work, w.executor.Replica, []inboxdb.Leased{e.leased}, admit.Skipped)
	case rt.Skip || rt.Err != nil:
		dead.Err = cmp.Or(rt.Err, fmt.Errorf("group %s no longer handles version %d of %s", set.Group, rt.Major, rt.Envelope.Type))
		l.failures = append(l.failures, dead)
	default:
		l.reroute = &inboxdb.Reroute{EventID: e.stored.ID, Handler: rt.Handler.String()}
	}
	l.end()
	return err
}

package consume

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/decide"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// Outcome is what a pass did with an event.
type Outcome string

// The outcomes. An event that is Waiting, Queued, Retrying or Dead is parked.
const (
	Handled   Outcome = "handled"
	Duplicate Outcome = "duplicate"
	Skipped   Outcome = "skipped"
	Waiting           = Outcome(park.Waiting)
	Retrying          = Outcome(park.Retrying)
	Dead              = Outcome(park.Dead)
	// Queued waits only for its handler's turn.
	Queued Outcome = "queued"

	pending Outcome = ""
	// leased is a job that has begun.
	leased Outcome = "leased"
	// stale is an event that is no longer this replica's to deal with.
	stale Outcome = "stale"
)

// errand is what an item needs a pass for.
type errand int

const (
	// toRun waits for its handler's permits.
	toRun errand = iota
	// toCheck will probably have to be parked, which takes no permit.
	toCheck
	// toQueue is parked even if it could run.
	toQueue
)

// item is an event in this replica's memory.
type item struct {
	decide.Event
	msg   *message.Message // nil unless it came from the broker
	spare *envelope.Record

	set     *route.Set // by which it was routed; nil to have it routed again
	handler *Handler   // nil if this replica has none for it
	payload event.Payload

	// The scheduler's.
	arrived time.Time
	counted *readyQueue
	errand  errand
	checked bool // a pass has found that it could run
	urgent  bool // it goes before its handler's backlog

	// What passes have learnt.
	hasParked bool // its aggregate has parked events
	scanFrom  scanFrom
	history   park.History
	attempts  int

	// What its calls have left.
	alone      bool    // it shares no transaction, since one that it was in has failed
	setbacks   int     // failures in a row that were not its handler's
	ending     *ending // for the next pass to record
	start      string  // the token of its recorded start
	endSuspect func()  // lets other suspects run

	outcome Outcome
	err     error // why it is Retrying or Dead
}

// scanFrom is the latest position, and offset of each partition, that a chain of
// parked events has worked through in order.
type scanFrom struct {
	row     int64
	offsets map[partition]int64
}

type partition struct {
	topic string
	id    int32
}

func (it *item) partition() partition { return partition{it.Record.Topic, it.Record.Partition} }

func (e *Engine) newItem(set *route.Set, r envelope.Record) *item {
	it := &item{}
	it.Record = r
	e.route(set, it)
	return it
}

func (e *Engine) storedItem(set *route.Set, s park.Stored) *item {
	it := &item{spare: s.Spare, urgent: s.Orphan}
	it.Event = decide.Event{Event: park.Event{ID: s.ID, LockID: s.LockID, CorrelationID: s.CorrelationID, Record: s.Record}, Stamp: s.Stamp}
	e.route(set, it)
	return it
}

// route routes and decodes an item. One that has an id keeps it, and its lock.
func (e *Engine) route(set *route.Set, it *item) {
	rt := set.Route(it.Record)
	if rt.Skip && it.spare != nil {
		// Its version has been unregistered.
		it.Record, it.spare = *it.spare, nil
		rt = set.Route(it.Record)
	}
	known := it.Event.Event
	it.Alias = rt.FormerID
	if known.ID != "" {
		if known.ID != rt.Envelope.ID {
			it.Alias = rt.Envelope.ID
		}
		rt.Envelope.ID, rt.Envelope.CorrelationID = known.ID, known.CorrelationID
	}
	it.set = set
	it.handler, it.payload = (*e.handlers.Load())[rt.Handler], nil
	aggregate := ""
	if it.handler != nil && it.handler.Decode != nil && rt.Err == nil {
		it.payload, aggregate, rt.Err = decode(it.handler, it.Record)
	}
	it.Event.Event = park.File(e.config.Group, it.Record, rt, aggregate)
	switch {
	case known.ID != "":
		it.LockID = known.LockID
	case it.handler == nil && it.Type != "":
		it.Undecoded(e.config.Group)
	}
	rt.Envelope.AggregateID = it.Aggregate
	it.Route = rt
}

// decode runs the payload type's own methods, which a record can make panic.
func decode(h *Handler, r envelope.Record) (payload event.Payload, aggregate string, err error) {
	defer func() {
		if cause := recover(); cause != nil {
			payload, aggregate, err = nil, "", fmt.Errorf("reading %s panicked: %v", h, cause)
		}
	}()
	if payload, err = h.Decode(r); err != nil {
		return nil, "", err
	}
	return payload, payload.AggregateID(), nil
}

func (it *item) delivery() Delivery {
	return Delivery{Envelope: it.Route.Envelope, Record: it.Record, Payload: it.payload}
}

// onlyFinishes reports whether the item is a job that has succeeded. Its lease is then all that matters.
func (it *item) onlyFinishes() bool {
	return it.Lease != "" && (it.ending == nil || it.ending.err == nil)
}

// revoked reports whether the broker has taken the item's message back. A call whose writes
// may stand is still recorded then; any other failure could overtake an item that is given up.
func (it *item) revoked() bool {
	return it.msg != nil && (it.ending == nil || !it.ending.mayStand) && it.msg.Context().Err() != nil
}

// callable reports whether the item's next pass may call its handler, and so needs permits.
func (it *item) callable() bool {
	return it.errand == toRun && it.ending == nil && it.handler != nil && it.Route.Err == nil && !it.Route.Skip
}

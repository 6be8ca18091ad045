package consume

import (
	"fmt"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// Outcome is how a pass settled an event.
type Outcome string

// The outcomes. An event that is Waiting, Retrying or Dead is parked.
const (
	Handled   Outcome = "handled"
	Duplicate Outcome = "duplicate"
	Skipped   Outcome = "skipped"
	Waiting           = Outcome(park.Waiting)
	Retrying          = Outcome(park.Retrying)
	Dead              = Outcome(park.Dead)

	unsettled Outcome = ""
	// stale is a parked event that something else dealt with after it was read.
	stale Outcome = "stale"
)

// item is a record on its way through a lane.
type item struct {
	park.Event
	msg *message.Message // nil unless it came from the broker
	// These two are zero unless it came from the parked table.
	stamp park.Stamp
	spare *envelope.Record

	set     *route.Set // by which it was routed; nil to have it routed again
	route   route.Route
	handler *Handler // nil if this replica has none for it
	payload event.Payload

	alone    bool     // its handler has failed with it
	setbacks int      // failures in a row that were not its handler's
	failure  *verdict // of its handler, for the next pass to record
	absent   []string // predecessors that it runs without
	floors   floors

	outcome Outcome
	err     error // why it is Retrying or Dead
	crowded bool  // its lane has parked events
}

// verdict is a handler's failure that is not yet in the database.
type verdict struct {
	err       error
	blameless bool
	// slowSince is when the handler began, if it then ran out of time.
	slowSince time.Time
}

// floors are the latest position, and offset of each partition, that a chain of
// parked events has worked through in order.
type floors struct {
	row     int64
	offsets map[partition]int64
}

type partition struct {
	topic string
	id    int32
}

func (it *item) partition() partition { return partition{it.Record.Topic, it.Record.Partition} }

func (e *Engine) newItem(set *route.Set, r envelope.Record) *item {
	it := &item{Event: park.Event{Record: r}}
	e.direct(set, it)
	return it
}

func (e *Engine) storedItem(set *route.Set, s park.Stored) *item {
	it := &item{Event: park.Event{ID: s.ID, Lane: s.Lane, CorrelationID: s.CorrelationID, Record: s.Record}, stamp: s.Stamp, spare: s.Spare}
	e.direct(set, it)
	return it
}

// direct routes and decodes an item. One that has an id keeps it, and its lane.
func (e *Engine) direct(set *route.Set, it *item) {
	rt := set.Route(it.Record)
	if rt.Skip && it.spare != nil {
		// Its version has been unregistered.
		it.Record, it.spare = *it.spare, nil
		rt = set.Route(it.Record)
	}
	known := it.Event
	if known.ID != "" {
		rt.Envelope.ID, rt.Envelope.CorrelationID = known.ID, known.CorrelationID
	}
	it.set, it.handler, it.payload = set, (*e.handlers.Load())[rt.Handler], nil
	aggregate := ""
	if it.handler != nil && it.handler.Decode != nil && rt.Err == nil {
		it.payload, aggregate, rt.Err = decode(it.handler, it.Record)
	}
	it.Event = park.File(e.config.Group, it.Record, rt, aggregate)
	switch {
	case known.ID != "":
		it.Lane = known.Lane
	case it.handler == nil && it.Type != "":
		it.Undecoded(e.config.Group)
	}
	rt.Envelope.AggregateID = it.Aggregate
	it.route = rt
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

// stored reports whether the item came from the parked table.
func (it *item) stored() bool { return it.stamp.Seq != 0 }

// revoked reports whether the broker has taken the item's message back.
func (it *item) revoked() bool { return it.msg != nil && it.msg.Context().Err() != nil }

// batchable reports whether the item may share a transaction with others of its handler.
func (it *item) batchable() bool {
	return it.handler != nil && it.handler.BatchSize > 1 && !it.alone
}

// isNew reports whether the item is neither parked nor has been given to a handler.
func (it *item) isNew() bool { return !it.stored() && !it.alone }

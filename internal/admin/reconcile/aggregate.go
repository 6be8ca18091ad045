package reconcile

import (
	"reflect"
	"sync"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

var builtIn = sync.OnceValue(func() map[route.Key]*consume.Handler {
	handlers := map[route.Key]*consume.Handler{}
	for _, catalog := range []*event.Catalog{event.KazMaps, ltans.Catalog} {
		specs := catalog.Specs()
		for i, p := range catalog.Payloads() {
			if h, err := consume.Typed(specs[i], reflect.TypeOf(p)); err == nil {
				handlers[h.Key] = h
			}
		}
	}
	return handlers
})

// file finds a record's aggregate as the consumer would, so that a repair keeps its order.
func file(group string, r envelope.Record, rt route.Route) park.Event {
	aggregate := payloadAggregate(r, rt)
	e := park.File(group, r, rt, aggregate)
	if aggregate == "" && rt.Handler.Type != route.AnyType {
		e.Undecoded(group)
	}
	return e
}

// payloadAggregate finds the aggregate of a record whose envelope names none. It knows
// only the built-in catalogs.
func payloadAggregate(r envelope.Record, rt route.Route) string {
	h, ok := builtIn()[rt.Handler]
	if !ok || rt.Err != nil || rt.Envelope.AggregateID != "" {
		return ""
	}
	p, err := h.Decode(r)
	if err != nil {
		return ""
	}
	return p.AggregateID()
}

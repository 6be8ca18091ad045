package reconcile

import (
	"reflect"
	"sync"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

var builtIn = sync.OnceValue(func() map[route.Key]reflect.Type {
	types := map[route.Key]reflect.Type{}
	for _, catalog := range []*event.Catalog{event.KazMaps, ltans.Catalog} {
		specs := catalog.Specs()
		for i, p := range catalog.Payloads() {
			if major, err := envelope.Major(specs[i].Version); err == nil {
				types[route.Key{Topic: specs[i].Topic, Type: specs[i].Type, Major: major}] = reflect.TypeOf(p)
			}
		}
	}
	return types
})

// file finds a record's lane as the consumer would, so that a repair keeps its order.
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
	goType, ok := builtIn()[rt.Handler]
	if !ok || rt.Err != nil || rt.Envelope.AggregateID != "" {
		return ""
	}
	value := reflect.New(goType)
	if payload.Decode(r.Value, value.Interface()) != nil {
		return ""
	}
	p, _ := reflect.TypeAssert[event.Payload](value.Elem())
	return p.AggregateID()
}

package contract

import (
	"context"
	"errors"
	"fmt"
	"reflect"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/wire/describe"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// Markdown returns the catalog page.
func (c Contract) Markdown() ([]byte, error) {
	events, err := c.events()
	if err != nil {
		return nil, err
	}
	return describe.Markdown(c.Title, events), nil
}

// AsyncAPI returns the catalog as an AsyncAPI 3.1 document in JSON, with Kafka
// bindings, headers, keys and the scope of ordering. eventctl takes it as --catalog.
func (c Contract) AsyncAPI() ([]byte, error) {
	events, err := c.events()
	if err != nil {
		return nil, err
	}
	return describe.AsyncAPI(c.Title, events)
}

func (c Contract) events() ([]describe.Event, error) {
	if c.Catalog == nil {
		return nil, errors.New("contract: Catalog is nil")
	}
	if c.Title == "" {
		return nil, errors.New("contract: Title is empty")
	}
	var events []describe.Event
	specs := c.Catalog.Specs()
	for i, p := range c.Catalog.Payloads() {
		e := describe.Event{Spec: specs[i], GoType: reflect.TypeOf(p)}
		var err error
		if e.Major, err = envelope.Major(e.Version); err != nil {
			return nil, err
		}
		if e.Schema, err = valueSchema(e.GoType, e.Spec); err != nil {
			return nil, err
		}
		if e.Example, err = example(p, e.Spec); err != nil {
			return nil, fmt.Errorf("%s has no valid example (%w): give NewCatalog a filled-in value of it", e.GoType, err)
		}
		e.Aggregate = e.InferAggregate()
		events = append(events, e)
	}
	return events, nil
}

var exampleTime = time.Date(2026, time.October, 15, 5, 0, 0, 0, time.UTC)

// example returns the record that p really becomes. In place of a zero p, it
// tries one that is made up.
func example(p event.Payload, spec event.Spec) (envelope.Record, error) {
	encode := func(p event.Payload) (envelope.Record, error) {
		records, err := event.Encode(context.Background(), spec.Publisher, event.Event[event.Payload]{
			Envelope: envelope.Envelope{
				ID: "01M4YWZ0M0X7Q2C9D4E6F8G1H3", CorrelationID: "01M4YWZ0KZ5R8T2V4W6X9Y1A3B", OccurredAt: exampleTime,
				TraceParent: "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01",
			},
			Payload: p,
		})
		if err != nil {
			return envelope.Record{}, err
		}
		records[0].Headers[envelope.HeaderPublishedAt] = exampleTime.Format(time.RFC3339Nano)
		return records[0], nil
	}
	if v := reflect.ValueOf(p); v.IsZero() {
		v = reflect.New(v.Type()).Elem()
		fill(v, map[reflect.Type]bool{})
		madeUp, _ := reflect.TypeAssert[event.Payload](v)
		if record, err := encode(madeUp); err == nil {
			return record, nil
		}
	}
	return encode(p)
}

// fill sets every number to 1 and every string to "example".
func fill(v reflect.Value, enclosing map[reflect.Type]bool) {
	t := v.Type()
	indirect := v.Kind() == reflect.Pointer || v.Kind() == reflect.Slice
	if enclosing[t] || indirect && enclosing[t.Elem()] || !v.CanSet() && v.Kind() != reflect.Struct {
		return
	}
	enclosing[t] = true
	defer delete(enclosing, t)
	switch {
	case t == reflect.TypeFor[time.Time]() && v.CanSet():
		v.Set(reflect.ValueOf(exampleTime))
	case v.Kind() == reflect.Struct:
		for _, f := range v.Fields() {
			fill(f, enclosing)
		}
	case payload.WritesItself(t):
	case v.Kind() == reflect.Pointer:
		v.Set(reflect.New(t.Elem()))
		fill(v.Elem(), enclosing)
	case v.Kind() == reflect.Slice:
		v.Set(reflect.MakeSlice(t, 1, 1))
		fill(v.Index(0), enclosing)
	case v.Kind() == reflect.String:
		v.SetString("example")
	case v.CanInt() || v.CanUint() || v.CanFloat():
		v.Set(reflect.ValueOf(1).Convert(t))
	}
}

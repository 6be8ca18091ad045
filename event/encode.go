package event

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// Encode returns the records that service publishes for e: one for each schema,
// the highest major version first. It refuses an invalid event with the field
// named, and an event whose Spec has another publisher. The correlation id, the
// cause, the trace and baggage come from ctx, unless e has its own.
//
// Services call the outbox's Add instead, which also writes the Published-At,
// Position and After headers.
func Encode(ctx context.Context, service string, e Any) ([]envelope.Record, error) {
	p, err := partsOf(e)
	if err != nil {
		return nil, err
	}
	k, err := kindOf(reflect.TypeOf(p.payload))
	if err != nil {
		return nil, err
	}
	records, err := p.encode(ctx, service, k)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.spec.Type, err)
	}
	return records, nil
}

// schema is an event's payload in one version.
type schema struct {
	*kind
	payload Payload
}

func (p parts) encode(ctx context.Context, service string, k *kind) ([]envelope.Record, error) {
	first := schema{k, p.payload}
	e, err := first.complete(p.envelope)
	if err != nil {
		return nil, err
	}
	e = e.Inherit(ctx)
	e.Source = service
	if len(p.also) == 0 {
		record, err := first.record(e)
		return []envelope.Record{record}, err
	}

	schemas, err := first.with(p.also)
	if err != nil {
		return nil, err
	}
	records, versions := make([]envelope.Record, len(schemas)), make([]string, len(schemas))
	for i, s := range schemas {
		versions[i] = s.spec.Version
		if records[i], err = s.record(e); err != nil {
			return nil, fmt.Errorf("version %s: %w", s.spec.Version, err)
		}
	}
	for _, record := range records {
		record.Headers[envelope.HeaderSchemaVersions] = strings.Join(versions, ",")
	}
	return records, nil
}

// complete fills in what the payload determines, and refuses an envelope that
// says otherwise.
func (s schema) complete(e envelope.Envelope) (envelope.Envelope, error) {
	if e.ID == "" {
		return e, errors.New("ID is empty: make the event with event.New")
	}
	aggregate := s.payload.AggregateID()
	if e.AggregateID != "" && e.AggregateID != aggregate {
		return e, errors.New("AggregateID differs from the payload's: finish the payload before calling event.New")
	}
	e.AggregateID = aggregate
	e.Type, e.SchemaVersion = cmp.Or(e.Type, s.spec.Type), cmp.Or(e.SchemaVersion, s.spec.Version)
	return e, s.accepts(e)
}

// with returns s and the other schemas, the highest major version first.
func (s schema) with(others []Payload) ([]schema, error) {
	schemas := []schema{s}
	for _, other := range others {
		k, err := kindOf(reflect.TypeOf(other))
		switch {
		case err != nil:
			return nil, fmt.Errorf("AlsoAs: %w", err)
		case k.spec.Type != s.spec.Type:
			return nil, fmt.Errorf("AlsoAs: %T has type %q, want the same type in another version", other, k.spec.Type)
		case other.AggregateID() != s.payload.AggregateID():
			return nil, fmt.Errorf("AlsoAs: %T has another aggregate id, want the same", other)
		case slices.ContainsFunc(schemas, func(seen schema) bool { return seen.major == k.major }):
			return nil, fmt.Errorf("AlsoAs: %T repeats major version %d", other, k.major)
		}
		schemas = append(schemas, schema{k, other})
	}
	slices.SortFunc(schemas, func(a, b schema) int { return cmp.Compare(b.major, a.major) })
	return schemas, nil
}

func (s schema) record(e envelope.Envelope) (envelope.Record, error) {
	if e.Source != s.spec.Publisher {
		return envelope.Record{}, fmt.Errorf("its publisher is %q, so service %q may not add it", s.spec.Publisher, e.Source)
	}
	e.SchemaVersion = s.spec.Version
	if err := s.validate(); err != nil {
		return envelope.Record{}, err
	}
	if err := e.Validate(); err != nil {
		return envelope.Record{}, err
	}
	value, err := payload.Encode(s.payload)
	if err == nil && s.spec.Document {
		value, err = e.Document(value)
	}
	if err != nil {
		return envelope.Record{}, err
	}
	record := envelope.Record{Topic: s.spec.Topic, Offset: -1, Key: []byte(e.AggregateID), Value: value, Headers: e.Headers()}
	delete(record.Headers, envelope.HeaderPublishedAt)
	if s.documentLike {
		if read, err := envelope.Read(record); err != nil || read.ID != e.ID {
			return envelope.Record{}, errors.New("eventName equals the event's type, so consumers would take the payload's eventId for the event's id")
		}
	}
	return record, nil
}

func (s schema) validate() error {
	v, ok := s.payload.(validator)
	if s.pointerValidates {
		pointer := reflect.New(reflect.TypeOf(s.payload))
		pointer.Elem().Set(reflect.ValueOf(s.payload))
		v, ok = reflect.TypeAssert[validator](pointer)
	}
	if !ok {
		return nil
	}
	return v.Validate()
}

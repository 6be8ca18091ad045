package event

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// Decode reads a record as an event of type T, which must match it in type and
// major version. Unknown fields are ignored, a missing required field is an
// error, and T's Validate is not called. No error quotes the payload. It also
// reads what Spring, CloudEvents, Kafka Connect and the schema registries write.
//
// With an error, the result holds the best envelope that could be read, and a
// zero payload.
func Decode[T Payload](r envelope.Record) (Event[T], error) {
	k, err := kindOf(reflect.TypeFor[T]())
	if err != nil {
		return Event[T]{}, err
	}
	read, err := dialect.Read(r, k.spec.IDHeader)
	e := Event[T]{Envelope: read.Envelope}
	if k.spec.External {
		e.Type, e.SchemaVersion = cmp.Or(e.Type, k.spec.Type), cmp.Or(e.SchemaVersion, k.spec.Version)
	}
	if err == nil {
		e.Payload, err = decodePayload[T](k, e.Envelope, r)
	}
	if err != nil {
		e.AggregateID = r.Aggregate(e.Envelope, "")
		return e, fmt.Errorf("%s: %w", k.spec.Type, err)
	}
	if e.AggregateID == "" {
		e.AggregateID = r.Aggregate(e.Envelope, e.Payload.AggregateID())
	}
	return e, nil
}

func decodePayload[T Payload](k *kind, e envelope.Envelope, r envelope.Record) (T, error) {
	var p, zero T
	if err := k.accepts(e); err != nil {
		return zero, err
	}
	if err := dialect.Decode(r, &p); err != nil {
		return zero, err
	}
	return p, nil
}

// accepts checks an envelope's type and major version.
func (k *kind) accepts(e envelope.Envelope) error {
	switch {
	case e.Type == "":
		return errors.New("record has no type: it lacks an Event-Type header, and is no document with eventId and eventName")
	case e.Type != k.spec.Type:
		return fmt.Errorf("event has type %q", e.Type)
	case e.SchemaVersion == k.spec.Version:
		return nil
	case e.SchemaVersion == "":
		return errors.New("event has no schema version")
	}
	major, err := envelope.Major(e.SchemaVersion)
	if err == nil && major != k.major {
		err = fmt.Errorf("event has schema version %s, want major version %d", e.SchemaVersion, k.major)
	}
	return err
}

// MarshalJSON returns the document form, whatever the Spec says about Kafka. It
// does not call the payload's Validate, so an event that was read can be passed on.
func (e Event[T]) MarshalJSON() ([]byte, error) {
	k, err := kindOf(reflect.TypeOf(e.Payload))
	if err != nil {
		return nil, err
	}
	e.Type, e.SchemaVersion = cmp.Or(e.Type, k.spec.Type), cmp.Or(e.SchemaVersion, k.spec.Version)
	e.AggregateID = cmp.Or(e.AggregateID, e.Payload.AggregateID())
	value, err := payload.Encode(e.Payload)
	if err == nil {
		value, err = e.Document(value)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", k.spec.Type, err)
	}
	return value, nil
}

// UnmarshalJSON reads the document form, by the rules of [Decode].
func (e *Event[T]) UnmarshalJSON(data []byte) error {
	k, err := kindOf(reflect.TypeFor[T]())
	if err != nil {
		return err
	}
	var read Event[T]
	if err = read.Envelope.UnmarshalJSON(data); err == nil {
		if k.spec.External {
			read.SchemaVersion = cmp.Or(read.SchemaVersion, k.spec.Version)
		}
		read.Payload, err = decodePayload[T](k, read.Envelope, envelope.Record{Value: data})
	}
	if err != nil {
		return fmt.Errorf("%s: %w", k.spec.Type, err)
	}
	read.AggregateID = envelope.Record{}.Aggregate(read.Envelope, read.Payload.AggregateID())
	*e = read
	return nil
}

// Package event defines typed events, and holds the KazMaps catalog.
//
// A payload is a struct with JSON tags and two methods: Spec says what the event
// is and who publishes it, and AggregateID says what it is about, which is the
// scope of its ordering. It may also have a Validate method, which runs on write
// and never on read. A field is optional if it is a pointer, or is tagged
// omitempty or omitzero; all others are required.
//
// [New] wraps a payload in an [Event] for the outbox, and the inbox hands an
// Event to its handler. A [Catalog] lists the payloads of a system, and yields
// its topics; package contract turns it into documentation and checks.
package event

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"reflect"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/kazmaps/eventkit/envelope"
)

// Payload is the content of an event: a struct, with methods on the value.
type Payload interface {
	// Spec is constant for the type.
	Spec() Spec
	// AggregateID is the scope of ordering, and the Kafka key.
	AggregateID() string
}

// Event is a payload with its envelope. Its JSON is the document form.
type Event[T Payload] struct {
	envelope.Envelope
	Payload T

	// also is a pointer so that events stay comparable.
	also *[]Payload
}

// Any is an Event of any payload type.
type Any interface{ parts() parts }

type parts struct {
	envelope envelope.Envelope
	payload  Payload
	also     []Payload
}

func (e Event[T]) parts() parts {
	p := parts{envelope: e.Envelope, payload: e.Payload}
	if e.also != nil {
		p.also = *e.also
	}
	return p
}

func partsOf(e Any) (parts, error) {
	if v := reflect.ValueOf(e); !v.IsValid() || v.Kind() == reflect.Pointer && v.IsNil() {
		return parts{}, errors.New("event is nil")
	}
	return e.parts(), nil
}

// Option changes how [New] makes an event.
type Option func(*options)

type options struct {
	idempotencyKey string
	also           []Payload
}

// WithIdempotencyKey derives the event's id from key, the type and the
// aggregate, so that a retried request is one event. The outbox remembers the id
// for the topic's retention, and adding it again does nothing. An empty key is
// no key.
func WithIdempotencyKey(key string) Option {
	return func(o *options) { o.idempotencyKey = key }
}

// AlsoAs publishes the same event in another schema too, under the same id. A
// consumer group runs the highest version that it handles, and skips the others.
// The other payload needs the same Type and aggregate, and another major
// version; its topic may differ.
func AlsoAs(otherVersion Payload) Option {
	return func(o *options) { o.also = append(o.also, otherVersion) }
}

// New makes an event, fixing its ID and OccurredAt: adding it twice, as a
// retried transaction does, is still one event. Whatever is wrong with it is
// reported when it is added.
func New[T Payload](payload T, opts ...Option) Event[T] {
	e := Event[T]{Payload: payload}
	e.OccurredAt = time.Now().UTC()
	if k, err := kindOf(reflect.TypeOf(payload)); err == nil {
		e.Type, e.SchemaVersion, e.AggregateID = k.spec.Type, k.spec.Version, payload.AggregateID()
	}
	if len(opts) > 0 {
		var o options
		for _, opt := range opts {
			opt(&o)
		}
		e.IdempotencyKey = o.idempotencyKey
		if o.also != nil {
			e.also = &o.also
		}
	}
	if e.IdempotencyKey == "" {
		e.ID = envelope.NewID()
	} else {
		e.ID = derivedID(e.Type, e.AggregateID, e.IdempotencyKey)
	}
	return e
}

// derivedID has the form of a ULID, though no time in it. It must never change:
// a request retried across an upgrade would become two events.
func derivedID(texts ...string) string {
	b := make([]byte, 0, 128)
	for _, text := range texts {
		b = append(binary.BigEndian.AppendUint64(b, uint64(len(text))), text...)
	}
	sum := sha256.Sum256(b)
	return ulid.ULID(sum[:16]).String()
}

// Describe returns an event's envelope as it stands, and its payload's Spec.
func Describe(e Any) (envelope.Envelope, Spec, error) {
	p, err := partsOf(e)
	if err != nil {
		return envelope.Envelope{}, Spec{}, err
	}
	spec, err := specOf(reflect.TypeOf(p.payload))
	return p.envelope, spec, err
}

// WithEnvelope returns an event with e's payloads and another envelope. It is for code that
// has only an [Any]; the envelope of an [Event] is a field. An e that is nil stays so.
func WithEnvelope(e Any, other envelope.Envelope) Any {
	p, err := partsOf(e)
	if err != nil {
		return nil
	}
	return Event[Payload]{Envelope: other, Payload: p.payload, also: &p.also}
}

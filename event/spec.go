package event

import (
	"cmp"
	"errors"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/internal/wire/payload"
	"github.com/kazmaps/eventkit/topics"
)

// Spec is an event type's entry in the catalog.
type Spec struct {
	// Type names the event. Required.
	Type string
	// Topic defaults to Type.
	Topic string
	// Version defaults to "1". Versions compare by their major number.
	Version string
	// Publisher is the only service that may add the event. Required.
	Publisher string
	// Purpose says what the event means, for the catalog page.
	Purpose string
	// Consumers lists the services that subscribe.
	Consumers []string
	// Retention is the topic's, and defaults to topics.Regular.
	Retention time.Duration
	// Internal means that only the publisher may subscribe.
	Internal bool
	// External means that the publisher may send no envelope, so that a record's
	// type and version default to this Spec's.
	External bool
	// IDHeader, for an External event, names the header that holds its publisher's
	// message id, so that a record which is sent twice takes effect once. The event's
	// ID is then "<topic>:<that header>". A record without it is read as usual.
	IDHeader string
	// Document means that the Kafka value is the document form.
	Document bool
}

// SpecOf returns T's Spec with its defaults filled in, or says why T cannot be a
// payload.
func SpecOf[T Payload]() (Spec, error) { return specOf(reflect.TypeFor[T]()) }

func specOf(t reflect.Type) (Spec, error) {
	k, err := kindOf(t)
	if err != nil {
		return Spec{}, err
	}
	spec := k.spec
	spec.Consumers = slices.Clone(spec.Consumers)
	return spec, nil
}

// kind is what is known about a payload type, worked out once.
type kind struct {
	spec  Spec
	major int
	// documentLike marks a plain payload with fields named eventId and eventName.
	documentLike bool
	// pointerValidates marks a Validate method with a pointer receiver.
	pointerValidates bool
}

type validator interface{ Validate() error }

var kinds sync.Map // reflect.Type to *kind

func kindOf(t reflect.Type) (*kind, error) {
	if t == nil {
		return nil, errors.New("payload is nil")
	}
	cached, _ := kinds.Load(t)
	if k, ok := cached.(*kind); ok {
		return k, nil
	}
	k, err := newKind(t)
	if err != nil {
		return nil, fmt.Errorf("payload type %s: %w", t, err)
	}
	kinds.Store(t, k)
	return k, nil
}

func newKind(t reflect.Type) (*kind, error) {
	if t.Kind() == reflect.Pointer {
		return nil, fmt.Errorf("is a pointer: use %s itself, with its methods on the value", t.Elem())
	}
	zero, ok := reflect.TypeAssert[Payload](reflect.Zero(t))
	if !ok || t.Kind() != reflect.Struct {
		return nil, fmt.Errorf("is of kind %s, want a struct", t.Kind())
	}
	fields, err := payload.Fields(t)
	if err != nil {
		return nil, err
	}
	k := &kind{spec: zero.Spec()}
	k.spec.Topic = cmp.Or(k.spec.Topic, k.spec.Type)
	k.spec.Version = cmp.Or(k.spec.Version, "1")
	k.spec.Retention = cmp.Or(k.spec.Retention, topics.Regular)
	if err := k.spec.validate(); err != nil {
		return nil, err
	}
	if k.major, err = envelope.Major(k.spec.Version); err != nil {
		return nil, fmt.Errorf("Spec.Version: %w", err)
	}

	has := func(name string) bool {
		return slices.ContainsFunc(fields, func(f payload.Field) bool { return strings.EqualFold(f.Name, name) })
	}
	for _, name := range []string{"eventId", "eventName", "version", "correlationId", "idempotencyKey", "occurredAt"} {
		if k.spec.Document && has(name) {
			return nil, fmt.Errorf("has a field %q, which the document form reserves: rename it", name)
		}
	}
	k.documentLike = has("eventId") && has("eventName")
	validates := reflect.TypeFor[validator]()
	k.pointerValidates = !t.Implements(validates) && reflect.PointerTo(t).Implements(validates)
	return k, nil
}

func (s Spec) validate() error {
	if err := cmp.Or(names.Check("Spec.Type", s.Type), names.Check("Spec.Publisher", s.Publisher)); err != nil {
		return err
	}
	if err := topics.Validate(s.Topic); err != nil {
		return fmt.Errorf("Spec.Topic: %w", err)
	}
	if topics.IsDLQ(s.Topic) {
		return fmt.Errorf("Spec.Topic %q is the name of a dead-letter topic", s.Topic)
	}
	if s.Retention < time.Millisecond {
		return fmt.Errorf("Spec.Retention is %s, want a duration such as topics.Regular", s.Retention)
	}
	if s.IDHeader != "" {
		if !s.External {
			return errors.New("Spec.IDHeader is set, but the event is not External: eventkit writes the id of any other")
		}
		if err := names.Check("Spec.IDHeader", s.IDHeader); err != nil {
			return err
		}
	}
	for i, consumer := range s.Consumers {
		if err := names.Check(fmt.Sprintf("Spec.Consumers[%d]", i), consumer); err != nil {
			return err
		}
		if slices.Index(s.Consumers, consumer) < i {
			return fmt.Errorf("Spec.Consumers lists %q twice", consumer)
		}
		if s.Internal && consumer != s.Publisher {
			return fmt.Errorf("Spec.Consumers lists %q, but the event is internal to %q", consumer, s.Publisher)
		}
	}
	return nil
}

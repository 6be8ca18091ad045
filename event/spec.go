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
	"unicode"
	"unicode/utf8"

	"github.com/kazmaps/eventkit/envelope"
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
	if err := cmp.Or(checkName("Spec.Type", s.Type), checkName("Spec.Publisher", s.Publisher)); err != nil {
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
	for i, consumer := range s.Consumers {
		if err := checkName(fmt.Sprintf("Spec.Consumers[%d]", i), consumer); err != nil {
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

func checkName(field, name string) error {
	if name == "" {
		return fmt.Errorf("%s is empty", field)
	}
	if len(name) > 255 || !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl) || name != strings.TrimSpace(name) {
		return fmt.Errorf("%s is %.40q, want at most 255 bytes of text with no control characters or outer spaces", field, name)
	}
	return nil
}

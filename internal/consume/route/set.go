// Package route decides, from the handlers that a group has registered, what the
// group does with a record. It does no I/O, so that the consumer and the
// reconciler can share it.
package route

import (
	"slices"
	"strconv"
	"time"

	"github.com/kazmaps/eventkit/internal/wire/order"
)

// AnyType is the Type of a raw handler, which takes what no typed handler on its topic does.
const AnyType = "*"

// Key identifies a handler within a group. The zero Key is no handler.
type Key struct {
	Topic, Type string
	Major       int
}

// Raw returns the key of a topic's raw handler.
func Raw(topic string) Key { return Key{Topic: topic, Type: AnyType} }

// String is the form in which keys are stored.
func (k Key) String() string {
	if k == (Key{}) {
		return ""
	}
	return k.Topic + " " + k.Type + " " + strconv.Itoa(k.Major)
}

// PauseName is the name by which the handler is paused: its event type or, if it is
// raw, its topic or pattern.
func (k Key) PauseName() string {
	if k.Type == AnyType {
		return k.Topic
	}
	return k.Type
}

// Handler is one registration.
type Handler struct {
	Key
	External bool // a record of its topic with no type or version is of this one
	// IDHeader is the Spec's. It is stored, so that every replica and reconcile give a record one id.
	IDHeader string
	// StartAt and Unordered are the options. They are stored, since any replica may take an event in.
	StartAt   time.Time
	Unordered bool
}

// startsAfter reports whether an event that occurred at t is from before the handler's StartAt.
func (h Handler) startsAfter(t time.Time) bool { return !t.IsZero() && t.Before(h.StartAt) }

// Set is all the handlers of a group, on whichever replica. It is immutable.
type Set struct {
	Group      string
	Generation int64

	handlers []Handler
	byKey    map[Key]Handler
	byName   map[string]Handler
	byType   map[string][]Handler // without the raw ones
	external map[string][]Handler // by topic
	topics   []string
}

// NewSet indexes a group's handlers, which may repeat.
func NewSet(group string, generation int64, handlers []Handler) *Set {
	s := &Set{
		Group: group, Generation: generation,
		byKey: map[Key]Handler{}, byName: map[string]Handler{}, byType: map[string][]Handler{}, external: map[string][]Handler{},
	}
	for _, h := range handlers {
		if s.Has(h.Key) {
			continue
		}
		s.handlers = append(s.handlers, h)
		s.byKey[h.Key] = h
		s.byName[h.String()] = h
		if h.Type != AnyType {
			s.byType[h.Type] = append(s.byType[h.Type], h)
		}
		if h.External {
			s.external[h.Topic] = append(s.external[h.Topic], h)
		}
		s.topics = append(s.topics, h.Topic)
	}
	slices.Sort(s.topics)
	s.topics = slices.Compact(s.topics)
	return s
}

// Handlers lists the set's members.
func (s *Set) Handlers() []Handler { return s.handlers }

// Topics lists the topics that the group reads. Expand resolves the patterns among them.
func (s *Set) Topics() []string { return s.topics }

// Has reports whether the handler is registered.
func (s *Set) Has(key Key) bool {
	_, has := s.byKey[key]
	return has
}

// Named returns the handler whose key is stored as name, or the zero Handler.
func (s *Set) Named(name string) Handler { return s.byName[name] }

// Reads reports whether the group reads a topic.
func (s *Set) Reads(topic string) bool {
	return slices.ContainsFunc(s.topics, func(name string) bool { return Matches(name, topic) })
}

// Handles reports whether the group handles the event that an After entry names.
func (s *Set) Handles(entry order.Entry) bool {
	if len(s.byType[entry.Type]) > 0 {
		return true
	}
	_, raw := s.RawFor(entry.Topic)
	return raw
}

// Sources lists the topics from which the group may get the event that an After
// entry names. It is empty if the group does not handle that event.
func (s *Set) Sources(entry order.Entry) []string {
	var topics []string
	for _, h := range s.byType[entry.Type] {
		topics = append(topics, h.Topic)
	}
	if _, raw := s.RawFor(entry.Topic); raw {
		topics = append(topics, entry.Topic)
	}
	return topics
}

// TopicOf finds the topic of an event that came from none, preferring the
// handler of its version. It returns "" if the group does not handle the type.
func (s *Set) TopicOf(eventType string, major int) string {
	topic := ""
	for _, h := range s.byType[eventType] {
		if topic == "" || h.Major == major {
			topic = h.Topic
		}
	}
	return topic
}

package route

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// ErrCyclic is the cause of an event that would wait for itself.
var ErrCyclic = errors.New("header After is cyclic: the event would wait for itself")

// Route is what a group does with one record: skip it, dead-letter it for Err,
// or give it to Handler.
type Route struct {
	// Envelope is as much as could be read. Its ID is never empty; its
	// AggregateID is, if only the payload or the key names the aggregate.
	Envelope envelope.Envelope
	// FormerID is the id under which format 1 claims the record, if that is not
	// Envelope.ID. A claim on either one makes the record a duplicate.
	FormerID string
	// StatedType is the type that the record itself names. The Envelope's may be assumed.
	StatedType string
	// Redriven means that an operator has sent the record again for this group.
	Redriven bool
	// Versioned means that the event was published in several versions, each with this id.
	Versioned bool
	Major     int
	Position  order.Position
	After     []order.Entry

	Skip    bool
	Err     error
	Handler Key
	// BeforeStart means that the event occurred before the Handler's StartAt.
	BeforeStart bool
	// Better is the handler of a higher version in which the same event was also
	// published. That copy runs instead, and this one only if it never comes.
	Better Key
}

// Read returns what a record says of itself, with what the group's external handlers add: where
// its id is, and its type and version if it has none.
func (s *Set) Read(r envelope.Record) (dialect.Reading, error) {
	read, err := s.readStated(r)
	s.assumeExternal(r.Topic, &read.Envelope)
	return read, err
}

func (s *Set) readStated(r envelope.Record) (dialect.Reading, error) {
	read, err := dialect.Read(r, "")
	if header := s.idHeader(r.Topic, read.Type); header != "" {
		return dialect.Read(r, header)
	}
	return read, err
}

// Route classifies a record.
func (s *Set) Route(original envelope.Record) Route {
	read, readErr := s.readStated(original)
	r := read.Record
	rt := Route{Envelope: read.Envelope, FormerID: read.FormerID, StatedType: read.Type}
	s.assumeExternal(r.Topic, &rt.Envelope)
	rt.Redriven = r.Header(deadletter.HeaderRedriveGroup) != ""
	if rt.Redriven && deadletter.RedrivenForAnother(r, s.Group) {
		rt.Skip = true
		return rt
	}
	matchErr := s.match(read, &rt)
	if rt.Skip {
		return rt
	}
	rt.BeforeStart = s.byKey[rt.Handler].startsAfter(rt.Envelope.OccurredAt)
	// Another producer may mean something else by these two names, so they count for
	// nothing if they are not in our form. Only beside our Position is that an error.
	var afterErr error
	rt.Position, _ = order.ParsePosition(r.Header(envelope.HeaderPosition))
	if rt.After, afterErr = order.ParseAfter(r.Header(envelope.HeaderAfter)); rt.Position == (order.Position{}) {
		afterErr = nil
	}
	if slices.ContainsFunc(rt.After, func(e order.Entry) bool { return e.ID == read.ID }) {
		afterErr = ErrCyclic
	}
	rt.Err = cmp.Or(readErr, matchErr, afterErr)
	return rt
}

// idHeader returns the header that holds the id of a record with this type, or with none. A
// type that the group does not handle gets its topic's, so that it keeps its id once it does.
func (s *Set) idHeader(topic, eventType string) (header string) {
	for _, h := range s.external[topic] {
		if h.Type == eventType || len(s.byType[eventType]) == 0 {
			header = cmp.Or(header, h.IDHeader)
		}
	}
	return header
}

// assumeExternal supplies the type and version that an external publisher may
// leave out: the topic's only external type, in its lowest version.
func (s *Set) assumeExternal(topic string, env *envelope.Envelope) {
	if env.Type != "" && env.SchemaVersion != "" {
		return
	}
	var found Key
	for _, h := range s.external[topic] {
		switch {
		case env.Type != "" && env.Type != h.Type:
		case found.Type != "" && found.Type != h.Type:
			return
		case found.Type == "" || h.Major < found.Major:
			found = h.Key
		}
	}
	if found.Type != "" {
		env.Type = found.Type
		env.SchemaVersion = cmp.Or(env.SchemaVersion, strconv.Itoa(found.Major))
	}
}

// match sets the route's Major, Handler, Better and Skip, or says why no handler fits.
func (s *Set) match(read dialect.Reading, rt *Route) error {
	r, env := read.Record, rt.Envelope
	major, versionErr := envelope.Major(env.SchemaVersion)
	rt.Major = major
	typed := s.byType[env.Type]
	here := slices.ContainsFunc(typed, func(h Handler) bool { return h.Topic == r.Topic })
	if !here {
		if raw, ok := s.RawFor(r.Topic); ok {
			rt.Handler = raw
			return nil
		}
	}
	switch {
	case env.Type == "":
		if _, err := dialect.Payload(r, nil); err != nil {
			return fmt.Errorf("the record has no type: header %s is missing, and %w", envelope.HeaderEventType, err)
		}
		return fmt.Errorf("the record has no type: header %s is missing", envelope.HeaderEventType)
	case len(typed) == 0 && len(s.external[r.Topic]) > 0 && !FromOutbox(r):
		// No catalog binds an external publisher, so this may be its own name for what the group handles.
		return fmt.Errorf("the record has type %q, but group %s expects %s from the external publisher of %s",
			env.Type, s.Group, s.external[r.Topic][0].Type, r.Topic)
	case len(typed) == 0 && read.TypeIsCloudEvent:
		// A sidecar or a bridge, such as Dapr, may have wrapped an event that the group handles in a type of its own.
		return fmt.Errorf("the record has no type: header %s is missing, and group %s does not handle its CloudEvents type %q",
			envelope.HeaderEventType, s.Group, env.Type)
	case len(typed) == 0:
		rt.Skip = true
		return nil
	case env.SchemaVersion == "":
		return fmt.Errorf("%s has no version: header %s is missing", env.Type, envelope.HeaderSchemaVersion)
	case versionErr != nil:
		return fmt.Errorf("%s: %w", env.Type, versionErr)
	}
	versions := order.ParseVersions(r.Header(envelope.HeaderSchemaVersions))
	rt.Versioned = len(versions) > 0
	best := highest(typed, versions, env.OccurredAt)
	if best.Type != "" && best.Major > major {
		rt.Better = best
	}
	switch key := (Key{r.Topic, env.Type, major}); {
	case best.Type != "" && best.Major < major && (!s.Has(key) || s.byKey[key].startsAfter(env.OccurredAt)):
		rt.Skip = true // its copy in the lower version runs
	case s.Has(key):
		rt.Handler = key
	case !here:
		return fmt.Errorf("group %s handles %s, but not on topic %s", s.Group, env.Type, r.Topic)
	default:
		return fmt.Errorf("group %s has no handler for version %d of %s", s.Group, major, env.Type)
	}
	return nil
}

// highest returns the handler of the highest of the versions. One whose StartAt leaves the event
// out counts only if they all do: an older version's handler still has its backlog to run.
func highest(typed []Handler, versions []int, occurred time.Time) Key {
	var started, listed Key
	for _, h := range typed {
		if !slices.Contains(versions, h.Major) {
			continue
		}
		if listed.Type == "" || h.Major > listed.Major {
			listed = h.Key
		}
		if !h.startsAfter(occurred) && (started.Type == "" || h.Major > started.Major) {
			started = h.Key
		}
	}
	return cmp.Or(started, listed)
}

// FromOutbox reports whether a record came from an eventkit outbox, so that its type is a catalog's.
func FromOutbox(r envelope.Record) bool {
	position, _ := order.ParsePosition(r.Header(envelope.HeaderPosition))
	return position != order.Position{}
}

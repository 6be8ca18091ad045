// Package catalog gives the tools a catalog's events: those that are built in, or those of the
// asyncapi.json that a team has exported from its own.
package catalog

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/internal/admin/builtin"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/describe"
	"github.com/kazmaps/eventkit/topics"
)

// Catalog is a list of events. The zero Catalog knows none.
type Catalog struct {
	events []Event
	// routes reads a record as a group would that handled all the events.
	routes         *route.Set
	page, asyncAPI []byte
}

// Load returns the built-in catalog of that name, or else the one in that file.
func Load(nameOrFile string) (Catalog, error) {
	if own, err := builtin.Contract(nameOrFile, ""); err == nil {
		return loadBuiltIn(own)
	}
	data, err := os.ReadFile(filepath.Clean(nameOrFile))
	if errors.Is(err, fs.ErrNotExist) {
		return Catalog{}, fmt.Errorf("unknown catalog %q, want %s, or the path of an asyncapi.json", nameOrFile, strings.Join(builtin.Names(), " or "))
	}
	if err != nil {
		return Catalog{}, err
	}
	c, err := parse(data)
	if err != nil {
		return c, fmt.Errorf("%s: %w", nameOrFile, err)
	}
	return c, nil
}

func parse(data []byte) (Catalog, error) {
	title, described, err := describe.ReadAsyncAPI(data)
	if err != nil {
		return Catalog{}, err
	}
	c := Catalog{page: describe.Markdown(title, described), asyncAPI: []byte(strings.TrimPrefix(string(data), "\ufeff"))}
	for _, e := range described {
		c.events = append(c.events, Event{e})
	}
	return c.With(Catalog{}), nil
}

// loadBuiltIn reads the catalog as it would a team's, and then adds the Go types.
func loadBuiltIn(own contract.Contract) (Catalog, error) {
	data, err := own.AsyncAPI()
	if err != nil {
		return Catalog{}, err
	}
	c, err := parse(data)
	if err != nil {
		return c, err
	}
	read := c.events
	c.events = nil
	for i, spec := range own.Catalog.Specs() {
		e := read[slices.IndexFunc(read, func(e Event) bool { return e.Type == spec.Type && e.Version == spec.Version })]
		e.GoType = reflect.TypeOf(own.Catalog.Payloads()[i])
		c.events = append(c.events, e)
	}
	c.page, err = own.Markdown()
	return c, err
}

// With returns the events of both catalogs. Of one that is in both it keeps c's, unless only
// the other has the Go type, which masks and validates what a schema cannot.
func (c Catalog) With(other Catalog) Catalog {
	c.events = slices.Clone(c.events)
	for _, e := range other.events {
		switch i := slices.IndexFunc(c.events, func(known Event) bool { return known.key() == e.key() }); {
		case i < 0:
			c.events = append(c.events, e)
		case e.GoType != nil:
			c.events[i] = e
		}
	}
	handlers := make([]route.Handler, len(c.events))
	for i, e := range c.events {
		handlers[i] = route.Handler{Key: e.key(), External: e.External, IDHeader: e.IDHeader}
	}
	c.routes = route.NewSet("", 0, handlers)
	return c
}

// Markdown returns the page of a catalog that Load returned.
func (c Catalog) Markdown() []byte { return c.page }

// AsyncAPI returns the document of a catalog that Load returned.
func (c Catalog) AsyncAPI() []byte { return c.asyncAPI }

// Topics returns each topic once, with its retention. Dead-letter topics are not listed.
func (c Catalog) Topics() []topics.Topic {
	var list []topics.Topic
	for _, e := range c.events {
		if !slices.ContainsFunc(list, func(t topics.Topic) bool { return t.Name == e.Topic }) {
			list = append(list, topics.Topic{Name: e.Topic, Retention: e.Retention})
		}
	}
	return list
}

// Find returns the event of a type in a major version, or in its highest for 0.
func (c Catalog) Find(eventType string, major int) (Event, error) {
	var found Event
	for _, e := range c.events {
		switch {
		case e.Type != eventType:
		case e.Major == major:
			return e, nil
		case found.Type == "" || e.Major > found.Major:
			found = e
		}
	}
	switch {
	case found.Type == "":
		return found, fmt.Errorf("no catalog has the type %q: name the team's asyncapi.json with --catalog", eventType)
	case major != 0:
		return Event{}, fmt.Errorf("the catalog has no version %d of %s: its highest is %d", major, eventType, found.Major)
	}
	return found, nil
}

// Read returns the envelope of a record, or of its copy in a dead-letter topic, as a consumer
// of its type reads it. As with envelope.Read, even an error comes with an identity.
func (c Catalog) Read(r envelope.Record) (envelope.Envelope, error) {
	r.Topic = strings.TrimSuffix(r.Topic, topics.DLQ(""))
	read, err := cmp.Or(c.routes, &route.Set{}).Read(r)
	e := read.Envelope
	major, _ := envelope.Major(e.SchemaVersion) // a broken version is no event's
	if e.AggregateID == "" {
		e.AggregateID = r.Aggregate(e, c.Aggregate(route.Key{Topic: r.Topic, Type: e.Type, Major: major}, r))
	}
	return e, err
}

// Check says what is wrong with the payload, written by a person, of a handler's record. It returns
// nil if the catalog lacks that event.
func (c Catalog) Check(handler route.Key, r envelope.Record) error {
	if i := slices.IndexFunc(c.events, func(e Event) bool { return e.key() == handler }); i >= 0 {
		return c.events[i].check(r)
	}
	return nil
}

// Aggregate returns the aggregate that the payload of a handler's record names, or "" if the
// catalog cannot tell.
func (c Catalog) Aggregate(handler route.Key, r envelope.Record) string {
	if i := slices.IndexFunc(c.events, func(e Event) bool { return e.key() == handler }); i >= 0 {
		return c.events[i].aggregate(r)
	}
	return ""
}

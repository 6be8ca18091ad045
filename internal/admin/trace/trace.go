// Package trace answers "what happened to this request?". It finds the request's events
// in Kafka and in the services' databases, and what each consumer group did with them.
package trace

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// maxEvents bounds a trace's memory: an import may give a million events one correlation id.
const maxEvents = 1000

// Database is one service's tables.
type Database struct {
	Name  string
	Store *admin.Store
}

// Options says what to trace. Only ID is required.
type Options struct {
	// ID is a correlation id, or the id of any event of the request.
	ID string
	// Since leaves out the records in Kafka that are stamped before it.
	Since time.Time
	// Topics are the names or patterns to read; by default all.
	Topics []string
	// Read reads a record as a catalog says. It is optional, and what a database's group has registered comes first.
	Read func(envelope.Record) (envelope.Envelope, error)
	// Progress is called now and then with the records read, and about how many there are.
	Progress func(read, total int64)
}

// Trace is a request's events.
type Trace struct {
	CorrelationID string
	// Events is the tree of causes, depth first. Siblings are in the order they occurred.
	Events []Event
	// Gaps says what could not be looked at, and so may be missing.
	Gaps []string
	// BeganEarlier says that the request seems to have events from before Since.
	BeganEarlier bool
}

// Event is one event, however many copies and versions it has. Its JSON is eventctl's.
type Event struct {
	ID          string `json:"event_id"`
	Type        string `json:"event_type"`
	Source      string `json:"source"`
	CausationID string `json:"causation_id,omitempty"`
	Topic       string `json:"topic"`
	// Depth is 0 for an event whose cause is not in the trace.
	Depth int `json:"depth"`
	// At is when it occurred; zero for an event that is known only by its claims.
	At time.Time `json:"occurred_at,omitzero"`
	// Outbox is its state, if it is still in an outbox.
	Outbox string `json:"outbox,omitempty"`
	// Removed is an operator's discard or cancel of it in the outbox.
	Removed  *admin.AuditEntry `json:"removed,omitempty"`
	Outcomes []Outcome         `json:"outcomes"`

	// places has its first copy in each partition that has one.
	places map[transport.Partition]int64
	// discards has an operator's discard of it for each group.
	discards map[string]admin.AuditEntry
}

// Outcome is what one group has done with an event. Its JSON is eventctl's.
type Outcome struct {
	// Database is empty for a group that is known only by its dead letter in Kafka.
	Database string `json:"database"`
	Service  string `json:"service"`
	Group    string `json:"group"`
	// State is a claim's outcome, a parked event's state, Pending or Passed.
	State  string    `json:"state"`
	Detail string    `json:"detail,omitempty"`
	At     time.Time `json:"at,omitzero"`
}

// The states of an event that a group handles, and has neither finished nor parked.
const (
	Pending = "pending"
	// Passed is behind the group's offset: older than its handler or its claims, or missing.
	Passed = "passed"
)

// search is the state of one Run.
type search struct {
	Options
	log transport.Log

	mu            sync.Mutex
	correlationID string
	events        map[string]*Event
	gaps          []string
	// handlers are those of the databases' groups that take an event's id from a header.
	handlers []route.Handler
}

// Run traces one request. The log may be nil. A database or a topic that cannot be read
// is a gap in the trace, not an error.
func Run(ctx context.Context, log transport.Log, databases []Database, o Options) (Trace, error) {
	if o.ID == "" {
		return Trace{}, errors.New("the id is empty")
	}
	s := &search{Options: o, log: log, correlationID: o.ID, events: map[string]*Event{}}
	databases = s.inEach(databases, func(db Database) error { return s.readHandlers(ctx, db) })
	// An event moves from an outbox to Kafka to a group, so in this order none slips by.
	// The id of an event leads to its request, for which the search starts again.
	for searched := ""; searched != s.correlationID; {
		searched = s.correlationID
		databases = s.inEach(databases, func(db Database) error { return s.readStored(ctx, db, searched) })
		if searched == s.correlationID {
			s.readLog(ctx)
		}
		if searched == s.correlationID {
			databases = s.inEach(databases, func(db Database) error { return s.readRemoved(ctx, db, searched) })
		}
	}
	if s.events[o.ID] == nil {
		s.events[o.ID] = &Event{ID: o.ID} // it may be an old event that has claims
	}
	s.inEach(databases, func(db Database) error { return s.readOutcomes(ctx, db) })
	if asked := s.events[o.ID]; asked.Topic == "" && len(asked.Outcomes) == 0 && asked.Removed == nil {
		delete(s.events, o.ID)
	}
	slices.Sort(s.gaps)
	return Trace{s.correlationID, tree(s.events), slices.Compact(s.gaps), s.beganEarlier()}, ctx.Err()
}

// inEach reads the databases at once, and returns those that answered.
func (s *search) inEach(databases []Database, read func(Database) error) (answered []Database) {
	errs := make([]error, len(databases))
	var wg sync.WaitGroup
	for i, db := range databases {
		wg.Go(func() { errs[i] = read(db) })
	}
	wg.Wait()
	for i, db := range databases {
		if errs[i] != nil {
			s.gap("database %s was not read: %v", db.Name, errs[i])
		} else {
			answered = append(answered, db)
		}
	}
	return answered
}

func (s *search) gap(format string, args ...any) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.gaps = append(s.gaps, fmt.Sprintf(format, args...))
}

func (s *search) readHandlers(ctx context.Context, db Database) error {
	handlers, err := db.Store.Handlers(ctx, "")
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range handlers {
		if h.IDHeader != "" {
			s.handlers = append(s.handlers, h.Handler)
		}
	}
	return err
}

func (s *search) readStored(ctx context.Context, db Database, id string) error {
	stored, err := db.Store.StoredEvents(ctx, id, maxEvents+1)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, e := range stored {
		s.add(e.Envelope, e.Topic)
	}
	return err
}

// readRemoved adds the events that operators have removed, of which only the audit may know.
func (s *search) readRemoved(ctx context.Context, db Database, id string) error {
	entries, err := db.Store.AuditOf(ctx, id, maxEvents)
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, entry := range entries {
		outgoing := admin.RemovedFromOutbox(entry)
		removal := outgoing || entry.Action == string(admin.Discard)
		if !removal || id != entry.EventID && id != entry.CorrelationID {
			continue
		}
		// An erasure clears the correlation id.
		e := s.add(envelope.Envelope{ID: entry.EventID, Type: entry.Type, Source: entry.Service, CorrelationID: cmp.Or(entry.CorrelationID, id)}, "")
		switch {
		case e == nil:
		case outgoing:
			e.Removed = &entry
		default:
			e.discards[entry.Group] = entry
		}
	}
	return err
}

// beganEarlier looks for signs of events that Since has left out.
func (s *search) beganEarlier() bool {
	if s.log == nil || s.Since.IsZero() || len(s.events) == 0 {
		return false
	}
	// A request's id is often a ULID, made as it began.
	if id, err := ulid.ParseStrict(s.correlationID); err == nil && id.Timestamp().Before(s.Since) {
		return true
	}
	for _, e := range s.events {
		causeIsMissing := e.CausationID != "" && s.events[e.CausationID] == nil
		recordIsMissing := e.At.IsZero() && e.Removed == nil
		if causeIsMissing || recordIsMissing || !e.At.IsZero() && e.At.Before(s.Since) {
			return true
		}
	}
	return false
}

// add returns the trace's event for an envelope, or nil if it has no place there. The
// caller holds mu.
func (s *search) add(e envelope.Envelope, topic string) *Event {
	if known := s.events[e.ID]; known != nil {
		return known
	}
	switch {
	case e.ID == s.ID:
		s.correlationID = e.CorrelationID
	case e.CorrelationID != s.correlationID:
		return nil
	case len(s.events) >= maxEvents:
		if cut := "the request has more than the " + display.Count(maxEvents, "event") + " shown"; !slices.Contains(s.gaps, cut) {
			s.gaps = append(s.gaps, cut)
		}
		return nil
	}
	s.events[e.ID] = &Event{
		ID: e.ID, Type: e.Type, Source: e.Source, CausationID: e.CausationID, Topic: topic, At: e.OccurredAt.UTC(),
		places: map[transport.Partition]int64{}, discards: map[string]admin.AuditEntry{},
	}
	return s.events[e.ID]
}

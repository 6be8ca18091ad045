package admin

import (
	"context"
	"errors"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// mostFound bounds each of a search's listings.
const mostFound = 100

// Found is where an id is known.
type Found struct {
	Outbox    []outboxdb.Row
	Scheduled []outboxdb.Scheduled
	Parked    []Letter
	Claims    []Claim
	Audit     []AuditEntry
}

// Empty reports whether the id is known nowhere.
func (f Found) Empty() bool {
	return len(f.Scheduled)+len(f.Outbox)+len(f.Parked)+len(f.Claims)+len(f.Audit) == 0
}

// Find looks for an event id everywhere. A correlation id, an aggregate id or a schedule's key
// finds the events that are not finished, and those that an operator has removed.
func (s *Store) Find(ctx context.Context, id string) (Found, error) {
	var f Found
	if id == "" {
		return f, errors.New("the id is empty")
	}
	if err := s.Check(ctx); err != nil {
		return f, err
	}
	// Each side is read the way that events move, so that none is missed in between.
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.findOutgoing(ctx, id, &f) })
	group.Go(func() (err error) {
		if f.Parked, err = s.Letters(ctx, inboxdb.Selection{Mention: id}, mostFound); err != nil {
			return err
		}
		if f.Claims, err = s.Claims(ctx, []string{id}); err != nil {
			return err
		}
		f.Audit, err = s.AuditOf(ctx, id, mostFound)
		return err
	})
	err := group.Wait()
	return f, err
}

func (s *Store) findOutgoing(ctx context.Context, id string, f *Found) (err error) {
	if f.Scheduled, err = s.Outbox().ListScheduled(ctx, outboxdb.ScheduledFilter{Mention: id, Limit: mostFound}); err != nil {
		return err
	}
	f.Outbox, err = s.Outbox().List(ctx, outboxdb.Filter{Mention: id, Limit: mostFound})
	return err
}

// Stored is an event that a database holds whole: in its outbox, scheduled, or received.
type Stored struct {
	envelope.Envelope
	Topic string
}

// StoredEvents returns the pending, scheduled and received events, up to limit of each, that have
// id as their event id or correlation id.
func (s *Store) StoredEvents(ctx context.Context, id string, limit int) ([]Stored, error) {
	received, err := s.Wholes(ctx, inboxdb.Selection{Match: id}, limit)
	if err != nil {
		return nil, err
	}
	outgoing, err := s.Outbox().Headers(ctx, id, limit)
	var stored []Stored
	add := func(r envelope.Record, id, eventType, correlationID string) {
		// The columns say what matters most, whatever the state of the headers.
		e, _ := envelope.Read(r)
		e.ID, e.Type, e.CorrelationID = id, eventType, correlationID
		stored = append(stored, Stored{e, r.Topic})
	}
	for _, e := range outgoing {
		add(e.Record, e.EventID, e.EventType, e.CorrelationID)
	}
	for _, e := range received {
		add(e.Record, e.ID, e.Type, e.CorrelationID)
	}
	return stored, err
}

package admin

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// MaxCorrection bounds a corrected payload, in bytes.
const MaxCorrection = 8 << 20

var (
	// ErrConflict is matched by the refusal to correct an event over a correction that the caller has not seen.
	ErrConflict = errors.New("corrected meanwhile")
	// ErrPayload is matched by the refusal of a corrected payload.
	ErrPayload = errors.New("the payload is refused")
)

// Catalog knows the payloads of some handlers.
type Catalog interface {
	// Check says what is wrong with a record's payload. It returns nil for a handler that it does not know.
	Check(handler route.Key, r envelope.Record) error
	// Aggregate returns the aggregate that a record's payload names, or "" if it cannot tell.
	Aggregate(handler route.Key, r envelope.Record) string
}

// CatalogUser is the console's handler. A service cannot link the catalogs, so its Config has no field for one.
type CatalogUser interface{ UseCatalog(Catalog) }

// Correction is a dead letter's new payload.
type Correction struct {
	ID   string
	Data []byte
	// Revision is the Detail's Revision that the operator has seen. If it is nil, the event must
	// have no correction, or else one of the same Actor's last.
	Revision *int64
	// Catalog is optional.
	Catalog Catalog
}

// Correct replaces a dead letter's payload in one group, and replays it under the same id, in the
// same place. A refusal is an error that matches ErrNotFound, ErrNotDead, ErrConflict or ErrPayload.
func (s *Store) Correct(ctx context.Context, a Action, c Correction) (Result, error) {
	if err := s.allow(ctx, a); err != nil {
		return Result{}, err
	}
	d, err := s.Show(ctx, a.Group, c.ID)
	if err != nil {
		return Result{}, err
	}
	handlers, err := s.Handlers(ctx, a.Group)
	if err != nil {
		return Result{}, err
	}
	record, err := c.apply(setOf(a.Group, handlers), d)
	if err != nil {
		return Result{}, fmt.Errorf("%w: %w", ErrPayload, err)
	}

	changes, err := s.operator.Correct(ctx, identified(a), d.ID, record, func(earlier []inboxdb.Revision) error { return c.approve(a, earlier) })
	switch {
	case err != nil:
		return Result{}, err
	case len(changes) == 0:
		return Result{}, s.notStored(ctx, a.Group, d.ID)
	}
	result := resultOf(changes[0])
	return result, result.Refused
}

func (c Correction) approve(a Action, earlier []inboxdb.Revision) error {
	if len(earlier) == 0 {
		return nil
	}
	last := earlier[len(earlier)-1]
	seen := last.Actor == a.Actor
	if c.Revision != nil {
		seen = *c.Revision == last.AuditID
	}
	if seen {
		return nil
	}
	return fmt.Errorf("event %s was %w, by %s at %s: look at its payload again, which is now revision %d",
		c.ID, ErrConflict, last.Actor, display.Time(last.At), last.AuditID)
}

// apply returns the event's record with the new payload, or says what is wrong with that.
func (c Correction) apply(set *route.Set, d Detail) (envelope.Record, error) {
	old := d.Record
	was := set.Route(old)
	_, hasTokens := d.Masked()
	switch {
	case len(c.Data) > MaxCorrection:
		return old, fmt.Errorf("it has %s, want at most %s", display.Count(len(c.Data), "byte"), display.Number(MaxCorrection))
	case len(c.Data) == 0:
		return old, errors.New("it is empty")
	case hasTokens && bytes.Count(c.Data, []byte("***")) > bytes.Count(old.Value, []byte("***")):
		return old, errors.New("it has *** where a token was masked: begin with the revealed payload")
	}
	if was.Handler.Type != route.AnyType {
		if _, err := payload.Members(c.Data); err != nil {
			return old, err
		}
	}

	corrected, err := withPayload(set, old, c.Data)
	if err != nil {
		return old, err
	}
	is := set.Route(corrected).Envelope
	for _, fact := range [...]struct{ name, was, is string }{
		{"type", was.Envelope.Type, is.Type},
		{"version", was.Envelope.SchemaVersion, is.SchemaVersion},
		{"aggregate", was.Envelope.AggregateID, is.AggregateID},
	} {
		if fact.was != "" && fact.is != fact.was {
			return old, fmt.Errorf("it may not change the event's %s, which is %q", fact.name, fact.was)
		}
	}
	key := route.Key{Topic: old.Topic, Type: is.Type, Major: set.Route(corrected).Major}
	if c.Catalog != nil {
		if err := c.Catalog.Check(key, corrected); err != nil {
			return old, err
		}
	}
	return corrected, c.checkAggregate(key, was.Envelope.AggregateID, old, corrected)
}

// withPayload keeps what the old value said of the event, where that was more than its payload.
func withPayload(set *route.Set, old envelope.Record, data []byte) (corrected envelope.Record, err error) {
	was, _ := set.Read(old)
	corrected = old
	corrected.Value = data
	if isDocument(old.Value) && !isDocument(data) {
		corrected.Value, err = was.Document(data)
		return corrected, err
	}
	is, _ := set.Read(corrected)
	if bare := bytes.Equal(is.Record.Value, data); bare && (is.ID != was.ID || is.Type != was.Type) {
		corrected.Headers = was.Record.Headers // with a structured CloudEvent's attributes
	}
	return corrected, nil
}

func isDocument(value []byte) bool {
	e, _ := envelope.Read(envelope.Record{Value: value})
	return e.Type != ""
}

// checkAggregate refuses a payload that is about another aggregate than the event, whose own is
// stated, or else "". In that aggregate's order it would have no place.
func (c Correction) checkAggregate(key route.Key, stated string, old, corrected envelope.Record) error {
	var was, is string
	if c.Catalog != nil {
		was, is = c.Catalog.Aggregate(key, old), c.Catalog.Aggregate(key, corrected)
	}
	switch {
	case is == "":
		return checkIDFields(old.Aggregate(envelope.Envelope{AggregateID: stated}, ""), old, corrected)
	case is == was, is == stated, was == "" && stated == "":
		return nil
	}
	return fmt.Errorf("it may not change the event's aggregate from %q to %q", cmp.Or(stated, was), is)
}

// checkIDFields stands in for a catalog. Of the fields that are named like ids and hold the
// aggregate, or a part of it such as the 12 of "review:12", one must stay as it is.
func checkIDFields(aggregate string, old, corrected envelope.Record) error {
	parts := append(strings.FieldsFunc(aggregate, func(r rune) bool { return strings.ContainsRune(":/-_", r) }), aggregate)
	_, rest, _ := strings.Cut(aggregate, ":")
	parts = append(parts, rest)
	now := scalars(corrected)
	var changed []string
	for name, value := range scalars(old) {
		if !strings.HasSuffix(name, "id") || value == "" || !slices.Contains(parts, value) {
			continue
		}
		if now[name] == value {
			return nil
		}
		changed = append(changed, name)
	}
	if len(changed) == 0 {
		return nil
	}
	return fmt.Errorf("it may not change the event's aggregate, which its field %s names", slices.Min(changed))
}

// scalars maps the names of a payload's fields, in lower case, to their texts or digits.
func scalars(r envelope.Record) map[string]string {
	value, _ := dialect.Payload(r, nil)
	members, _ := payload.Members(value)
	fields := map[string]string{}
	for _, m := range members {
		text, isText := payload.Text(m.Value)
		if !isText {
			text = string(m.Value)
		}
		fields[strings.ToLower(m.Name)] = text
	}
	return fields
}

package admin

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/tokens"
)

// MaxBehind is how many of the events behind one Show lists.
const MaxBehind = 50

// Detail is a stored event in full.
type Detail struct {
	Letter
	// Record is as it arrived, tokens included.
	Record envelope.Record
	// Failures are the latest, oldest first.
	Failures []Failure
	// Behind are the first events that wait for it, directly or not, nearest first.
	Behind []Letter
	// Uncopied says that its copy is not yet in the dead-letter topic.
	Uncopied bool
	// History is the latest of what operators did with it, newest first.
	History []AuditEntry
	// Revision is the audit entry of its latest correction, or 0.
	Revision int64

	secrets tokens.Set
}

// Failure is one failed attempt, without the payload's tokens.
type Failure struct {
	At    time.Time `json:"at"`
	Error string    `json:"error"`
}

// Show returns one stored event. Its error matches ErrNotFound if it is not stored.
func (s *Store) Show(ctx context.Context, group, id string) (Detail, error) {
	if group == "" {
		return Detail{}, errors.New("a group is required")
	}
	// These are read before the record, so that the Revision is never newer than the payload.
	revisions, err := s.Revisions(ctx, group, id)
	if err != nil {
		return Detail{}, err
	}
	it := inboxdb.Selection{Group: group, IDs: []string{id}}
	letters, err := s.Letters(ctx, it, 1)
	if err != nil {
		return Detail{}, err
	}
	wholes, err := s.Wholes(ctx, it, 1)
	if err != nil {
		return Detail{}, err
	}
	if len(letters) == 0 || len(wholes) == 0 {
		return Detail{}, s.notStored(ctx, group, id)
	}

	whole := wholes[0]
	d := Detail{Letter: letters[0], Record: whole.Record, Uncopied: whole.Uncopied, secrets: tokens.In(whole.Record.Value)}
	if len(revisions) > 0 {
		d.Revision = revisions[len(revisions)-1].AuditID
	}
	for i := range min(len(whole.Errors), len(whole.FailedAt)) {
		d.Failures = append(d.Failures, Failure{whole.FailedAt[i].UTC(), d.secrets.Hide(string(whole.Errors[i]))})
	}
	if d.Behind, err = s.Behind(ctx, group, id, MaxBehind); err != nil {
		return Detail{}, err
	}
	d.History, err = s.Audit(ctx, AuditFilter{Group: group, EventID: id})
	return d, err
}

// Masked returns the record without its payload's tokens, and whether it had any.
func (d Detail) Masked() (envelope.Record, bool) {
	return d.secrets.Record(d.Record), !d.secrets.Empty()
}

// notStored returns the error that says what became of an event.
func (s *Store) notStored(ctx context.Context, group, id string) error {
	claims, err := s.Claims(ctx, []string{id})
	if err != nil {
		return err
	}
	for _, c := range claims {
		switch {
		case c.Group != group:
		case c.Outcome == string(admit.Absent):
			return inboxdb.NotFoundf("event %s never reached group %s, which recorded it as absent", id, group)
		default:
			return inboxdb.NotFoundf("event %s is no longer parked: group %s has %s it", id, group, c.Outcome)
		}
	}
	if err := s.CheckGroup(ctx, group); err != nil {
		return err
	}
	return inboxdb.NotFoundf("group %s has no event %s", group, id)
}

// BehindSummary is a heading for Behind.
func (d Detail) BehindSummary() string {
	switch {
	case len(d.Behind) < MaxBehind:
		return display.Count(len(d.Behind), "event") + " behind it"
	case d.Blocked >= MaxBehind:
		return fmt.Sprintf("The first %d behind it, of %s waiting in its aggregate", MaxBehind, display.Number(d.Blocked))
	default:
		return fmt.Sprintf("The first %d events behind it", MaxBehind)
	}
}

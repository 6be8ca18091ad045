package admin

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// NewActionID returns an Action's ID.
func NewActionID() string { return rand.Text() }

// identified gives an action an ID if its caller has not, so that every replay has its totals.
func identified(a Action) Action {
	a.ID = cmp.Or(a.ID, NewActionID())
	return a
}

// Taken reports whether the action with this ID has changed anything.
func (s *Store) Taken(ctx context.Context, actionID string) (bool, error) {
	entries, err := s.ActionEntries(ctx, actionID, "", 0, 1)
	return len(entries) > 0, err
}

// LeftAlone returns up to limit of the events that an action was for, and did not change. Of those
// that have finished, it knows only the ones in ids.
func (s *Store) LeftAlone(ctx context.Context, a Action, ids []string, c Chosen, limit int) ([]string, error) {
	return s.EventsLeftAlone(ctx, a, ids, c.spans(), limit)
}

// Fate says in a sentence or two where an event is in a group, and what an operator last did with it.
func (s *Store) Fate(ctx context.Context, group, id string) (string, error) {
	letters, err := s.Letters(ctx, inboxdb.Selection{Group: group, IDs: []string{id}}, 1)
	if err != nil {
		return "", err
	}
	claims, err := s.Claims(ctx, []string{id})
	if err != nil {
		return "", err
	}
	history, err := s.Audit(ctx, AuditFilter{Group: group, EventID: id, Limit: 1})
	if err != nil {
		return "", err
	}

	var fate string
	switch i := slices.IndexFunc(claims, func(c Claim) bool { return c.Group == group }); {
	case len(letters) > 0:
		fate = fmt.Sprintf("It is %s: %s.", letters[0].State, display.Brief(letters[0].Standing()))
	case i < 0:
		fate = fmt.Sprintf("Group %s has no such event.", group)
	case claims[i].Outcome == string(admit.Handled):
		fate = fmt.Sprintf("It ran, and took effect, at %s.", display.Time(claims[i].FinishedAt))
	default:
		fate = fmt.Sprintf("It ended as %s at %s.", claims[i].Outcome, display.Time(claims[i].FinishedAt))
	}
	if len(history) > 0 {
		fate += fmt.Sprintf(" The last action on it was a %s %s.", history[0].Action, history[0].Credit())
	}
	return fate, nil
}

// OutboxFate is Fate for an event that was in the outbox, or that was scheduled.
func (s *Store) OutboxFate(ctx context.Context, id string, wasScheduled bool) (string, error) {
	rows, err := s.Outbox().Find(ctx, id)
	if err != nil {
		return "", err
	}
	history, err := s.Audit(ctx, AuditFilter{EventID: id})
	if err != nil {
		return "", err
	}
	pending := slices.IndexFunc(rows, func(r outboxdb.Row) bool { return r.EventID == id })
	removed := slices.IndexFunc(history, RemovedFromOutbox)
	switch {
	case pending >= 0 && wasScheduled:
		return "It fell due, and is in the outbox on its way to Kafka.", nil
	case pending >= 0:
		return fmt.Sprintf("It is %s in the outbox.", rows[pending].State), nil
	case removed >= 0:
		return fmt.Sprintf("It had been %s %s.", history[removed].Outcome, history[removed].Credit()), nil
	case wasScheduled:
		return "It fell due and was published, unless its service replaced or cancelled it first.", nil
	}
	return "It was published, and its consumers run it.", nil
}

// RemovedFromOutbox reports whether an entry is of an event that was discarded or cancelled on its way out.
func RemovedFromOutbox(e AuditEntry) bool {
	return e.Action == outboxdb.DiscardAction || e.Action == outboxdb.CancelAction || e.Action == outboxdb.EraseAction
}

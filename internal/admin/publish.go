package admin

import (
	"context"
	"fmt"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Publish calls send for an event that an operator has made. The audit entry is committed
// first, so a role that may not write it sends nothing, and no crash leaves an event without one.
func (s *Store) Publish(ctx context.Context, actor, reason string, e envelope.Envelope, send func(context.Context) error) error {
	a := Action{Actor: actor, Reason: reason}
	if err := a.CheckTexts(); err != nil {
		return err
	}
	if err := s.checkUnused(ctx, e.ID); err != nil {
		return err
	}
	auditID, err := s.operator.BeginPublish(ctx, a, e.Source, e.ID, e.Type)
	if err != nil {
		return err
	}
	sendCtx, cancel := context.WithTimeout(ctx, SendTimeout)
	defer cancel()
	outcome := "sent"
	switch err = send(sendCtx); {
	case transport.Rejected(err):
		outcome = "rejected"
	case err != nil:
		outcome = "unconfirmed"
		err = fmt.Errorf("event %s may or may not be in Kafka; to be sure, send it again with --event-id %[1]s: %w", e.ID, err)
	}
	auditErr := s.operator.Conclude(context.WithoutCancel(ctx), a, auditID, outcome)
	if err == nil && auditErr != nil {
		return fmt.Errorf("event %s was sent, but its audit entry stays pending: %w", e.ID, auditErr)
	}
	return err
}

// checkUnused refuses an id that a group would take for a copy.
func (s *Store) checkUnused(ctx context.Context, id string) error {
	stored, err := s.Letters(ctx, inboxdb.Selection{IDs: []string{id}}, 1)
	if err != nil {
		return err
	}
	if len(stored) > 0 {
		l := stored[0]
		return fmt.Errorf("group %s already has event %s (%s), and would drop this one; to correct a dead letter, run eventctl dlq replay %s --group %s --data JSON --reason R",
			l.Group, id, l.State, display.Word(id), display.Word(l.Group))
	}
	claims, err := s.Claims(ctx, []string{id})
	for _, c := range claims {
		if c.Outcome != string(admit.Absent) {
			return fmt.Errorf("group %s has already %s event %s, and would drop this one; only a dead letter can be corrected, with eventctl dlq replay --data", c.Group, c.Outcome, id)
		}
	}
	return err
}

package admin

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const publishSQL = `INSERT INTO {{schema}}.audit (action, actor, reason, service, event_id, event_type)
	VALUES ('publish', $1, $2, $3, $4, $5) RETURNING id`

// Publish calls send for an event that an operator has made. The audit entry is committed
// first, so a role that may not write it sends nothing, and no crash leaves an event without one.
func (s *Store) Publish(ctx context.Context, actor, reason string, e envelope.Envelope, send func(context.Context) error) error {
	if err := errors.Join(CheckReason(reason), checkText("actor", actor)); err != nil {
		return err
	}
	auditID, err := one(query(ctx, s, pgx.RowTo[int64], publishSQL, actor, reason, e.Source, e.ID, e.Type))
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
	auditErr := s.locked(context.WithoutCancel(ctx), nil, func(ctx context.Context, tx pgx.Tx) error {
		return s.exec(ctx, tx, concludeSQL, "", outcome, auditID)
	})
	if err == nil && auditErr != nil {
		return fmt.Errorf("event %s was sent, but its audit entry stays pending: %w", e.ID, auditErr)
	}
	return err
}

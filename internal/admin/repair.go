package admin

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Repair stores up to PageAggregates events that the group has missed, with distinct ids. It leaves
// out those that turn out to be known or possibly forgotten, and returns what it saw. They run
// after FinishRepair.
func (s *Store) Repair(ctx context.Context, a Action, missed []inboxdb.Missed) (inboxdb.Knowledge, error) {
	if err := a.Validate(); err != nil {
		return inboxdb.Knowledge{}, err
	}
	return s.operator.Repair(ctx, a, missed)
}

// FinishRepair lets the group's repaired events run, those of an interrupted repair too, and ends
// the alarm for the losses that they make up for.
func (s *Store) FinishRepair(ctx context.Context, a Action, madeUpFor ...Loss) error {
	if _, err := s.changeAll(ctx, s.operator.Review, a, inboxdb.Selection{Repaired: true}); err != nil {
		return err
	}
	for _, loss := range madeUpFor {
		if err := s.operator.EndLoss(ctx, a, loss); err != nil {
			return err
		}
	}
	return nil
}

// SendTimeout bounds the sending of one record. It is below the time that a transaction may sit idle.
const SendTimeout = 30 * time.Second

// Redrive calls send for a dead letter in Kafka, unless an earlier redrive has covered it, and audits that.
func (s *Store) Redrive(ctx context.Context, a Action, l inboxdb.Stray, send func(context.Context) error) (sent bool, err error) {
	if err := a.Validate(); err != nil {
		return false, err
	}
	return s.operator.Redrive(ctx, a, l, send)
}

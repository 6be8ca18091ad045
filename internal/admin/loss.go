package admin

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const acceptSQL = `UPDATE {{schema}}.losses SET accepted = true WHERE group_name = $1 AND NOT accepted
	RETURNING ` + position.LossColumns

// AcceptLosses ends a group's alarm for the records that it has lost so far, with an audit
// entry for each loss, and returns them. A later loss raises the alarm again.
func (s *Store) AcceptLosses(ctx context.Context, a Action, log transport.History) (accepted []Loss, err error) {
	if err := a.Validate(); err != nil {
		return nil, err
	}
	handlers, err := s.Handlers(ctx, a.Group)
	if err != nil {
		return nil, err
	}
	if _, err := s.Positions(a.Group).Look(ctx, log, TopicsOf(handlers), position.Accepting); err != nil {
		return nil, fmt.Errorf("looking for losses: %w", err)
	}
	err = s.locked(ctx, nil, func(ctx context.Context, tx pgx.Tx) error {
		losses, err := queryOn(ctx, s, tx, position.ScanLoss, acceptSQL, a.Group)
		if err != nil {
			return err
		}
		accepted = position.Merged(losses)
		texts := make([]string, len(accepted))
		for i, l := range accepted {
			texts[i] = l.String()
		}
		_, err = s.record(ctx, tx, a, "accept-loss", "accepted", make([]string, len(texts)), texts)
		return err
	})
	if err != nil {
		return nil, err
	}
	return accepted, nil
}

// TopicsOf lists the topics and patterns that handlers read, with repeats.
func TopicsOf(handlers []Handler) []string {
	names := make([]string, len(handlers))
	for i, h := range handlers {
		names[i] = h.Topic
	}
	return names
}

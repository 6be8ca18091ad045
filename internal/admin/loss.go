package admin

import (
	"context"
	"fmt"

	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// AcceptLosses ends a group's alarm for the records that it has lost so far, with an audit
// entry for each loss, and returns them. A later loss raises the alarm again.
func (s *Store) AcceptLosses(ctx context.Context, a Action, log transport.History) ([]Loss, error) {
	if err := a.Validate(); err != nil {
		return nil, err
	}
	handlers, err := s.Handlers(ctx, a.Group)
	if err != nil {
		return nil, err
	}
	topics := make([]string, len(handlers))
	for i, h := range handlers {
		topics[i] = h.Topic
	}
	if _, err := position.New(s.StoreOf(a.Group)).Look(ctx, log, topics, position.Accepting); err != nil {
		return nil, fmt.Errorf("looking for losses: %w", err)
	}
	return s.operator.AcceptLosses(ctx, a, position.Merged)
}

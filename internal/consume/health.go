package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// Health returns nil if the consumer is running, can record outcomes in Postgres, and can reach the broker.
func (e *Engine) Health(ctx context.Context) error {
	s := e.session.Load()
	switch {
	case s == nil:
		return errors.New("the consumer is not running")
	case s.startCtx.Err() != nil:
		return errors.New("the consumer is stopping")
	}
	if err := cmp.Or(s.database.Err(), s.recording.Err(), s.jobs.Err(), s.reading.Err(), s.identifying.Err(), s.releasing.Err()); err != nil {
		return err
	}
	if !s.receiving.Load() {
		return errors.Join(errors.New("the consumer has not subscribed yet"), s.kafka.Err())
	}
	ctx, cancel := context.WithTimeout(ctx, park.Timeout)
	defer cancel()
	if err := e.store.Writable(ctx); err != nil {
		return fmt.Errorf("using Postgres: %w", err)
	}
	if checker, ok := s.subscriber.(interface{ Health(context.Context) error }); ok {
		if err := checker.Health(ctx); err != nil {
			return err
		}
	}
	if s.progress != nil {
		if _, err := s.progress.CommittedOffsets(ctx, e.config.Group, slices.DeleteFunc(e.topics(), route.IsPattern)); err != nil {
			return fmt.Errorf("using the broker: %w", err)
		}
	}
	return nil
}

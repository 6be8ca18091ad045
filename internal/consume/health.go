package consume

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Health returns nil if the consumer is running, can record outcomes in Postgres, and can reach the broker.
func (e *Engine) Health(ctx context.Context) error {
	r := e.running.Load()
	switch {
	case r == nil:
		return errors.New("the consumer is not running")
	case r.stopping.Err() != nil:
		return errors.New("the consumer is stopping")
	}
	if err := cmp.Or(r.heartbeat.outage.Err(), r.leasing.outage.Err(), e.recording.Err(), r.reviewing.Err()); err != nil {
		return err
	}
	if r.heartbeat.cutOff() {
		return errors.New("the consumer has not subscribed yet, or Postgres does not answer its heartbeat")
	}
	ctx, cancel := context.WithTimeout(ctx, inboxdb.Timeout)
	defer cancel()
	if err := e.store.Writable(ctx); err != nil {
		return fmt.Errorf("using Postgres: %w", err)
	}
	if r.reader == nil {
		return nil
	}
	return r.reader.Health(ctx)
}

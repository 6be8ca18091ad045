package consume

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

const abandonedInterval = 5 * time.Second

// watchAbandoned ends the transactions that lost connections have left behind, until stop is
// called. It uses the heartbeat's connection, since all of the pool's may be waiting for their locks.
func (e *Engine) watchAbandoned(ctx context.Context) (stop func()) {
	ctx, cancel := context.WithCancel(ctx)
	done := make(chan struct{})
	go func() {
		defer close(done)
		ending := e.telemetry.Outage("ending abandoned transactions")
		for retry.Sleep(ctx, abandonedInterval) {
			ending.Observe(ctx, e.endAbandoned(ctx))
		}
	}()
	return func() {
		cancel()
		<-done
	}
}

func (e *Engine) endAbandoned(ctx context.Context) error {
	connection, err := shareHeartbeatConnection(e.pool)
	if err != nil {
		return err
	}
	defer connection.leave()
	ctx, cancel := context.WithTimeout(ctx, beatTimeout)
	defer cancel()
	ended, err := e.store.On(connection.pool).EndAbandoned(ctx)
	if ended > 0 {
		e.telemetry.Logger.WarnContext(ctx, "inbox: ended transactions whose consumers had gone silent in the middle of a statement", "count", ended)
	}
	return err
}

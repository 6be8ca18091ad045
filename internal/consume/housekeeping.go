package consume

import (
	"context"
	"os"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

const pruneInterval = time.Minute

// announce tells operators which handlers this replica has, for as long as it runs.
func (s *session) announce(ctx context.Context) {
	replica := envelope.NewID()
	host, _ := os.Hostname()
	var keys []string
	for _, h := range s.Handlers() {
		keys = append(keys, h.Key.String())
	}
	for alive := true; alive; alive = retry.Sleep(ctx, park.HeartbeatInterval) {
		err := s.store.Heartbeat(ctx, replica, retry.Printable(host), keys)
		if err == nil {
			// An idle replica too must learn of changes, which decide what it polls for.
			_, err = s.fresh(ctx)
		}
		s.database.Observe(ctx, err)
	}
	leaveCtx, cancel := lingering(ctx)
	defer cancel()
	_ = s.store.Leave(leaveCtx, replica) // if it fails, the row goes stale by itself
}

// prune deletes old claims.
func (s *session) prune(ctx context.Context) {
	tracker := retry.NewOutage(s.telemetry.logger, "inbox: pruning old claims")
	for alive := true; alive; alive = retry.Sleep(ctx, min(pruneInterval, max(s.config.Retention, time.Second))) {
		tracker.Observe(ctx, s.store.Prune(ctx, s.config.Retention))
	}
}

// lingering returns a context that ends a moment after ctx, for a last small write at shutdown.
func lingering(ctx context.Context) (context.Context, context.CancelFunc) {
	late, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(grace, cancel) })
	return late, func() {
		stop()
		cancel()
	}
}

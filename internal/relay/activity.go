package relay

import (
	"context"
	"log/slog"

	"github.com/kazmaps/eventkit/internal/retry"
)

// activity is the health of one loop that talks to Postgres, and its backoff.
type activity struct {
	*retry.Outage
	failures int // in a row; only the loop touches it
}

func newActivity(logger *slog.Logger, doing string) *activity {
	return &activity{Outage: retry.NewOutage(logger, doing)}
}

// report records the result of a try, and pauses after a failure.
func (a *activity) report(ctx context.Context, err error) (ok bool) {
	a.Observe(ctx, err)
	if err == nil {
		a.failures = 0
		return true
	}
	a.failures++
	retry.Sleep(ctx, retry.Server.Delay(a.failures))
	return false
}

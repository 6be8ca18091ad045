package relay

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	pruneInterval = time.Hour
	// prunePause leaves the database to others between two pages.
	prunePause = 100 * time.Millisecond
)

// prune removes what has expired, now and then every hour.
func (t *term) prune(ctx, work context.Context) {
	pruning := newActivity(t.config.Logger, "pruning the outbox")
	// eachPage calls page until it has worked and says that there is no more.
	eachPage := func(page func() (more bool, err error)) {
		for retry.Sleep(ctx, prunePause) {
			more, err := page()
			if pruning.report(ctx, err) && !more {
				return
			}
		}
	}
	for ctx.Err() == nil {
		eachPage(func() (bool, error) { return t.config.DB.PruneKeys(work) })
		start := ""
		eachPage(func() (bool, error) {
			next, err := t.config.DB.PruneAggregates(work, start)
			if err == nil {
				start = next
			}
			return start != "", err
		})
		eachPage(func() (bool, error) { return false, t.config.DB.PruneRecurring(work) })
		retry.Sleep(ctx, pruneInterval)
	}
}

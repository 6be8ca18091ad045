package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// aggregateLife outlasts a topic's retention and its dead letters' together.
	aggregateLife = 120 * 24 * time.Hour

	pruneInterval = time.Hour
	pruneRows     = 2000
	prunePause    = 100 * time.Millisecond
	pruneTimeout  = time.Minute

	pruneKeys       = `SELECT {{schema}}.outbox_prune_keys($1)`
	pruneAggregates = `SELECT {{schema}}.outbox_prune_aggregates($1, $2, $3, $4)`
)

// prune removes expired idempotency keys and aggregates, now and then every hour. It works
// in short statements that skip locked rows, so it never waits for an Add.
func (t *term) prune(ctx, work context.Context) {
	pruning := newActivity(t.config.Logger, "pruning the outbox")
	// run repeats a statement until it works, and then leaves the database a pause.
	run := func(result any, sql string, args ...any) (alive bool) {
		for ctx.Err() == nil {
			if pruning.report(ctx, t.queryWithin(work, pruneTimeout, sql, args, func(rows pgx.Rows) error { return rows.Scan(result) })) {
				break
			}
		}
		return retry.Sleep(ctx, prunePause)
	}
	for ctx.Err() == nil {
		var deleted int
		for more := true; more; {
			more = run(&deleted, pruneKeys, pruneRows) && deleted == pruneRows
		}
		for start, more := new(""), true; more; {
			more = run(&start, pruneAggregates, t.config.Service, *start, pruneRows, int64(aggregateLife.Seconds())) && start != nil
		}
		retry.Sleep(ctx, pruneInterval)
	}
}

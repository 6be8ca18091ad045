package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema/query"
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
	pruning := retry.NewOutage(t.config.Logger, "pruning the outbox")
	keysLeft, aggregatesLeft, start := true, true, ""
	for ctx.Err() == nil {
		var err error
		switch {
		case keysLeft:
			var deleted int
			err = t.queryWithin(work, pruneTimeout, pruneKeys, []any{pruneRows}, func(rows pgx.Rows) error { return rows.Scan(&deleted) })
			keysLeft = err != nil || deleted == pruneRows
		case aggregatesLeft:
			var next *string
			err = t.queryWithin(work, pruneTimeout, pruneAggregates, []any{t.config.Service, start, pruneRows, int64(aggregateLife.Seconds())},
				func(rows pgx.Rows) error { return rows.Scan(&next) })
			aggregatesLeft = err != nil || next != nil
			if err == nil && next != nil {
				start = *next
			}
		default:
			retry.Sleep(ctx, pruneInterval)
			keysLeft, aggregatesLeft, start = true, true, ""
			continue
		}
		pause := prunePause
		// Above READ COMMITTED, a race with an Add fails the statement instead of skipping the row.
		if !query.HasCode(err, serializationFailure) {
			pruning.Observe(ctx, err)
			if err != nil {
				pause = statementTimeout
			}
		}
		retry.Sleep(ctx, pause)
	}
}

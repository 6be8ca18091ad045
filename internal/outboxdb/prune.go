package outboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// aggregateLife outlasts a topic's retention and its dead letters' together.
	aggregateLife = 120 * 24 * time.Hour
	// pruneRows keeps each statement short. They also skip locked rows, so none waits for an Add.
	pruneRows = 2000

	pruneKeys       = `SELECT {{schema}}.outbox_prune_keys($1)`
	pruneAggregates = `SELECT coalesce({{schema}}.outbox_prune_aggregates($1, $2, $3, $4), '')`
)

// PruneKeys deletes a page of expired idempotency keys, of any service, and reports whether there may be more.
func (s *Service) PruneKeys(ctx context.Context) (more bool, err error) {
	var deleted int
	err = s.store.run(ctx, longTimeout, pruneKeys, []any{pruneRows}, func(rows pgx.Rows) error { return rows.Scan(&deleted) })
	return deleted == pruneRows, err
}

// PruneAggregates looks at a page of the aggregates after start, and deletes those that have had no event
// for long and have nothing pending. It returns where to go on, or "" at the end.
func (s *Service) PruneAggregates(ctx context.Context, start string) (next string, err error) {
	args := []any{s.name, start, pruneRows, int64(aggregateLife.Seconds())}
	err = s.store.run(ctx, longTimeout, pruneAggregates, args, func(rows pgx.Rows) error { return rows.Scan(&next) })
	return next, err
}

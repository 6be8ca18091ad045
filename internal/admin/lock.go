package admin

import (
	"context"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	deadlock    = "40P01"
	lockTimeout = "55P03"

	// The first limit frees the locks of an operator whose process is suspended. The second
	// ends a long wait, to begin it again, before queryTimeout takes it for a dead connection.
	beginSQL = `BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL idle_in_transaction_session_timeout = '1min';
		SET LOCAL lock_timeout = '40s'; SET LOCAL statement_timeout = 0`
	lockSQL    = `SELECT pg_advisory_xact_lock({{schema}}.inbox_lock_key(id)) FROM unnest($1::bigint[]) id`
	tryLockSQL = `SELECT id FROM unnest($1::bigint[]) id WHERE pg_try_advisory_xact_lock({{schema}}.inbox_lock_key(id))`
)

// locked runs act in a transaction that holds the aggregates' locks, and may run it again.
// It waits for running handlers, however long their timeouts are.
//
// Operators wait for locks in one order and consumers only try, so the locks cannot
// deadlock; rows can, when events of two aggregates wait for each other's.
func (s *Store) locked(ctx context.Context, lockIDs []int64, act func(context.Context, pgx.Tx) error) error {
	if err := s.Check(ctx); err != nil {
		return err
	}
	lockIDs = slices.Compact(slices.Sorted(slices.Values(lockIDs)))
	for {
		err := s.transact(ctx, func(tx pgx.Tx) error {
			if len(lockIDs) > 0 {
				if err := s.exec(ctx, tx, lockSQL, lockIDs); err != nil {
					return fmt.Errorf("waiting for a running handler of the same aggregate: %w", err)
				}
			}
			return act(ctx, tx)
		})
		if !statement.HasCode(err, deadlock, lockTimeout) {
			return statement.LeaveReadOnly(s.pool, err)
		}
	}
}

// transact bounds the two ends of a transaction. Its statements have limits of their own.
func (s *Store) transact(ctx context.Context, act func(pgx.Tx) error) error {
	bounded := func(step func(context.Context) error) error {
		ctx, cancel := context.WithTimeout(ctx, queryTimeout)
		defer cancel()
		return step(ctx)
	}
	var tx pgx.Tx
	err := bounded(func(ctx context.Context) (err error) {
		tx, err = s.pool.BeginTx(ctx, pgx.TxOptions{BeginQuery: beginSQL})
		return err
	})
	if err != nil {
		return err
	}
	defer bounded(tx.Rollback) //nolint:errcheck // a connection that cannot roll back is closed
	if err := act(tx); err != nil {
		return err
	}
	return bounded(tx.Commit)
}

package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/stdlib"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

const sqlEffect = `INSERT INTO effects (grp, label) VALUES ('lights', $1)`

func TestASQLHandlersWritesAndEventsCommitWithItsClaim(t *testing.T) {
	t.Parallel()
	for name, opts := range map[string][]inbox.Option{"alone": nil, "coalesced": {inbox.Coalesce(8)}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic, closedTopic)
			c := r.consumerOn(r.poolOf(2), inbox.Config{})
			kept := make(chan *sql.Tx, 1)
			inbox.HandleSQL(c, func(ctx context.Context, tx *sql.Tx, e event.Event[opened]) error {
				if _, err := tx.ExecContext(ctx, sqlEffect, e.Payload.Name); err != nil {
					return err
				}
				if err := r.box.AddSQL(ctx, tx, closing("z"+e.Payload.Name)); err != nil {
					return err
				}
				if e.Payload.Name != "a/00003" {
					return nil
				}
				if inbox.Attempt(ctx) == 1 {
					return errors.New("not yet")
				}
				kept <- tx
				return nil
			}, opts...)
			handle[closed](c, inTransaction, nil)
			events := chain(10, "a", opening)
			r.add(append(events, events[0])...)
			r.run(c)
			r.awaitEffects("za", 10)
			r.awaitEffects("a", 10)
			if _, err := (<-kept).ExecContext(t.Context(), "SELECT 1"); !errors.Is(err, sql.ErrTxDone) {
				t.Errorf("using the transaction after the handler gave %v", err)
			}
		})
	}
}

func TestEveryWayToMisbehaveWithDatabaseSQLIsAFailure(t *testing.T) {
	t.Parallel()
	exec := func(query string) func(context.Context, *sql.Tx) error {
		return func(ctx context.Context, tx *sql.Tx) error { _, _ = tx.ExecContext(ctx, query); return nil }
	}
	ways := map[string]struct {
		do    func(context.Context, *sql.Tx) error
		cause string
	}{
		"a": {func(_ context.Context, tx *sql.Tx) error { return tx.Commit() }, "ended its transaction"},
		"b": {func(_ context.Context, tx *sql.Tx) error { _ = tx.Rollback(); return nil }, "ended its transaction"},
		"c": {exec("ROLLBACK"), "ended its transaction"},
		"d": {exec("SELECT 1/0"), "after an SQL error"},
		"e": {exec("SELECT pg_sleep(3)"), "timed out"},
		"f": {func(context.Context, *sql.Tx) error { panic("boom") }, "panicked: boom"},
	}
	r := newRig(t, openedTopic)
	r.killEach(map[string]time.Duration{"e": 500 * time.Millisecond, "abcdf": testenv.Patience}, func(c *inbox.Consumer) {
		inbox.HandleSQL(c, func(ctx context.Context, tx *sql.Tx, e event.Event[opened]) error {
			if _, err := tx.ExecContext(ctx, sqlEffect, e.Payload.Name); err != nil {
				return err
			}
			return ways[e.Payload.Name].do(ctx, tx)
		})
	})
	for label, way := range ways {
		r.expectError(label, way.cause)
	}
	r.expect(effectsSQL, "")
}

func TestRowsThatDatabaseSQLCannotCloseAreAFailureAndHoldNothingUp(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumerOn(r.poolOf(2), inbox.Config{Retry: oneAttempt})
	left := make(chan *sql.Rows, 1)
	inbox.HandleSQL(c, func(ctx context.Context, tx *sql.Tx, e event.Event[opened]) error {
		if _, err := tx.ExecContext(ctx, sqlEffect, e.Payload.Name); err != nil || e.Payload.Name != "a1" {
			return err
		}
		rows, err := tx.QueryContext(ctx, `SELECT 'x' UNION ALL SELECT 'y'`)
		if err != nil || !rows.Next() {
			return err
		}
		left <- rows
		return rows.Scan(new(sql.RawBytes))
	})
	stop := r.run(c)
	r.add(opening("a1"), opening("b1"))
	r.await(storedSQL, "dead/1")
	r.expectError("a", "sql.RawBytes")
	r.await(effectsSQL, "b1")
	stop()
	_ = (<-left).Close() // which ends database/sql's goroutines
}

func TestAStatementThatWasPreparedAtStartUpIsBlamedWithTheWayOut(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	db := stdlib.OpenDBFromPool(r.pool)
	defer db.Close()
	prepared, err := db.PrepareContext(t.Context(), sqlEffect)
	testenv.Check(t, err)
	defer prepared.Close()
	c := r.consumer(inbox.Config{Retry: oneAttempt})
	inbox.HandleSQL(c, func(ctx context.Context, tx *sql.Tx, e event.Event[opened]) error {
		_, err := tx.StmtContext(ctx, prepared).ExecContext(ctx, e.Payload.Name)
		return err
	})
	r.run(c)
	r.add(opening("a1"))
	r.await(storedSQL, "dead/1")
	r.expectError("a", "prepare it on the transaction, or with sqlc call New(tx)")
}

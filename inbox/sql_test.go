package inbox_test

import (
	"context"
	"database/sql"
	"errors"
	"testing"
	"time"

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

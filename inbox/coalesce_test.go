package inbox_test

import (
	"context"
	"errors"
	"testing"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/inbox"
)

func TestCoalescedEventsShareTransactionsAndOnlyTheGuiltyOneSpendsAnAttempt(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.exec(`CREATE TABLE deferred (n int UNIQUE DEFERRABLE INITIALLY DEFERRED)`)
	r.add(append(spread(200, "a", opening), chain(100, "b", opening)...)...)
	c := r.consumer(inbox.Config{Retry: oneAttempt, Concurrency: 2})
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, label string) error {
		switch label {
		case "a50/1", "b/00090":
			return errors.New("guilty")
		case "a150/1":
			return running(`INSERT INTO deferred VALUES (1), (1)`, nil)(ctx, tx)
		}
		return nil
	}), inbox.Coalesce(8))
	r.run(c)
	r.awaitEffects("a", 198)
	r.awaitEffects("b", 90)
	r.await(`SELECT aggregate_id FROM stored_events WHERE state = 'dead' AND attempts = 1 ORDER BY 1`, "a150 a50 b")
	r.await(`SELECT count(*)::text FROM stored_events WHERE state = 'waiting' AND attempts = 0`, "9")
	r.expect(`SELECT (max(n) BETWEEN 2 AND 8)::text FROM (SELECT count(*) AS n FROM effects GROUP BY xmin::text) shared`, "true")
}

func TestEndingASharedTransactionKillsEveryEventCalledInIt(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.add(spread(100, "a", opening)...)
	c := r.consumer(inbox.Config{Concurrency: 1})
	ended := false
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, _ string) error {
		var shared int
		if err := tx.QueryRow(ctx, `SELECT count(*) FROM effects WHERE xmin = pg_current_xact_id()::xid`).Scan(&shared); err != nil || shared < 3 || ended {
			return err
		}
		ended = true
		return running("COMMIT", nil)(ctx, tx)
	}), inbox.Coalesce(8))
	r.run(c)
	r.await(`SELECT count(*)::text FROM inbox`, "97")
	r.await(storedSQL, "dead/1 dead/1 dead/1")
	r.awaitEffects("a", 100) // their writes stand, and none is repeated
}

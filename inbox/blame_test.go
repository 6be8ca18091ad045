package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// inTx is what a handler does with its transaction.
type inTx func(context.Context, pgx.Tx) error

func running(sql string, result error) inTx {
	return func(ctx context.Context, tx pgx.Tx) error {
		_, err := tx.Exec(ctx, sql)
		return errors.Join(err, result)
	}
}

// misbehaving runs one event for each way, named by its label, and counts the calls.
func (r *rig) misbehaving(ways map[string]inTx) *atomic.Int64 {
	var calls atomic.Int64
	c := r.consumer(inbox.Config{})
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, label string) error {
		calls.Add(1)
		return ways[label](ctx, tx)
	}))
	r.run(c)
	for label := range ways {
		r.send(r.forge(opening(label)))
	}
	r.await(`SELECT count(*)::text FROM stored_events WHERE state = 'dead'`, fmt.Sprint(len(ways)))
	return &calls
}

func TestAHandlerThatEndsItsTransactionDiesAtOnceAndIsNotClaimed(t *testing.T) {
	t.Parallel()
	failure := errors.New("and then it failed")
	ways := map[string]inTx{
		"a": running("COMMIT", failure),
		"b": running("COMMIT", nil),
		"c": running("COMMIT; BEGIN", nil),
		"d": running("COMMIT AND CHAIN", failure),
		"e": running("COMMIT; BEGIN; SELECT 1/0", nil),
		"f": running("ROLLBACK AND CHAIN", nil),
		"g": running("COMMIT", dlq.Snooze(time.Millisecond)),
		"k": running("COMMIT; BEGIN READ ONLY", nil),
		"h": func(ctx context.Context, tx pgx.Tx) error {
			return errors.Join(pgx.BeginFunc(ctx, tx.Conn(), func(pgx.Tx) error { return nil }), failure)
		},
		"i": func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, "COMMIT; BEGIN")
			panic("boom")
		},
		"j": func(ctx context.Context, tx pgx.Tx) error {
			_, _ = tx.Exec(ctx, "COMMIT")
			ctx, cancel := context.WithTimeout(ctx, 10*time.Millisecond)
			defer cancel()
			return running("SELECT pg_sleep(2)", nil)(ctx, tx)
		},
	}
	r := newRig(t, openedTopic)
	if calls := r.misbehaving(ways).Load(); calls != int64(len(ways)) {
		t.Errorf("%d calls, want one for each of %d events", calls, len(ways))
	}
	for label := range ways {
		r.expectError(label, "ended its transaction")
	}
	r.expect(`SELECT event_id FROM inbox`, "")
}

func TestOnlyOurOwnDatabaseExcusesAFailure(t *testing.T) {
	t.Parallel()
	elsewhere := func(code string) error { return fmt.Errorf("the warehouse: %w", &pgconn.PgError{Code: code}) }
	returning := func(err error) inTx { return func(context.Context, pgx.Tx) error { return err } }
	r := newRig(t, openedTopic)
	calls := r.misbehaving(map[string]inTx{
		"a": returning(dlq.Permanent(elsewhere("08006"))),
		"b": func(ctx context.Context, tx pgx.Tx) error { return dlq.Permanent(running(raiseDeadlock, nil)(ctx, tx)) },
		"c": returning(elsewhere("57P01")),
		"d": returning(elsewhere("40P01")),
		"e": returning(pgconn.ErrConnClosed),
		"f": running(`SET LOCAL temp_file_limit = 0; SET LOCAL work_mem = 64; SELECT count(*) FROM generate_series(1, 100000)`, nil),
		"g": running(`SET LOCAL statement_timeout = 1; SELECT pg_sleep(1)`, nil),
	})
	r.expect(storedSQL, "dead/1 dead/1 dead/3 dead/3 dead/3 dead/3 dead/3")
	if calls.Load() != 17 {
		t.Errorf("%d calls, want one for each of 17 attempts", calls.Load())
	}
}

const raiseDeadlock = `DO $$ BEGIN RAISE deadlock_detected; END $$`

func TestLostDeadlocksSpendNoAttemptButAreShownAndBackOff(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{Retry: oneAttempt})
	var mended atomic.Bool
	inbox.Handle(c, recording[opened](func(ctx context.Context, tx pgx.Tx, _ string) error {
		if mended.Load() {
			return nil
		}
		return running(raiseDeadlock, nil)(ctx, tx)
	}))
	r.run(c)
	r.add(opening("a1"))
	r.await(`SELECT state || '/' || attempts FROM stored_events WHERE due_at - failed_at[cardinality(failed_at)] > '1 s'`, "retrying/0")
	r.expectError("a", "deadlock")
	mended.Store(true)
	r.await(effectsSQL, "a1")
}

func TestTimeoutsThatFillThePoolSpendAttempts(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	pool := r.poolOf(4)
	c := r.consumerOn(pool, inbox.Config{Retry: oneAttempt, HandlerTimeout: 3 * time.Second})
	var p provider
	handle[opened](c, inTransaction, p.serve(func(ctx context.Context, label string) error {
		conn, err := pool.Acquire(ctx)
		if err != nil {
			return err
		}
		defer conn.Release()
		return hang(ctx, label)
	}))
	r.run(c)
	r.add(spread(6, "a", opening)...)
	testenv.Eventually(t, "a full pool", func() bool { return pool.Stat().AcquiredConns() == 4 })
	r.await(`SELECT count(*)::text FROM stored_events WHERE state = 'dead' AND attempts = 1`, "6")
	p.expectCalls(t, 6)
}

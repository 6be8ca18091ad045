package bank

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
)

// ConsumerTables sets up the consumer's database.
const ConsumerTables = check.ConsumerTables + `
	CREATE TABLE turns (grp text, account text, turn bigint NOT NULL, PRIMARY KEY (grp, account)) WITH (fillfactor = 50);
	CREATE TABLE stumbles (grp text, token bigint, times integer NOT NULL, PRIMARY KEY (grp, token));
	CREATE TABLE mended (token bigint PRIMARY KEY);`

const (
	// The row lock makes turns follow commit order, whatever the library locks.
	apply = `
		WITH account AS (
			INSERT INTO turns AS t VALUES ($1, $2, 1) ON CONFLICT (grp, account) DO UPDATE SET turn = t.turn + 1 RETURNING turn)
		INSERT INTO effects SELECT $1, $3, turn FROM account`
	stumble = `
		INSERT INTO stumbles AS s VALUES ($1, $2, 1)
		ON CONFLICT (grp, token) DO UPDATE SET times = s.times + 1 WHERE s.times < 2`
)

// flaws are the ways in which a handler fails after it has written its effect.
var flaws = []func(context.Context, pgx.Tx) error{
	func(context.Context, pgx.Tx) error { return errors.New("flaky") },
	func(context.Context, pgx.Tx) error { panic("flaky") },
	func(ctx context.Context, tx pgx.Tx) error {
		_, _ = tx.Exec(ctx, "SELECT 1/0") // swallowed
		return nil
	},
}

// newConsumer returns one group's consumer. Its handlers count their failures
// through aside, since their own transactions roll back.
func newConsumer(pool, aside *pgxpool.Pool, group string, release int) (*inbox.Consumer, error) {
	consumer, err := inbox.New(pool, inbox.Config{
		Service:        "books",
		Group:          group,
		HandlerTimeout: 5 * time.Second,
		// Attempts run out within a second, so an outage that spent them would show.
		Retry: dlq.Retry{Attempts: 5, Initial: 50 * time.Millisecond, Max: 200 * time.Millisecond},
	})
	if err != nil {
		return nil, err
	}
	b := bookkeeper{group: group, aside: aside}
	for _, k := range kinds[:Types(release)] {
		if group == BatchGroup {
			k.handleBatch(consumer, b.handle)
		} else {
			k.handle(consumer, b.handle)
		}
	}
	return consumer, nil
}

type bookkeeper struct {
	group string
	aside *pgxpool.Pool
}

func (b bookkeeper) handle(ctx context.Context, tx pgx.Tx, entries ...Entry) error {
	var batch pgx.Batch
	for _, e := range entries {
		batch.Queue(apply, b.group, e.Account, e.Token)
	}
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	for _, e := range entries {
		if e.Flaw != 0 && b.stumbles(ctx, e) {
			return flaws[e.Flaw-1](ctx, tx)
		}
		if e.Poison {
			if err := choke(ctx, tx, e); err != nil {
				return err
			}
		}
	}
	return nil
}

// stumbles says yes at most twice for an entry and a group, across all replicas.
func (b bookkeeper) stumbles(ctx context.Context, e Entry) bool {
	ctx, cancel := context.WithTimeout(ctx, 500*time.Millisecond)
	defer cancel()
	tag, err := b.aside.Exec(ctx, stumble, b.group, e.Token)
	return err == nil && tag.RowsAffected() == 1
}

// choke fails for good for half of the poisoned entries, and lets the rest use up their attempts.
func choke(ctx context.Context, tx pgx.Tx, e Entry) error {
	var mended bool
	if err := tx.QueryRow(ctx, "SELECT EXISTS (SELECT FROM mended WHERE token = $1)", e.Token).Scan(&mended); err != nil || mended {
		return err
	}
	err := errors.New("poison")
	if e.Token%2 == 0 {
		return dlq.Permanent(err)
	}
	return err
}

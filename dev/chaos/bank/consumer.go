package bank

import (
	"context"
	"database/sql"
	"errors"
	"os"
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
	CREATE TABLE stumbles (grp text, token bigint, times integer NOT NULL, PRIMARY KEY (grp, token));`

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

// LethalExit is the exit code of a process that a lethal entry has killed.
const LethalExit = 86

const handlerTimeout = 5 * time.Second

// exec runs a statement in a handler's transaction.
type exec func(statement string) error

// flaws are the ways in which a handler fails after it has written its effect.
var flaws = []func(exec) error{
	func(exec) error { return errors.New("flaky") },
	func(exec) error { panic("flaky") },
	func(tx exec) error {
		_ = tx("SELECT 1/0") // swallowed
		return nil
	},
}

// bookkeeper has one group's handlers.
type bookkeeper struct {
	group string
	// aside counts their failures, since their own transactions roll back.
	aside   *pgxpool.Pool
	outside *Outside
}

func (b bookkeeper) newConsumer(pool *pgxpool.Pool, release int) (*inbox.Consumer, error) {
	consumer, err := inbox.New(pool, inbox.Config{
		Service:        "books",
		Group:          b.group,
		HandlerTimeout: handlerTimeout,
		// Attempts run out within a second, so an outage that spent them would show.
		Retry: dlq.Retry{Attempts: 5, Initial: 50 * time.Millisecond, Max: 200 * time.Millisecond},
	})
	if err != nil {
		return nil, err
	}
	for _, k := range kindsOf(release) {
		if k.concerns(b.group) {
			k.register(consumer, b)
		}
	}
	return consumer, nil
}

// called notes the beginning of a call.
func (b bookkeeper) called(entries ...Entry) {
	for _, e := range entries {
		if e.Calm {
			b.outside.Note(check.Sighting{Act: check.Called, Group: b.group, Token: e.Token})
		}
	}
}

func (b bookkeeper) handle(ctx context.Context, tx pgx.Tx, entries ...Entry) error {
	b.called(entries...)
	if b.group == SingleGroup && entries[0].Takes > 0 {
		Sleep(ctx, entries[0].Takes)
	}
	return b.write(ctx, tx, entries...)
}

func (b bookkeeper) write(ctx context.Context, tx pgx.Tx, entries ...Entry) error {
	var batch pgx.Batch
	for _, e := range entries {
		batch.Queue(apply, b.group, e.Account, e.Token)
	}
	if err := tx.SendBatch(ctx, &batch).Close(); err != nil {
		return err
	}
	return b.misbehave(ctx, func(statement string) error {
		_, err := tx.Exec(ctx, statement)
		return err
	}, entries...)
}

// handleSQL also needs the provider, so that an outage holds a transactional handler too.
func (b bookkeeper) handleSQL(ctx context.Context, tx *sql.Tx, e Entry) error {
	b.called(e)
	if _, err := tx.ExecContext(ctx, apply, b.group, e.Account, e.Token); err != nil {
		return err
	}
	if err := b.outside.callProvider(); err != nil {
		return err
	}
	return b.misbehave(ctx, func(statement string) error {
		_, err := tx.ExecContext(ctx, statement)
		return err
	}, e)
}

// misbehave fails as the entries ask, once their effects are written.
func (b bookkeeper) misbehave(ctx context.Context, tx exec, entries ...Entry) error {
	for _, e := range entries {
		if e.Flaw != 0 && b.stumbles(ctx, e) {
			return flaws[e.Flaw-1](tx)
		}
		if e.Poison {
			if err := b.choke(e); err != nil {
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
func (b bookkeeper) choke(e Entry) error {
	switch {
	case b.outside.Is(Mended(e.Token)):
		return nil
	case e.Lethal:
		if b.group == SingleGroup {
			b.outside.Note(check.Sighting{Act: check.Crashed, Group: b.group, Token: e.Token})
			os.Exit(LethalExit)
		}
		return nil
	case e.Token%2 == 0:
		return dlq.Permanent(errors.New("poison"))
	}
	return errors.New("poison")
}

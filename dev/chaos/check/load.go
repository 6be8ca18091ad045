package check

import (
	"context"
	"errors"
	"io"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The tables that Load reads. No key stops an effect from being repeated.
const (
	ProducerTables = `
		CREATE TABLE facts (token bigint NOT NULL, aggregate text NOT NULL, seq bigint NOT NULL, poison boolean NOT NULL,
			due timestamptz NOT NULL DEFAULT 'epoch', cancelled boolean NOT NULL DEFAULT false,
			topic text NOT NULL DEFAULT '', origin text NOT NULL DEFAULT 'go', mailed boolean NOT NULL DEFAULT false);`
	ConsumerTables = `
		CREATE TABLE effects (grp text NOT NULL, token bigint NOT NULL, turn bigint NOT NULL, at timestamptz NOT NULL DEFAULT clock_timestamp());
		CREATE TABLE dead_letters (token bigint NOT NULL, reason text NOT NULL);`
)

// Load reads the ledger from the producers' and the consumers' databases, and the journal.
func Load(ctx context.Context, producer, consumer *pgxpool.Pool, journal io.Reader, groups ...string) (Ledger, error) {
	facts, factsErr := all[Fact](ctx, producer, "SELECT token, aggregate, seq, poison, due, cancelled, topic, origin, mailed FROM facts")
	effects, effectsErr := all[Effect](ctx, consumer, "SELECT grp, token, turn, at FROM effects")
	dead, deadErr := LoadDeadLetters(ctx, consumer)
	seen, seenErr := readJournal(journal)
	return Ledger{Groups: groups, Facts: facts, Effects: effects, DeadLetters: dead, Journal: seen}, errors.Join(factsErr, effectsErr, deadErr, seenErr)
}

// LoadDeadLetters reads only those.
func LoadDeadLetters(ctx context.Context, consumer *pgxpool.Pool) ([]DeadLetter, error) {
	return all[DeadLetter](ctx, consumer, "SELECT token, reason FROM dead_letters")
}

func all[Row any](ctx context.Context, db *pgxpool.Pool, query string) ([]Row, error) {
	rows, _ := db.Query(ctx, query) // CollectRows reports the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
}

package check

import (
	"context"
	"errors"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
)

// The tables that Load reads. No key stops an effect from being repeated.
const (
	ProducerTables = `CREATE TABLE facts (token bigint NOT NULL, aggregate text NOT NULL, seq bigint NOT NULL, poison boolean NOT NULL);`
	ConsumerTables = `
		CREATE TABLE effects (grp text NOT NULL, token bigint NOT NULL, turn bigint NOT NULL);
		CREATE TABLE dead_letters (token bigint NOT NULL, reason text NOT NULL);`
)

// Load reads the ledger from the producers' and the consumers' databases.
func Load(ctx context.Context, producer, consumer *pgxpool.Pool, groups ...string) (Ledger, error) {
	facts, factsErr := all[Fact](ctx, producer, "SELECT token, aggregate, seq, poison FROM facts")
	effects, effectsErr := all[Effect](ctx, consumer, "SELECT grp, token, turn FROM effects")
	dead, deadErr := all[DeadLetter](ctx, consumer, "SELECT token, reason FROM dead_letters")
	return Ledger{Groups: groups, Facts: facts, Effects: effects, DeadLetters: dead}, errors.Join(factsErr, effectsErr, deadErr)
}

func all[Row any](ctx context.Context, db *pgxpool.Pool, query string) ([]Row, error) {
	rows, _ := db.Query(ctx, query) // CollectRows reports the error
	return pgx.CollectRows(rows, pgx.RowToStructByPos[Row])
}

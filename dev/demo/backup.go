package main

import (
	"bytes"
	"context"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// backup has the rows of each of the notification service's tables, from one snapshot. It stands
// in for pg_dump, which may not be installed.
type backup map[string]*bytes.Buffer

// The review service keeps its tables in the same schema, and does not go back in time.
const notificationTables = `SELECT format('%I.%I', schemaname, tablename) FROM pg_tables
	WHERE schemaname = $1 AND tablename <> 'reviews' AND tablename NOT LIKE 'outbox%'`

func (s *stage) backUp(ctx context.Context) (backup, error) {
	saved := backup{}
	err := pgx.BeginTxFunc(ctx, s.pool, pgx.TxOptions{IsoLevel: pgx.RepeatableRead}, func(tx pgx.Tx) error {
		rows, _ := tx.Query(ctx, notificationTables, name)
		tables, err := pgx.CollectRows(rows, pgx.RowTo[string])
		if err != nil {
			return err
		}
		for _, table := range tables {
			saved[table] = &bytes.Buffer{}
			if _, err := tx.Conn().PgConn().CopyTo(ctx, saved[table], "COPY "+table+" TO STDOUT"); err != nil {
				return err
			}
		}
		return nil
	})
	return saved, err
}

// restoreFrom puts the backup in the place of the tables. It gives way to the running consumer,
// and tries again, so that the two cannot deadlock.
func (s *stage) restoreFrom(ctx context.Context, saved backup) error {
	const lockNotAvailable = "55P03"
	empty := fmt.Sprintf("SET LOCAL lock_timeout = '100ms'; TRUNCATE %s", strings.Join(slices.Sorted(maps.Keys(saved)), ", "))
	return await(ctx, "the locks of the tables", func() (bool, error) {
		err := pgx.BeginFunc(ctx, s.pool, func(tx pgx.Tx) error {
			if _, err := tx.Exec(ctx, empty); err != nil {
				return err
			}
			for table, rows := range saved {
				if _, err := tx.Conn().PgConn().CopyFrom(ctx, bytes.NewReader(rows.Bytes()), "COPY "+table+" FROM STDIN"); err != nil {
					return err
				}
			}
			return nil
		})
		if query.HasCode(err, lockNotAvailable) {
			return false, nil
		}
		return true, err
	})
}

package inboxdb

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// slowCommit is a COMMIT long enough for someone to have cancelled its wait for a standby.
const slowCommit = 100 * time.Millisecond

// Only a transaction that writes waits for a synchronous standby. One that drops a copy writes
// nothing else, and what it has read may be there only by a COMMIT whose wait was cancelled.
const flushSQL = `INSERT INTO {{schema}}.flushes VALUES (pg_backend_pid() % 256, now()) ON CONFLICT (slot) DO UPDATE SET flushed_at = now()`

// commitOn ends the connection's transaction with the batch. With confirm, it returns nil only once
// any synchronous standby has all that the transaction wrote or read.
func (s *Store) commitOn(ctx context.Context, conn *pgx.Conn, b *batch, confirm bool) error {
	if confirm {
		b.add(flushSQL)
	}
	b.Queue("COMMIT")
	began := time.Now()
	if err := s.send(ctx, conn, &b.Batch, Timeout); err != nil || !confirm {
		return err
	}
	return s.confirmIfSlow(ctx, conn, began)
}

// confirmIfSlow makes sure of a COMMIT that was sent at began.
//
// One whose wait is cancelled succeeds with a warning, and pgx gives warnings only to the
// pool's owner. So this commits another write, and reads the answer itself.
func (s *Store) confirmIfSlow(ctx context.Context, conn *pgx.Conn, began time.Time) error {
	if time.Since(began) <= slowCommit {
		return nil
	}
	sql := beginSQL + "; SET LOCAL client_min_messages = warning; " + s.schema.SQL(flushSQL) + "; COMMIT"
	if err := execWithoutWarning(ctx, conn.PgConn(), sql); err != nil {
		return fmt.Errorf("confirming a slow commit: %w", err)
	}
	return nil
}

func execWithoutWarning(ctx context.Context, wire *pgconn.PgConn, sql string) (err error) {
	wire.Frontend().SendQuery(&pgproto3.Query{String: sql})
	waitCtx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	broken := wire.Frontend().Flush()
	for broken == nil {
		var answer pgproto3.BackendMessage
		answer, broken = wire.ReceiveMessage(waitCtx)
		switch answer := answer.(type) {
		case *pgproto3.NoticeResponse:
			err = errors.New(answer.Message)
		case *pgproto3.ErrorResponse:
			err = pgconn.ErrorResponseToPgError(answer)
		case *pgproto3.ReadyForQuery:
			return err
		}
	}
	// The server would go on waiting, even with its client gone.
	closeCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Second)
	defer cancel()
	_ = wire.CancelRequest(closeCtx)
	_ = wire.Close(closeCtx)
	return broken
}

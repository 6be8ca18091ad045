package query

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// FlushSQL is a write that serves only to make its COMMIT wait for a synchronous standby, as one that
// only reads does not. What it has read may be there only by a COMMIT whose wait was cancelled.
const FlushSQL = `INSERT INTO {{schema}}.flushes VALUES (pg_backend_pid() % 256, now()) ON CONFLICT (slot) DO UPDATE SET flushed_at = now()`

// Confirm commits statements that write, and returns nil only if the COMMIT has waited to its end.
// Any synchronous standby then has all that was visible before.
//
// A COMMIT whose wait is cancelled succeeds with a warning, and pgx gives warnings only to the
// pool's owner. So this reads the answer itself.
func Confirm(ctx context.Context, conn *pgx.Conn, statements string) (err error) {
	wire := conn.PgConn()
	wire.Frontend().SendQuery(&pgproto3.Query{
		String: BeginSQL + "; SET LOCAL client_min_messages = warning; " + statements + "; COMMIT",
	})
	broken := wire.Frontend().Flush()
	for broken == nil {
		var answer pgproto3.BackendMessage
		answer, broken = wire.ReceiveMessage(ctx)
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

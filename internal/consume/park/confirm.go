package park

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgproto3"
)

// slowCommit is a COMMIT long enough for someone to have cancelled its wait for a standby.
const slowCommit = 100 * time.Millisecond

// confirm returns nil once a synchronous standby has all that was committed before.
//
// A COMMIT whose wait is cancelled succeeds with a warning, and pgx gives warnings only to
// the pool's owner. So this commits another write, and reads the answer itself.
func (t *Tx) confirm(ctx context.Context) (err error) {
	if err := t.Rollback(ctx); err != nil { // of a chained transaction
		return err
	}
	wire := t.conn.PgConn()
	wire.Frontend().SendQuery(&pgproto3.Query{
		String: "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL client_min_messages = warning; " + t.store.sql.flush + "; COMMIT",
	})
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

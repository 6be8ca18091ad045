package park

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	committedSQL = `SELECT pg_xact_status($1::text::xid8) IS NOT DISTINCT FROM 'committed'`
	// otherTransaction is the code that inbox_other_transaction raises.
	otherTransaction = "EK001"
	uniqueViolation  = "23505"
)

// txStatements are the per-event statements with the schema filled in.
type txStatements struct {
	facts, neighbours, history, cycle     string
	claim, claimAll, finish, forget, wake string
	absent, insert, hold, replayFailed    string
	start, end, flush, sameTransaction    string
}

func newTxStatements(n schema.Name) txStatements {
	return txStatements{
		facts: n.SQL(factsSQL), neighbours: n.SQL(neighboursSQL), history: n.SQL(historySQL), cycle: n.SQL(cycleSQL),
		claim: n.SQL(claimSQL), claimAll: n.SQL(claimAllSQL), finish: n.SQL(finishSQL), forget: n.SQL(forgetSQL),
		wake: n.SQL(wakeSQL), absent: n.SQL(absentSQL), insert: n.SQL(insertSQL), hold: n.SQL(holdSQL), replayFailed: n.SQL(replayFailedSQL),
		start: n.SQL(startSQL), end: n.SQL(endSQL), flush: n.SQL(flushSQL), sameTransaction: n.SQL(sameTransactionSQL),
	}
}

// Tx is a transaction that holds the locks of some aggregates. It costs two round
// trips: Look locks and looks, and Commit sends every write. With Chain it costs one.
type Tx struct {
	store     *Store
	conn      *pgx.Conn
	inner     pgx.Tx
	id        string
	lent      bool
	savepoint bool
	flush     bool
	writes    pgx.Batch
	claims    []string
	woken     []Woken

	looked bool // by the Commit before it
	answer Answer

	next         *Tx
	nextQuestion Question
}

// Open returns a transaction on conn, which begins with its Look. Whatever fails, the
// caller ends it with Commit or Rollback.
func (s *Store) Open(conn *pgx.Conn) *Tx { return &Tx{store: s, conn: conn} }

// Lend returns the transaction for a handler's statements. Commit then makes sure that
// the handler has left the same transaction.
func (t *Tx) Lend() pgx.Tx {
	t.lent = true
	return t.inner
}

// Chain has Commit also begin the connection's next transaction, and make its Look.
func (t *Tx) Chain(next *Tx, q Question) { t.next, t.nextQuestion = next, q }

// Begun reports whether the Commit before it has begun the transaction.
func (t *Tx) Begun() bool { return t.looked }

// Flush makes Commit wait for a synchronous standby even if there is nothing to write.
// What the transaction has read may be there only by a COMMIT whose wait was cancelled.
func (t *Tx) Flush() { t.flush = true }

func (t *Tx) send(ctx context.Context, batch *pgx.Batch, timeout time.Duration) error {
	ctx, cancel := context.WithTimeout(ctx, timeout)
	defer cancel()
	results := t.conn.SendBatch(ctx, batch)
	if begun := results.Tx(); begun != nil {
		t.inner = begun
	}
	// A pool may answer the end of a context with a cancel request, and a COMMIT that is
	// cancelled while it waits for a standby reports success.
	if err := results.Close(); err != nil {
		return query.LeaveReadOnly(t.store.pool, err)
	}
	return ctx.Err()
}

var (
	// ErrRefused is wrapped by an error of Commit if Postgres refused what the handler has
	// left, as it does for a deferred constraint.
	ErrRefused = errors.New("commit refused")
	// ErrEnded is the error of Commit if the handler ended the transaction and began another.
	ErrEnded = errors.New("the handler ended its transaction: its writes may be committed")
	// ErrUnrecorded is wrapped by an error of Commit if Postgres refuses our writes, whatever the handler did.
	ErrUnrecorded = errors.New("the claim cannot be written")
)

// Commit sends the writes and commits, and returns the events that they woke.
// Deferred triggers may take as long as patience. If Commit fails, the caller
// still calls Rollback; if the connection is then lost, it may have committed.
func (t *Tx) Commit(ctx context.Context, patience time.Duration) ([]Woken, error) {
	others := t.writes.QueuedQueries
	t.queueClaims(&t.writes, &t.id)
	if t.flush && t.writes.Len() == 0 {
		t.writes.Queue(t.store.sql.flush)
	}
	commit, written, committed := "COMMIT", false, false
	if t.next != nil {
		commit = "COMMIT AND CHAIN"
	}
	t.writes.Queue(commit).Fn = func(results pgx.BatchResults) error {
		tag, err := results.Exec()
		if written, committed = true, tag.String() == "COMMIT"; err == nil && !committed {
			return pgx.ErrTxCommitRollback
		}
		return err
	}
	if t.next != nil {
		t.next.queueLook(&t.writes, t.nextQuestion)
	}
	began := time.Now()
	err := t.send(ctx, &t.writes, max(Timeout, patience))
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch refused = refused && t.lent && !committed && !t.lostClaim(refusal); {
	case refused && refusal.Code == otherTransaction:
		return nil, ErrEnded
	case refused && !written && t.failAlone(ctx, others):
		return nil, fmt.Errorf("%w: %w", ErrUnrecorded, err)
	case refused:
		return nil, fmt.Errorf("%w: %w", ErrRefused, err)
	case err != nil:
		return nil, err
	case time.Since(began) > slowCommit:
		if err := t.confirm(ctx); err != nil {
			return nil, fmt.Errorf("confirming a slow commit: %w", err)
		}
	case t.next != nil:
		t.next.inner, t.next.looked = t.inner, true
	}
	return t.woken, nil
}

// lostClaim reports whether a copy of the event was claimed meanwhile under another
// aggregate's lock. That is no fault of the handler, and the next look finds a duplicate.
func (t *Tx) lostClaim(refusal *pgconn.PgError) bool {
	return refusal.Code == uniqueViolation && refusal.TableName == "inbox" && refusal.SchemaName == t.store.schema.String()
}

// failAlone tries our writes once more without the handler's work, which may be why they
// were refused: it can change the role, for one. The caller rolls them back.
func (t *Tx) failAlone(ctx context.Context, writes []*pgx.QueuedQuery) bool {
	var again pgx.Batch
	if !t.Retreat(ctx) {
		if t.Rollback(ctx) != nil {
			return false
		}
		again.Queue("BEGIN ISOLATION LEVEL READ COMMITTED")
	}
	for _, write := range writes {
		again.Queue(write.SQL, write.Arguments...)
	}
	t.queueClaims(&again, nil)
	return t.send(ctx, &again, Timeout) != nil
}

// Retreat undoes the handler's work but keeps the locks, and reports whether it could.
func (t *Tx) Retreat(ctx context.Context) bool {
	if !t.savepoint || t.conn.IsClosed() || t.conn.PgConn().TxStatus() == 'I' {
		return false
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err := t.conn.Exec(ctx, "ROLLBACK TO eventkit_handler")
	return err == nil
}

// Rollback undoes the transaction, if it is still open. An error means that the
// connection is lost.
func (t *Tx) Rollback(ctx context.Context) error {
	switch {
	case t.conn.IsClosed():
		return pgconn.ErrConnClosed
	case t.conn.PgConn().TxStatus() == 'I':
		return nil
	}
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	_, err := t.conn.Exec(ctx, "ROLLBACK")
	if err != nil {
		_ = t.conn.Close(ctx)
	}
	return err
}

// Committed asks on conn whether the transaction has committed. If Commit was never
// called, that was the handler's doing.
func (t *Tx) Committed(ctx context.Context, conn *pgx.Conn) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	found, err := query.RowsOn(ctx, conn, pgx.RowTo[bool], committedSQL, t.id)
	return err == nil && found[0], err
}

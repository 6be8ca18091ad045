package inboxdb

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	identifySQL  = `SELECT pg_catalog.pg_current_xact_id()::text, pg_catalog.set_config('idle_in_transaction_session_timeout', $2, true), ` + markSQL
	committedSQL = `SELECT pg_xact_status($1::text::xid8) IS NOT DISTINCT FROM 'committed'`

	// The codes that inbox_require raises.
	otherTransaction = "EK001"
	notFinished      = "EK002"
)

var (
	// ErrRefused is wrapped by an error of Commit if Postgres refused what the handler has
	// left, as it does for a deferred constraint.
	ErrRefused = errors.New("commit refused")
	// ErrEnded is the error of Commit if the handler ended the transaction and began another.
	ErrEnded = errors.New("the handler ended its transaction: its writes may be committed")
	// ErrUnrecorded is wrapped by an error of Commit if Postgres refuses the claim, whatever the handler did.
	ErrUnrecorded = errors.New("the claim cannot be written")
)

// Tx is a handler's transaction. It holds no lock of ours while the handler runs. Whatever fails,
// the caller ends it with Commit or Rollback.
type Tx struct {
	store  *Store
	conn   *pgx.Conn
	inner  pgx.Tx
	id     string
	limits TxLimits
}

// TxLimits free the locks that a handler has taken, if its replica freezes or vanishes.
type TxLimits struct {
	// Idle is how long its transaction may be idle.
	Idle time.Duration
	// Call is when a statement of its has certainly been given up.
	Call time.Duration
}

// Begin begins a handler's transaction.
func (s *Store) Begin(ctx context.Context, conn *pgx.Conn, limits TxLimits) (*Tx, error) {
	return s.beginWith(ctx, conn, limits, func(*batch) {})
}

func (s *Store) beginWith(ctx context.Context, conn *pgx.Conn, limits TxLimits, more func(*batch)) (*Tx, error) {
	t := &Tx{store: s, conn: conn, limits: limits}
	b := &batch{schema: s.schema}
	b.BeginTx(pgx.TxOptions{IsoLevel: pgx.ReadCommitted})
	t.addIdentify(&b.Batch)
	more(b)

	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	results := conn.SendBatch(ctx, &b.Batch)
	t.inner = results.Tx()
	if err := results.Close(); err != nil {
		_ = rollback(ctx, conn)
		return nil, query.LeaveReadOnly(s.pool, err)
	}
	return t, nil
}

func (t *Tx) addIdentify(b *pgx.Batch) {
	idle := strconv.FormatInt(t.limits.Idle.Milliseconds(), 10)
	b.Queue(identifySQL, markOf(t.limits.Call), idle).QueryRow(into(&t.id, nil, nil))
}

// Lend returns the transaction for the handler's statements.
func (t *Tx) Lend() pgx.Tx { return t.inner }

// Ending is the last statement of a handler's transaction. It aborts that unless it writes the claims.
type Ending struct {
	sql string
	// args lack the last, which is the transaction's id.
	args []any
	// confirm is as in Commitment.
	confirm bool
}

// addTo adds the ending for the transaction with this id, or with nil for whichever is open.
func (e Ending) addTo(b *pgx.Batch, transactionID *string) {
	b.Queue(e.sql, append(e.args, transactionID)...)
}

// Commit sends the ending and commits, in one round trip. Deferred triggers may take as long as
// patience. With chain, it also begins the connection's next transaction and returns that.
//
// If Commit fails, the caller still calls Rollback; if the connection is then lost, it may have committed.
func (t *Tx) Commit(ctx context.Context, e Ending, patience time.Duration, chain bool) (next *Tx, err error) {
	var b pgx.Batch
	e.addTo(&b, &t.id)
	commit := "COMMIT"
	if chain {
		commit = "COMMIT AND CHAIN"
	}
	claimed, committed := false, false
	b.Queue(commit).Fn = func(results pgx.BatchResults) error {
		tag, err := results.Exec()
		claimed, committed = true, tag.String() == "COMMIT"
		if err == nil && !committed {
			return pgx.ErrTxCommitRollback
		}
		return err
	}
	if chain {
		next = &Tx{store: t.store, conn: t.conn, inner: t.inner, limits: t.limits}
		next.addIdentify(&b)
	}

	began := time.Now()
	err = t.store.send(ctx, t.conn, &b, max(Timeout, patience))
	switch {
	case committed && e.confirm && err == nil:
		return nil, t.store.confirmIfSlow(ctx, t.conn, began)
	case committed && !e.confirm && err != nil:
		_ = t.Rollback(ctx)
		return nil, nil //nolint:nilerr // this transaction has committed, and only the next has failed to begin
	case err == nil:
		return next, nil
	}
	return nil, t.explain(ctx, err, e, claimed)
}

// explain says whose refusal the error of a commit is.
func (t *Tx) explain(ctx context.Context, err error, e Ending, claimed bool) error {
	refusal, refused := errors.AsType[*pgconn.PgError](err)
	switch {
	case !refused:
		return err
	case refusal.Code == otherTransaction:
		return ErrEnded
	case !claimed && leaseLost(err):
		return ErrLeaseLost
	case !claimed && t.failsAlone(ctx, e):
		return fmt.Errorf("%w: %w", ErrUnrecorded, err)
	}
	return fmt.Errorf("%w: %w", ErrRefused, err)
}

// failsAlone tries the ending once more without the handler's work, which may be why it was
// refused: it can change the role, for one. The caller rolls it back.
func (t *Tx) failsAlone(ctx context.Context, e Ending) bool {
	if t.Rollback(ctx) != nil {
		return false
	}
	var b pgx.Batch
	b.Queue(query.BeginSQL)
	e.addTo(&b, nil)
	return t.store.send(ctx, t.conn, &b, Timeout) != nil
}

// Rollback undoes the transaction, if it is still open. An error means that the connection is lost.
func (t *Tx) Rollback(ctx context.Context) error { return rollback(ctx, t.conn) }

// Committed asks on conn whether the transaction has committed. If Commit was never
// called, that was the handler's doing.
func (t *Tx) Committed(ctx context.Context, conn *pgx.Conn) (bool, error) {
	ctx, cancel := context.WithTimeout(ctx, Timeout)
	defer cancel()
	found, err := query.RowsOn(ctx, conn, pgx.RowTo[bool], committedSQL, t.id)
	return err == nil && found[0], err
}

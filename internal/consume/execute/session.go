package execute

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

var (
	errSwallowed = errors.New("the handler returned nil after an SQL error that aborted its transaction")
	errOpenRows  = errors.New("the handler left rows or batch results open")
)

// Session runs one handler's transactions on one goroutine. Between two of them it holds a
// connection only if the first was chained, and has so begun the second.
type Session struct {
	x    *Executor
	conn connection
	tx   *inboxdb.Tx
	// escaped is as in a guard, for any call in tx.
	escaped bool
	// calledAt is when the latest call began.
	calledAt time.Time
}

// NewSession returns a Session that holds nothing yet.
func (x *Executor) NewSession() *Session { return &Session{x: x, conn: connection{pool: x.Pool}} }

// Close gives back the connection, if the session has one. It can be used again.
func (s *Session) Close(ctx context.Context) {
	if s.tx != nil && s.conn.usable() {
		_ = s.tx.Rollback(ctx) // the pool drops a connection that is lost
	}
	s.tx = nil
	s.conn.release()
}

// limitsOf leaves a margin after the handler's timeout, in which we end its transaction ourselves.
func limitsOf(h *handler.Handler) inboxdb.TxLimits {
	call := h.Timeout + 2*Grace
	if h.Job != nil {
		// If the replica freezes, the job's locks must be free by the time that another takes it over.
		return inboxdb.TxLimits{Idle: inboxdb.JobLeaseTime, Call: call}
	}
	return inboxdb.TxLimits{Idle: call, Call: call}
}

// begin makes sure of a transaction for the handler.
func (s *Session) begin(ctx context.Context, h *handler.Handler) (err error) {
	if s.tx != nil {
		return nil
	}
	s.conn.forSQL = h.RunSQL != nil
	if err = s.conn.acquire(ctx); err == nil {
		s.tx, err = s.x.Store.Begin(ctx, s.conn.Conn, limitsOf(h))
	}
	if err != nil {
		s.conn.release()
	}
	return err
}

// call gives the transaction to one call. Its Err is nil only if the handler returned nil, in
// time, and left a transaction that can go on.
func (s *Session) call(ctx context.Context, timeout time.Duration, bodyFor func(*guard) body) retry.Call {
	s.calledAt = time.Now()
	g := &guard{tx: s.tx.Lend(), conn: &s.conn, wire: s.conn.PgConn()}
	c, abandoned := s.x.invoke(ctx, invocation{body: bodyFor(g), timeout: timeout})
	if abandoned {
		s.conn.sever()
	}
	misuse := g.end()
	if misuse != nil && !c.Stopped {
		c.Err = errors.Join(misuse, c.Err)
	}
	if !abandoned && errors.Is(misuse, errStuckRows) {
		abandoned = true
		s.conn.sever()
	}
	if abandoned {
		c.Lost, c.Cut = true, true
		return c
	}

	s.escaped = s.escaped || g.escaped.Load()
	switch wire := g.wire; {
	case wire.IsClosed():
		// pgx closes a connection only in a call that fails, so a nil has swallowed that.
		c.Lost = true
		c.Cut = c.Err == nil || g.expired() || errors.Is(c.Err, context.DeadlineExceeded) || errors.Is(c.Err, context.Canceled)
		if c.Err == nil {
			c.Err = errSwallowed
		}
	case wire.IsBusy():
		_ = wire.Close(ctx)
		c.Lost, c.Cut, c.Err = true, true, errors.Join(c.Err, errOpenRows)
	case wire.TxStatus() == 'I':
		c.Ended, c.Err = true, errors.Join(inboxdb.ErrEnded, c.Err)
	case wire.TxStatus() == 'E' && c.Err == nil:
		c.Err = errSwallowed
	default:
		c.Aborted = wire.TxStatus() == 'E' || g.aborted.Load()
	}
	return c
}

// end commits the transaction with its ending if the calls have succeeded, and otherwise undoes it.
// It returns what is then known of the calls, and any trouble of ours with Postgres.
func (s *Session) end(ctx context.Context, calls retry.Call, ending inboxdb.Ending, patience time.Duration, chain bool) (_ retry.Call, trouble error) {
	tx, mayHaveCommitted := s.tx, false
	s.tx = nil
	defer s.releaseUnlessChained(tx)
	if calls.Err == nil {
		chain = chain && !s.escaped && s.conn.mayKeep()
		s.tx, trouble = tx.Commit(ctx, ending, patience, chain)
		if trouble == nil {
			return calls, nil
		}
		calls = s.commitFailure(trouble)
		mayHaveCommitted = !calls.Aborted
	}
	calls, err := s.undo(ctx, tx, calls, mayHaveCommitted)
	// An outage that began late in the call shows only now, since undoing it has had to wait for Postgres.
	calls.Stalled = calls.Stalled || s.x.StalledSince(s.calledAt) || err != nil && !errors.Is(err, errPoolFull)
	if errors.Is(trouble, inboxdb.ErrUnrecorded) {
		return calls, trouble
	}
	return calls, err
}

// commitFailure describes a commit as the end of its call.
func (s *Session) commitFailure(err error) retry.Call {
	switch {
	case errors.Is(err, inboxdb.ErrEnded):
		return retry.Call{Err: err, Ended: true}
	case errors.Is(err, inboxdb.ErrLeaseLost):
		return retry.Call{Err: err, Stopped: true}
	case errors.Is(err, inboxdb.ErrRefused):
		return retry.Call{Err: err, Aborted: true, Lost: s.conn.IsClosed()}
	}
	return retry.Call{Err: retry.Blameless(err), Lost: s.conn.IsClosed()}
}

// undo rolls a failed call back, and finds out what only the server knows: whether the handler
// had committed by itself. That cannot be told from a COMMIT of ours that may have gone through.
func (s *Session) undo(ctx context.Context, tx *inboxdb.Tx, c retry.Call, mayHaveCommitted bool) (retry.Call, error) {
	if s.conn.usable() && tx.Rollback(ctx) != nil && !c.TimedOut {
		c.Lost = true
	}
	// After a crash of the server, another transaction may have the same id.
	sameServer := s.conn.usable() || (c.Cut || c.TimedOut || c.Stopped) && !c.Stalled
	if mayHaveCommitted || c.Ended || !sameServer {
		return c, nil
	}
	if err := s.conn.acquire(ctx); err != nil {
		return c, err
	}
	committed, err := tx.Committed(ctx, s.conn.Conn)
	if committed {
		c.Ended, c.Err = true, errors.Join(inboxdb.ErrEnded, c.Err)
	}
	return c, err
}

func (s *Session) releaseUnlessChained(ended *inboxdb.Tx) {
	if s.tx != nil {
		return
	}
	if lent := ended.Lend(); s.escaped && s.conn.usable() && s.conn.Conn == lent.Conn() {
		// pgx has not seen the transaction end, so what has escaped would still work. A Commit
		// with an ended context tells it, and sends nothing.
		ctx, cancel := context.WithCancel(context.Background())
		cancel()
		_ = lent.Commit(ctx)
	}
	s.escaped = false
	s.conn.release()
}

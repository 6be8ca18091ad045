package consume

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// maxSetbacks is how often in a row a new event fails through no fault of its handler
	// before it is parked. That spends no attempt either, but frees the partition and shows
	// the error to operators.
	maxSetbacks = 3
	// coalesceTime is how old a transaction may be for a further call to join it.
	coalesceTime = 100 * time.Millisecond
)

var (
	errSwallowed = errors.New("the handler returned nil after an SQL error that aborted its transaction")
	errOpenRows  = errors.New("the handler left rows or batch results open")
	errNeighbour = retry.Blameless(errors.New("another event of the same transaction failed"))
)

// transact is the executor of transactional handlers: it makes the pass's calls, and commits
// their work with the claims. It reports whether a failure is left for another pass to record.
func (p *pass) transact() (again bool, err error) {
	t, h := p.turn, p.turn.handler
	t.called = true
	lender := &lender{conn: p.conn, tx: p.tx.Lend()}
	defer lender.close()
	var (
		spans  []processing
		result retry.Call
		last   []*item // those of the last call
		called int
	)
	began := time.Now()
	for last = range slices.Chunk(p.runs, max(1, h.BatchSize)) {
		ctx, span := p.telemetry.begin(t.callCtx, h, last)
		spans, called = append(spans, span), called+len(last)
		result = p.callInTransaction(ctx, lender, last)
		if result.Err != nil || t.startCtx.Err() != nil || time.Since(began) > coalesceTime {
			break
		}
	}
	if !errors.Is(result.Err, errLate) {
		t.permit.unused = 0
	}
	if called < len(p.runs) {
		// Each step depends only on those before it, so these are still a whole plan.
		p.steps = p.steps[:slices.IndexFunc(p.steps, func(st step) bool { return st.item == p.runs[called] })]
		p.runs = p.runs[:called]
	}

	committing := result.Err == nil
	if committing && t.mode == forRehearsal {
		result = retry.Call{Err: errInterrupted, Stopped: true}
	} else if committing {
		result, last = commitResult(p.commitAndChain(lender), p.conn), p.runs
	}
	if result.Err != nil {
		err = p.undo(&result, committing && !result.Aborted)
	}
	end := newEnding(h, result)
	for i, span := range spans {
		if i < len(spans)-1 && result.Err != nil && !committing {
			span.end(t.ctx, errNeighbour, retry.Database)
		} else {
			span.end(t.ctx, result.Err, end.blame)
		}
	}
	if err == nil {
		err = p.noteCall(t, p.conn.Conn, last[0], end)
	}
	if result.Err == nil {
		return false, nil
	}
	t.room = 0
	if committing && errors.Is(result.Err, park.ErrUnrecorded) {
		return false, result.Err
	}
	return p.blame(last, end, err) && err == nil, err
}

// callInTransaction lends the transaction for one call. Its Err is nil only if the handler
// returned nil, in time, and left a transaction that can go on.
func (p *pass) callInTransaction(ctx context.Context, lender *lender, items []*item) retry.Call {
	h := p.turn.handler
	loan, body := lender.lend(h, items)
	c, abandoned := p.makeCall(ctx, call{handler: h, items: items, permit: &p.turn.permit, body: body})
	if abandoned {
		p.conn.sever()
	}
	if err := loan.end(); err != nil && !c.Stopped {
		c.Err = errors.Join(err, c.Err)
	}
	if abandoned {
		c.Lost, c.Cut = true, true
		return c
	}
	wire := p.conn.PgConn()
	switch {
	case wire.IsClosed():
		// pgx closes a connection only in a call that fails, so a nil has swallowed that.
		c.Lost = true
		c.Cut = c.Err == nil || loan.expired() || errors.Is(c.Err, context.DeadlineExceeded) || errors.Is(c.Err, context.Canceled)
		if c.Err == nil {
			c.Err = errSwallowed
		}
	case wire.IsBusy():
		_ = wire.Close(p.turn.ctx)
		c.Lost, c.Cut, c.Err = true, true, errors.Join(c.Err, errOpenRows)
	case wire.TxStatus() == 'I':
		c.Ended, c.Err = true, errors.Join(park.ErrEnded, c.Err)
	case wire.TxStatus() == 'E' && c.Err == nil:
		c.Err = errSwallowed
	default:
		c.Aborted = wire.TxStatus() == 'E' || loan.aborted.Load()
	}
	return c
}

// commitResult describes a commit as the end of its call.
func commitResult(err error, conn *connection) retry.Call {
	switch {
	case errors.Is(err, park.ErrEnded):
		return retry.Call{Err: err, Ended: true}
	case errors.Is(err, park.ErrRefused):
		return retry.Call{Err: err, Aborted: true, Lost: conn.IsClosed()}
	}
	return retry.Call{Err: retry.Blameless(err)}
}

// undo rolls a failed call back, finds out what only the server knows of it, and leaves the
// turn a working connection. mayHaveCommitted is of our own COMMIT.
func (p *pass) undo(c *retry.Call, mayHaveCommitted bool) error {
	ctx := p.turn.ctx
	if p.conn.usable() && p.tx.Retreat(ctx) {
		return nil
	}
	if p.conn.usable() && p.tx.Rollback(ctx) != nil && !c.TimedOut {
		c.Lost = true
	}
	// After a crash of the server, another transaction may have the same id.
	sameServer := p.conn.usable() || (c.Cut || c.TimedOut || c.Stopped) && !c.Stalled
	if err := p.conn.acquire(ctx); err != nil || mayHaveCommitted || c.Ended || !sameServer {
		return err
	}
	committed, err := p.tx.Committed(ctx, p.conn.Conn)
	if committed {
		c.Ended, c.Err = true, errors.Join(park.ErrEnded, c.Err)
	}
	return err
}

// blame notes on the items what follows from a failure of those in failed, and reports
// whether there is an ending to record. trouble is what went wrong in looking into it.
func (p *pass) blame(failed []*item, end *ending, trouble error) bool {
	t := p.turn
	if t.mode == forGuest {
		t.failed = end.err
		switch {
		case end.blame == retry.Fatal:
			t.failed = retry.Permanent(end.err)
		case end.blame == retry.Stop, end.blame == retry.Database, trouble != nil && !errors.Is(trouble, errPoolFull):
			t.failed = retry.Blameless(end.err)
		}
		return false
	}
	for _, it := range p.runs {
		it.set = nil // the handler may have changed the payload, so it is decoded again
	}
	if end.mayStand {
		failed = p.runs
	}
	recorded := false
	for _, it := range failed {
		if end.blame == retry.Stop {
			continue
		}
		it.alone = true
		if len(failed) > 1 && !end.mayStand {
			continue // only one that fails alone spends an attempt
		}
		if end.blame == retry.Database && !it.Stored() {
			if it.setbacks++; it.setbacks < maxSetbacks {
				continue
			}
		}
		it.ending, recorded = end, true
	}
	return recorded
}

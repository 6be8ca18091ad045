package consume

import (
	"context"
	"errors"
	"fmt"
	"runtime/debug"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// grace is how long past its timeout a handler is waited for.
	grace = time.Second
	// maxSetbacks is how often in a row a handler fails through no fault of its own
	// before its event is parked. That spends no attempt either, but frees the
	// partition and shows the error to operators.
	maxSetbacks = 3
)

var (
	errRevoked   = retry.Blameless(errors.New("the handler was interrupted by a shutdown or a rebalance"))
	errSwallowed = errors.New("the handler returned nil after an SQL error that aborted its transaction")
	errOpenRows  = errors.New("the handler left rows or batch results open")
	errEnded     = retry.Permanent(errors.New("the handler ended its transaction with SQL of its own: its writes may be committed"))
	errExited    = errors.New("the handler ended its goroutine without returning")
)

// timeoutError is the failure of a handler that ran out of time.
type timeoutError struct {
	limit time.Duration
	since time.Time
}

func (e timeoutError) Error() string { return fmt.Sprintf("the handler timed out after %s", e.limit) }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }

// panicError is the failure of a handler that panicked.
type panicError struct{ text string }

func (e panicError) Error() string { return e.text }

// call runs the handler on the planned items. It returns nil only if the handler
// did, in time, and left a transaction that can commit.
func (p *pass) call(parent context.Context) error {
	timeout := timeoutError{p.config.HandlerTimeout, time.Now()}
	ctx, cancel := context.WithTimeout(parent, timeout.limit)
	defer cancel()
	deliveries := make([]Delivery, len(p.runs))
	watched := map[<-chan struct{}]bool{}
	for i, it := range p.runs {
		deliveries[i] = Delivery{Envelope: it.route.Envelope, Record: it.Record, Payload: it.payload}
		if it.msg != nil && !watched[it.msg.Context().Done()] {
			watched[it.msg.Context().Done()] = true
			defer context.AfterFunc(it.msg.Context(), cancel)()
		}
	}

	tx := Lend(p.tx.Inner())
	defer tx.Close()
	result := make(chan error, 1)
	go invoke(ctx, p.runs[0].handler, tx, deliveries, result)
	patience := time.NewTimer(timeout.limit + grace)
	defer patience.Stop()
	var err error
	select {
	case err = <-result:
	case <-patience.C:
		// The goroutine cannot be stopped, but it can be cut off from the database.
		_ = p.conn.Hijack().PgConn().Conn().Close()
		p.conn = nil
		return fmt.Errorf("%w and ignored its context", timeout)
	}

	interrupted := ctx.Err()
	conn := p.conn.Conn().PgConn()
	switch {
	case parent.Err() != nil || errors.Is(interrupted, context.Canceled):
		return errRevoked
	case interrupted != nil && err != nil:
		return fmt.Errorf("%w: %s", timeout, err.Error())
	case interrupted != nil:
		return timeout
	case conn.IsBusy():
		_ = conn.Close(ctx)
		return errors.Join(err, errOpenRows)
	case !conn.IsClosed() && conn.TxStatus() == 'I':
		return errors.Join(errEnded, err)
	case err == nil && conn.TxStatus() == 'E':
		return errSwallowed
	}
	return err
}

func invoke(ctx context.Context, h *Handler, tx *HandlerTx, deliveries []Delivery, result chan<- error) {
	err := errExited
	defer func() {
		if cause := recover(); cause != nil {
			err = panicError{fmt.Sprintf("the handler panicked: %v\n\n%s", cause, debug.Stack())}
		}
		result <- err
	}()
	if err = h.Run(ctx, tx, deliveries); err != nil {
		// Take its text now, where an Error method that panics is contained.
		err = fmt.Errorf("%w", err)
	}
}

// blame undoes a pass whose handler or commit failed, and notes on the items what follows.
func (p *pass) blame(ctx context.Context, err error) {
	if p.conn != nil && !p.tx.Retreat(ctx) {
		p.rollback(ctx)
	}
	if ctx.Err() != nil || errors.Is(err, errRevoked) {
		return
	}
	for _, it := range p.runs {
		// The handler may have changed the payload, so it is decoded again.
		it.set, it.alone = nil, true
	}
	if len(p.runs) > 1 {
		return
	}
	it, v := p.runs[0], judge(err, p.conn == nil)
	if v.blameless {
		if it.setbacks++; it.setbacks < maxSetbacks {
			return
		}
	}
	it.failure = &v
}

// judge says whose fault a failure is. lost means that the connection is gone,
// which is the database's doing unless the handler's own deadline closed it.
func judge(err error, lost bool) verdict {
	if timeout, ok := errors.AsType[timeoutError](err); ok {
		return verdict{err: err, slowSince: timeout.since}
	}
	own := errors.Is(err, context.DeadlineExceeded) || errors.Is(err, context.Canceled) || errors.Is(err, errOpenRows)
	return verdict{err: err, blameless: retry.IsBlameless(err) || lost && !own}
}

package consume

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

// grace is how long a handler is waited for once its context has ended.
const grace = time.Second

var (
	errInterrupted = retry.Blameless(errors.New("the handler was interrupted"))
	errLate        = errors.New("the call came too late for its place in the rate")
	errExited      = errors.New("the handler ended its goroutine without returning")
)

// timeoutError is the failure of a handler that ran out of time.
type timeoutError struct{ limit time.Duration }

func (e timeoutError) Error() string { return fmt.Sprintf("the handler timed out after %s", e.limit) }
func (timeoutError) Unwrap() error   { return context.DeadlineExceeded }

// panicError is the failure of a handler that panicked.
type panicError struct{ text string }

func (e panicError) Error() string { return e.text }

// ending is how a call ended.
type ending struct {
	handler *Handler
	err     error
	blame   retry.Blame
	// unavailable: it said that its dependency is down, even if it then got the blame.
	unavailable bool
	// mayStand: it ended its transaction, so this is recorded whatever the event's place.
	mayStand bool
}

func newEnding(h *Handler, c retry.Call) *ending {
	blame := retry.Classify(c)
	return &ending{handler: h, err: c.Err, blame: blame, unavailable: blame == retry.Dependency, mayStand: c.Ended}
}

// excuse takes the blame off a call whose end could not be recorded: the outage may be why it failed.
func (it *item) excuse() {
	if it.ending != nil && it.ending.blame == retry.Handler {
		it.ending.blame = retry.Database
	}
}

// callKey holds a callInfo in a handler's context.
type callKey struct{}

type callInfo struct {
	attempt int
	job     *job
}

// Attempt returns the number of the attempt that ctx belongs to, or 0 outside a handler.
func Attempt(ctx context.Context) int {
	info, _ := ctx.Value(callKey{}).(callInfo)
	return info.attempt
}

// call is one call of a handler.
type call struct {
	handler *Handler
	items   []*item
	job     *job
	permit  *permit
	body    func(context.Context) error
}

// makeCall runs the call on a goroutine of its own, within its timeout and the hooks. A call
// that outstays its context is abandoned, since a goroutine cannot be stopped.
func (e *Engine) makeCall(parent context.Context, c call) (result retry.Call, abandoned bool) {
	timeout := timeoutError{c.handler.Timeout}
	ctx, cancel := context.WithTimeout(parent, timeout.limit)
	defer cancel()
	began, returned := time.Now(), make(chan error, 1)
	go e.invoke(ctx, c, returned)
	var err error
	select {
	case err = <-returned:
	case <-ctx.Done():
		select {
		case err = <-returned:
		case <-time.After(grace):
			abandoned = true
		}
	}

	result = retry.Call{Err: err, Stopped: parent.Err() != nil || errors.Is(err, errLate)}
	result.TimedOut = !result.Stopped && ctx.Err() != nil
	switch {
	case err == nil && !abandoned && (c.job != nil || ctx.Err() == nil):
		// A job's work stands, so its nil counts however late. A transaction's can be undone,
		// and may be only the half that came before the context's end.
		return result, false
	case result.Stopped && err == nil:
		result.Err = errInterrupted
	case result.TimedOut && abandoned:
		result.Err = fmt.Errorf("%w and ignored its context", timeout)
	case result.TimedOut && err == nil:
		result.Err = timeout
	case result.TimedOut:
		result.Err = fmt.Errorf("%w: %w", timeout, err)
	}
	result.Stalled = e.pulse.stalledSince(began)
	return result, abandoned
}

func (e *Engine) invoke(ctx context.Context, c call, returned chan<- error) {
	growStack()
	err := errExited
	defer func() {
		if cause := recover(); cause != nil {
			err = panicError{fmt.Sprintf("the handler panicked: %v\n\n%s", cause, debug.Stack())}
		}
		returned <- err
	}()
	body := c.body
	if c.items[0].Lease == "" || c.job != nil { // Complete is a part of its job's call
		info := callInfo{job: c.job}
		for _, it := range c.items {
			info.attempt = max(info.attempt, it.attempts+1)
		}
		ctx, body = context.WithValue(ctx, callKey{}, info), e.hooks.wrap(c, body)
	}
	if !e.inTime(c.handler, c.permit) {
		err = errLate
	} else if err = body(ctx); err != nil {
		// Take its text now, where an Error method that panics is contained.
		err = fmt.Errorf("%w", err)
	}
}

// growStack gives a new goroutine the stack that an SQL statement needs. Growing it costs
// little now, and several times as much from deep inside pgx.
//
//go:noinline
func growStack() {
	var room [8 << 10]byte
	runtime.KeepAlive(&room)
}

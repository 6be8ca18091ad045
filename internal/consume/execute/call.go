package execute

import (
	"context"
	"errors"
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/retry"
)

// Grace is how long a handler is waited for once it should have returned.
const Grace = time.Second

var (
	// ErrTooLate is the error of a call that was not made, since InTime said no.
	ErrTooLate = errors.New("the call came too late for its place in the rate")
	// ErrRehearsed is the error of a transaction that was rolled back only for Rehearse.
	ErrRehearsed = errors.New("the call was a rehearsal")

	errInterrupted = retry.Blameless(errors.New("the handler was interrupted"))
	errExited      = errors.New("the handler ended its goroutine without returning")
)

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

type body = func(context.Context) error

// wrap makes the user's function into a whole call: with its attempt in the context, within the
// wrappers, and only if it is in time. j is nil unless it is a job.
func (x *Executor) wrap(c Call, deliveries []handler.Delivery, j *job, inner body) body {
	e := &deliveries[0].Envelope
	if c.Handler.BatchSize > 0 {
		e = &envelope.Envelope{Type: e.Type, SchemaVersion: e.SchemaVersion}
	}
	for _, wrapper := range slices.Backward(x.Wrappers()) {
		next := inner
		inner = func(ctx context.Context) error { return wrapper(ctx, *e, next) }
	}
	info := callInfo{job: j}
	for i := range deliveries {
		info.attempt = max(info.attempt, deliveries[i].Attempt)
	}
	inTime := c.InTime
	return func(ctx context.Context) error {
		if inTime != nil && !inTime() {
			return ErrTooLate
		}
		return inner(context.WithValue(ctx, callKey{}, info))
	}
}

// invocation is one call of a function that may hang, panic or ignore its context.
type invocation struct {
	body    body
	timeout time.Duration
	// giveUp is set for a job, which is waited for until then. Any other call is waited for only
	// until its own context ends.
	giveUp context.Context
}

// invoke runs the call on a goroutine of its own. One that outstays the wait for it is abandoned,
// since a goroutine cannot be stopped.
func (x *Executor) invoke(parent context.Context, in invocation) (result retry.Call, abandoned bool) {
	ctx, cancel := context.WithTimeout(parent, in.timeout)
	defer cancel()
	isJob, giveUp := in.giveUp != nil, in.giveUp
	if !isJob {
		giveUp = ctx
	}
	began, returned := time.Now(), make(chan error, 1)
	go contain(ctx, in.body, returned)
	var err error
	select {
	case err = <-returned:
	case <-giveUp.Done():
		select {
		case err = <-returned:
		case <-time.After(Grace):
			abandoned = true
		}
	}

	// A job's work stands, so its nil counts however late. A transaction's can be undone, and
	// may be only the half that came before the context's end.
	if err == nil && !abandoned && (isJob || ctx.Err() == nil) {
		return retry.Call{}, false
	}
	result = retry.Call{Err: err, Stopped: parent.Err() != nil || errors.Is(err, ErrTooLate), Stalled: x.StalledSince(began)}
	result.TimedOut = !result.Stopped && ctx.Err() != nil
	timeout := handler.TimeoutError{Limit: in.timeout}
	switch {
	case result.Stopped && err == nil:
		result.Err = errInterrupted
	case result.TimedOut && abandoned:
		result.Err = fmt.Errorf("%w and ignored its context", timeout)
	case result.TimedOut && err == nil:
		result.Err = timeout
	case result.TimedOut:
		result.Err = fmt.Errorf("%w: %w", timeout, err)
	}
	return result, abandoned
}

// contain turns a panic, or the end of the goroutine, into an error.
func contain(ctx context.Context, call body, returned chan<- error) {
	growStack()
	err := errExited
	defer func() {
		if cause := recover(); cause != nil {
			err = handler.PanicError{Text: fmt.Sprintf("the handler panicked: %v\n\n%s", cause, debug.Stack())}
		}
		returned <- err
	}()
	if err = call(ctx); err != nil {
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

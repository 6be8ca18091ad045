package inbox

import (
	"context"
	"errors"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
)

// Attempt returns which attempt at its event a handler's context belongs to: 1 on the first
// try, and again after a replay. What spends no attempt, such as a snooze, does not count.
// For a batch it is the highest of its events', and outside a handler it is 0.
func Attempt(ctx context.Context) int { return execute.Attempt(ctx) }

// Use wraps each call of every handler, for what they all need: a tenant in the context,
// a log line, an error report. The first that is added is outermost. Call it before Run.
//
// A wrapper is a part of the call: it runs within the handler's timeout and span, and what
// it returns is the call's result. It calls next once, and returns only after that has.
// For a batch it is called once, with an envelope that has only Type and SchemaVersion.
func (c *Consumer) Use(wrapper func(ctx context.Context, e envelope.Envelope, next func(context.Context) error) error) {
	if wrapper == nil {
		c.engine().Refuse(errors.New("the function given to Use is nil"))
		return
	}
	c.engine().Use(wrapper)
}

// Failure is a spent attempt or a dead letter, as [Consumer.OnFailure] hears of it.
type Failure struct {
	// Envelope is as much as could be read. Its ID is never empty.
	Envelope envelope.Envelope
	// Err is the handler's error, or says why it was not called or could not commit.
	Err error
	// Attempt counts the attempts spent so far. It is 0 for a record that no handler could read.
	Attempt int
	// Dead means that no further attempt follows without an operator.
	Dead bool
}

// OnFailure has hear told of every spent attempt and dead letter, unreadable records and
// refused commits included, once that is recorded. Use it to report to an error tracker.
//
// hear is called on a goroutine of its own, for one failure at a time, so if it is slow or
// panics no event suffers. It misses failures while it is 10,000 behind, or if the process
// ends first: the lasting record is in Postgres.
func (c *Consumer) OnFailure(hear func(context.Context, Failure)) {
	if hear == nil {
		c.engine().Refuse(errors.New("the function given to OnFailure is nil"))
		return
	}
	c.engine().OnFailure(func(ctx context.Context, f telemetry.Heard) { hear(ctx, Failure(f)) })
}

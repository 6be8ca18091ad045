package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// returnGrace is how long a publisher has to notice that its context ended.
	returnGrace = 100 * time.Millisecond
	// Calls that never return may hold maxAbandoned bytes, each counting as at least callBytes.
	maxAbandoned = 32 << 20
	callBytes    = 16 << 10
)

var errClogged = errors.New("too many earlier calls to the publisher have not returned")

// caller gives calls to a publisher a deadline, whether or not it honours one.
type caller struct {
	publisher message.Publisher
	batch     transport.BatchPublisher // nil for a publisher that takes one message a call
	timeout   time.Duration
	abandoned atomic.Int64

	concurrency, batchRows int
}

func newCaller(publisher message.Publisher, timeout time.Duration) *caller {
	if batch, ok := publisher.(transport.BatchPublisher); ok {
		return &caller{batch: batch, timeout: timeout, concurrency: 4, batchRows: 500}
	}
	return &caller{publisher: publisher, timeout: timeout, concurrency: 256, batchRows: 1}
}

// call returns one result for each message. A call that it gives up on may still deliver.
// That only repeats its records: no successor is sent until a later call has delivered them.
func (c *caller) call(ctx context.Context, topics []string, messages []*message.Message, bytes int) []error {
	if c.abandoned.Load() >= maxAbandoned {
		return slices.Repeat([]error{errClogged}, len(messages))
	}
	ctx, cancel := context.WithTimeout(ctx, c.timeout)
	defer cancel()
	var (
		done    = make(chan []error, 1)
		weight  = int64(max(bytes, callBytes))
		decided atomic.Bool // by whichever comes first: the return, or giving up on it
	)
	go func() {
		results := c.invoke(ctx, topics, messages)
		if decided.Swap(true) {
			c.abandoned.Add(-weight)
		}
		done <- results
	}()
	select {
	case results := <-done:
		return results
	case <-ctx.Done():
	}
	select {
	case results := <-done:
		return results
	case <-time.After(returnGrace):
	}
	if decided.Swap(true) {
		return <-done
	}
	c.abandoned.Add(weight)
	return slices.Repeat([]error{fmt.Errorf("the publisher did not return: %w", ctx.Err())}, len(messages))
}

func (c *caller) invoke(ctx context.Context, topics []string, messages []*message.Message) (results []error) {
	defer func() {
		if p := recover(); p != nil {
			results = slices.Repeat([]error{fmt.Errorf("the publisher panicked: %v", p)}, len(messages))
		}
	}()
	if c.batch == nil {
		msg := messages[0]
		msg.SetContext(trace.ContextWithSpan(ctx, trace.SpanFromContext(msg.Context())))
		return []error{c.publisher.Publish(topics[0], msg)}
	}
	results = c.batch.PublishBatch(ctx, topics, messages)
	if len(results) != len(messages) {
		return slices.Repeat([]error{fmt.Errorf("the publisher gave %d results for %d messages", len(results), len(messages))}, len(messages))
	}
	return results
}

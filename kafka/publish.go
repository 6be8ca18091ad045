package kafka

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
)

// Publish sends messages to topic in order and returns once all in-sync replicas
// have them, or with the first error. After a message is rejected, no later one
// with its key is sent. The first message's context bounds the call, as does
// Config.PublishTimeout.
func (b *Broker) Publish(topic string, messages ...*message.Message) error {
	ctx := context.Background()
	if len(messages) > 0 && messages[0] != nil {
		ctx = messages[0].Context()
	}
	for _, err := range b.producer.publish(ctx, slices.Repeat([]string{topic}, len(messages)), messages, true) {
		if err != nil {
			return err
		}
	}
	return nil
}

// PublishBatch sends messages[i] to topics[i] and returns one result for each:
// nil once all in-sync replicas have it. It rides out outages until ctx ends or
// Config.PublishTimeout has passed.
//
// When the broker refuses a record or its topic, that error has a method Rejected
// that returns true. The call's later records with the same topic and key are then
// not sent, and all others are. After any other error the record may or may not have been written.
func (b *Broker) PublishBatch(ctx context.Context, topics []string, messages []*message.Message) []error {
	if len(topics) != len(messages) {
		err := fmt.Errorf("kafka: PublishBatch got %d topics for %d messages", len(topics), len(messages))
		return slices.Repeat([]error{err}, len(messages))
	}
	return b.producer.publish(ctx, topics, messages, false)
}

// rejection blames a record or its topic, as opposed to an outage.
type rejection struct {
	topic string
	cause error
}

func (r rejection) Error() string {
	return fmt.Sprintf("kafka: record for topic %.255q rejected: %v", r.topic, r.cause)
}
func (r rejection) Unwrap() error { return r.cause }
func (rejection) Rejected() bool  { return true }

var errAfterRejection = errors.New("kafka: not sent, since an earlier message was rejected")

// call is one publishing call. The producer's lock guards it once it is queued.
type call struct {
	*scratch
	results []error
	pending int
	done    chan struct{}
	// halts makes a rejection stop the records after it: those above rejected.
	halts    bool
	rejected int
	// Without halts, it stops only those of its topic and key.
	topics    []string
	stopped   map[stream]int // to the lowest index that was rejected
	abandoned bool
	serial    int // also picks the one partition of the call's keyless records
}

// stream is the records that stay in order.
type stream struct{ topic, key string }

// scratch is a call's copy of its messages, reused when no request refers to it.
type scratch struct {
	encoder kafkaclient.Encoder
	items   []item
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// item is one record of a call.
type item struct {
	record   sarama.Record
	size     int
	call     *call
	index    int
	finished bool
}

// wanted reports whether the record should still be sent, and finishes it if not.
func (it *item) wanted() bool {
	if c := it.call; !it.finished && it.index > c.rejected {
		if at, stopped := c.stopped[it.stream()]; c.halts || stopped && it.index > at {
			it.finish(errAfterRejection)
		}
	}
	return !it.finished
}

func (it *item) stream() stream { return stream{it.call.topics[it.index], string(it.record.Key)} }

func (it *item) finish(err error) {
	if it.finished {
		return
	}
	c := it.call
	it.finished, c.results[it.index] = true, err
	if c.pending--; c.pending == 0 {
		close(c.done)
	}
}

func (it *item) reject(topic string, cause error) {
	c := it.call
	c.rejected = min(c.rejected, it.index)
	if at, stopped := c.stopped[it.stream()]; len(it.record.Key) > 0 && (!stopped || it.index < at) {
		if c.stopped == nil {
			c.stopped = map[stream]int{}
		}
		c.stopped[it.stream()] = it.index
	}
	it.finish(rejection{topic, cause})
}

func (p *producer) publish(ctx context.Context, topics []string, messages []*message.Message, halts bool) []error {
	if err := ctx.Err(); err != nil || len(messages) == 0 {
		return slices.Repeat([]error{named(err)}, len(messages))
	}
	c := newCall(topics, messages, halts)
	p.enqueue(c, topics)

	timeout := time.NewTimer(p.timeout)
	defer timeout.Stop()
	select {
	case <-c.done:
	case <-ctx.Done():
		p.abandon(c, ctx.Err())
	case <-timeout.C:
		p.abandon(c, fmt.Errorf("no acknowledgement within %s: %w", p.timeout, context.DeadlineExceeded))
	case <-p.ctx.Done():
		p.abandon(c, kafkaclient.ErrClosed)
	}
	if !c.abandoned && c.rejected == len(messages) && c.encoder.Cap() <= 2<<20 {
		// The producer may still be walking the batch that finished the call.
		p.mu.Lock()
		scratches.Put(c.scratch)
		p.mu.Unlock()
	}
	return c.results
}

func newCall(topics []string, messages []*message.Message, halts bool) *call {
	n := len(messages)
	c := &call{results: make([]error, n), pending: n, done: make(chan struct{}), halts: halts, rejected: n, topics: topics}
	c.scratch, _ = scratches.Get().(*scratch)
	c.encoder.Reset()
	c.items = slices.Grow(c.items[:0], n)[:n]
	for i, msg := range messages {
		it := &c.items[i]
		*it = item{call: c, index: i}
		if msg == nil {
			it.reject(topics[i], errors.New("the message is nil"))
			continue
		}
		it.record, it.size = c.encoder.Encode(msg)
		if it.size > maxRecordBytes {
			it.reject(topics[i], fmt.Errorf("it has %d bytes, more than a request can carry", it.size))
		}
	}
	return c
}

// abandon ends a call whose caller waits no longer. What is not sent yet never is.
func (p *producer) abandon(c *call, err error) {
	if cause := p.outage.Err(); cause != nil {
		err = fmt.Errorf("%w: %w", err, cause)
	}
	err = named(err)
	p.mu.Lock()
	defer p.mu.Unlock()
	c.abandoned = true
	for i := range c.items {
		c.items[i].finish(err)
	}
	for _, t := range p.topics {
		t.waiting = slices.DeleteFunc(t.waiting, finished)
		for _, l := range t.lanes {
			l.queue = slices.DeleteFunc(l.queue, finished)
		}
	}
}

func finished(it *item) bool { return it.finished }

package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

// The pools of writers. franz-go fixes a client's limits and codec when it is made.
const (
	ordinary = iota
	large
	squeezed // for a dead letter that does not fit as it is
)

// quietFailures is how many rounds in a row may fail before that counts as an outage.
const quietFailures = 5

// Producer publishes in rounds: it hands franz-go the records that cannot overtake each
// other, waits for their results, and decides from those what to send next. It is safe for
// concurrent use.
type Producer struct {
	config Config
	routes routes
	pools  [3]*writers
	outage *retry.Outage
	calls  atomic.Int32
	ctx    context.Context // the producer's lifetime
	cancel context.CancelFunc
}

// Producer returns a new Producer, which connects when it is first used.
func (c *Client) Producer() *Producer {
	codec := codecs[c.config.Compression]
	p := &Producer{
		config: c.config,
		routes: routes{client: c, known: map[string]route{}},
		outage: retry.NewOutage(c.config.Logger, "publishing to Kafka"),
		pools: [...]*writers{
			ordinary: newWriters(c, requestBytes, codec),
			large:    newWriters(c, hugeBytes, codec),
			squeezed: newWriters(c, hugeBytes, kgo.GzipCompression()),
		},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close fails the calls that still wait.
func (p *Producer) Close() {
	p.cancel()
	for _, pool := range p.pools {
		pool.close()
	}
}

// Publish is kafka.Broker's Publish.
func (p *Producer) Publish(ctx context.Context, topic string, messages []*message.Message) error {
	for _, err := range p.publish(ctx, newCall(slices.Repeat([]string{topic}, len(messages)), messages, true)) {
		if err != nil {
			return err
		}
	}
	return nil
}

// PublishBatch implements transport.BatchPublisher, for as many topics as messages.
func (p *Producer) PublishBatch(ctx context.Context, topics []string, messages []*message.Message) []error {
	return p.publish(ctx, newCall(topics, messages, false))
}

func (p *Producer) publish(parent context.Context, c *call) []error {
	ctx, cancel := context.WithTimeout(parent, p.config.PublishTimeout)
	defer cancel()
	defer context.AfterFunc(p.ctx, cancel)()
	c.serial = int(p.calls.Add(1) & (1<<30 - 1))

	var trouble error
	for failures := 0; c.prune() && ctx.Err() == nil && p.ctx.Err() == nil; {
		err := p.step(ctx, c)
		if err == nil {
			failures = 0
			continue
		}
		if !isAny(err, context.Canceled, context.DeadlineExceeded) {
			trouble = err
		}
		if failures++; failures > quietFailures {
			p.outage.Observe(ctx, err)
		}
		retry.Sleep(ctx, backoff.Delay(failures))
	}
	if len(c.pending) == 0 {
		if !c.abandoned {
			c.recycle()
		}
		return c.results
	}
	err := parent.Err()
	if p.ctx.Err() != nil {
		err = ErrClosed
	} else if err == nil {
		err = fmt.Errorf("no acknowledgement within %s: %w", p.config.PublishTimeout, context.DeadlineExceeded)
	}
	if trouble != nil {
		err = fmt.Errorf("%w: %w", err, trouble)
	}
	err = fmt.Errorf("kafka: %w", err)
	for _, it := range c.pending {
		c.finish(it, err)
	}
	return c.results
}

// step sends one round. An error is an outage, after which the caller pauses.
func (p *Producer) step(ctx context.Context, c *call) error {
	routes := p.routes.lookUp(ctx, c.topics)
	ready, trouble := c.place(routes, partitioners[p.config.Partitioner])
	if len(ready) == 0 {
		return trouble
	}
	// Only on a private writer is a refusal certain to be about the call's own records.
	pool := p.pools[ready[0].pool]
	w, err := pool.borrow(ctx, len(ready) > 1, c.limit > 0 || ready[0].pool != ordinary)
	if err != nil {
		return err
	}
	r := p.run(ctx, c, w, c.choose(ready, w), routes)
	retire, trouble := p.conclude(ctx, c, r)
	if r.waiting > 0 {
		c.abandoned = true
		c.sends = nil
		// A caller that merely lost interest is no reason to replace the shared writer.
		stuck := r.stuck.Load()
		retire = retire || w.private || stuck != nil
		if ctx.Err() != nil && stuck != nil {
			trouble = *stuck
		}
	}
	pool.giveBack(w, retire)
	return trouble
}

// conclude applies a round's results to its call, and says whether its writer is spoilt.
func (p *Producer) conclude(ctx context.Context, c *call, r *round) (retire bool, trouble error) {
	refused, written := 0, 0
	for i := range r.sends {
		s := &r.sends[i]
		switch topic := s.item.record.Topic; {
		case s.err == nil:
			c.finish(s.item, nil)
			written++
		case errors.Is(s.err, transport.ErrNoLeader): // the next step finds the partition suspended
		case blamesTopic(s.err):
			c.reject(s.item, s.err)
			p.routes.forget(topic)
		case errors.Is(s.err, kerr.InvalidTimestamp) && s.record.Timestamp.UnixMilli() >= 0:
			if p.routes.stopStamping(topic) {
				p.config.Logger.WarnContext(ctx, "Kafka refuses this host's clock; sending records without timestamps", "topic", topic, "error", s.err)
			}
		case blamesBatch(s.err) && r.writer.private && len(r.sends) == 1:
			trouble = c.blame(s.item, s.err)
		case blamesBatch(s.err):
			refused++
		case isAny(s.err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition):
			// franz-go never adopts a recreated topic. Purging it would reuse sequence numbers if it is not one.
			p.routes.forget(topic)
			retire, trouble = true, s.err
		default:
			// After some failures, such as a refused producer id, franz-go fails every later record.
			retire, trouble = retire || final(s.err), s.err
		}
	}
	switch {
	case refused > 0:
		c.limit = max(1, refused/2)
	case trouble != nil:
		r.writer.ForceMetadataRefresh()
	case c.stopped != nil:
		// A record was to blame, not the batches' size.
		c.limit = min(2*c.limit, len(c.items))
	}
	if written == len(r.sends) {
		p.outage.Observe(ctx, nil)
	}
	return retire, trouble
}

// blame rejects a record that was refused alone, unless it deserves another try.
func (c *call) blame(it *item, cause error) (trouble error) {
	tooLarge := isAny(cause, kerr.MessageTooLarge, kerr.RecordListTooLarge)
	switch {
	case errors.Is(cause, errHangsUp) && it.size <= smallRequest:
		return errors.New("the broker keeps closing the connection")
	case errors.Is(cause, kerr.UnknownServerError) && it.strikes < 2:
		it.strikes++
		return cause
	case (tooLarge || errors.Is(cause, errHangsUp)) && it.pool != squeezed && topics.IsDLQ(it.record.Topic):
		// The original may have fitted its own topic only because it was compressed.
		it.pool = squeezed
	case tooLarge:
		c.reject(it, fmt.Errorf("about %d bytes exceed the topic's max.message.bytes: %w", it.size, cause))
	default:
		c.reject(it, cause)
	}
	return nil
}

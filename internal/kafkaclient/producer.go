package kafkaclient

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// quietFailures is how many rounds in a row may fail before that counts as an outage.
const quietFailures = 5

// Producer publishes in rounds. A round hands franz-go one record of each key, or one run of
// them (runs.go), and waits for their results. So no record can overtake an earlier one of its
// key, however franz-go batches and retries them. It is safe for concurrent use.
type Producer struct {
	config Config
	routes *routes
	lanes  map[laneKind]*lane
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
		routes: newRoutes(c),
		outage: retry.NewOutage(c.config.Logger, "publishing to Kafka"),
		lanes: map[laneKind]*lane{
			shared:    newLane(c, shared, codec),
			exclusive: newLane(c, exclusive, codec),
			gzipped:   newLane(c, gzipped, kgo.GzipCompression()),
		},
	}
	p.ctx, p.cancel = context.WithCancel(context.Background())
	return p
}

// Close fails the calls that still wait.
func (p *Producer) Close() {
	p.cancel()
	for _, l := range p.lanes {
		l.close()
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
	defer c.recycle()
	if p.ctx.Err() != nil {
		return c.abandon(ErrClosed)
	}
	c.serial = int(p.calls.Add(1) & (1<<30 - 1))
	ctx, giveUp := context.WithCancelCause(parent)
	defer giveUp(nil)
	defer context.AfterFunc(p.ctx, func() { giveUp(ErrClosed) })()
	timeout := time.AfterFunc(p.config.PublishTimeout, func() {
		giveUp(fmt.Errorf("no acknowledgement within %s: %w", p.config.PublishTimeout, context.DeadlineExceeded))
	})
	defer timeout.Stop()

	var trouble error
	for failures := 0; len(c.pending) > 0 && ctx.Err() == nil; {
		before := len(c.pending)
		err := p.step(ctx, c)
		c.prune()
		if len(c.pending) < before {
			timeout.Reset(p.config.PublishTimeout)
		}
		if err == nil {
			failures = 0
			continue
		}
		// The end of the call interrupts its last round, whose error then says least.
		if trouble == nil || !isAny(err, errUnanswered, context.Canceled, context.DeadlineExceeded) {
			trouble = err
		}
		failures++
		if failures > quietFailures {
			p.outage.Observe(ctx, err)
		}
		retry.Sleep(ctx, backoff.Delay(failures))
	}
	if len(c.pending) == 0 {
		return c.results()
	}
	reason := cmp.Or(parent.Err(), context.Cause(ctx))
	if trouble != nil && !isAny(trouble, context.Canceled) {
		reason = fmt.Errorf("%w: %w", reason, trouble)
	}
	return c.abandon(reason)
}

// step sends one round. An error is an outage, after which the caller pauses.
func (p *Producer) step(ctx context.Context, c *call) error {
	routes := p.routes.lookUp(ctx, c.topics)
	items, kind, trouble := c.nextRound(func(it *item) error { return p.place(it, routes[it.record.Topic], c.serial) })
	if len(items) == 0 {
		return trouble
	}
	var followers []*item
	if kind == shared {
		followers = c.followers(items)
	}
	if len(followers) > 0 {
		kind = exclusive
	}
	w, err := p.lanes[kind].borrow(ctx, items)
	if err != nil {
		return err
	}
	r := p.send(ctx, w, append(items, w.mayFollow(followers)...))
	if kind == exclusive {
		w.noteWritten(r)
	}
	c.abandoned = c.abandoned || r.left > 0
	trouble = p.conclude(ctx, c, r)
	w.giveBack()
	return trouble
}

// place chooses a record's partition and timestamp, or says why it cannot be sent.
func (p *Producer) place(it *item, to route, serial int) error {
	r := &it.record
	switch {
	case it.flaw != nil:
		return rejection{r.Topic, it.flaw}
	case to.missing():
		return rejection{r.Topic, errNoTopic}
	case retry.IsPermanent(to.err) || blamesTopic(to.err):
		return rejection{r.Topic, to.err}
	case to.err != nil:
		return fmt.Errorf("topic %q: %w", r.Topic, to.err)
	}
	index := serial % len(to.partitions)
	if r.Key != nil {
		index = partitioners[p.config.Partitioner].Partition(r, len(to.partitions))
	}
	r.Partition = to.partitions[index].Partition
	r.Timestamp = to.timestamp(time.Now())
	var err error
	if it.to, err = to.source(transport.Partition{Topic: r.Topic, ID: r.Partition}); err == nil {
		err = to.refusal(it.to)
	}
	if err != nil {
		return inPartition(r.Topic, r.Partition, err)
	}
	return nil
}

package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// subscription is one Subscribe call.
type subscription struct {
	*Subscriber
	topic      string
	ctx        context.Context // the subscription's lifetime, and its messages' values
	out        chan *message.Message
	pipelining bool
	window     *window
	senders    sync.WaitGroup
	replaced   retry.Signal // the topic seems to have been deleted
	ended      chan struct{}
}

// Subscribe implements message.Subscriber.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := validTopic(topic); err != nil {
		return nil, fmt.Errorf("kafka: %w", err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errors.New("kafka: the subscriber is closed")
	}
	earlier := s.subscriptions[topic]
	if earlier != nil && earlier.ctx.Err() == nil {
		return nil, fmt.Errorf("kafka: this subscriber already reads topic %q: give the second reader a group of its own", topic)
	}
	ctx, cancel := context.WithCancel(ctx)
	sub := &subscription{
		Subscriber: s, topic: topic, ctx: ctx, out: make(chan *message.Message), pipelining: transport.Pipelining(ctx),
		window: s.window.open(topicRoom), replaced: retry.NewSignal(), ended: make(chan struct{}),
	}
	s.subscriptions[topic] = sub
	s.workers.Go(func() {
		defer context.AfterFunc(s.ctx, cancel)()
		if earlier != nil {
			<-earlier.ended
		}
		sub.serve()
	})
	return sub.out, nil
}

// serve keeps the topic among the member's until the subscription ends.
func (sub *subscription) serve() {
	defer close(sub.ended)
	for sub.ctx.Err() == nil {
		sub.kgo.AddConsumeTopics(sub.topic)
		select {
		case <-sub.ctx.Done():
		case <-sub.replaced:
			// franz-go never adopts a recreated topic by itself.
			sub.reportReplaced(sub.withdraw())
		}
	}
	// No partition starts once the context has ended, and the lock waits for one that is starting.
	sub.assigned()
	sub.senders.Wait()
	close(sub.out)
	sub.window.close()
	if sub.Subscriber.ctx.Err() == nil { // else Close commits for all topics at once
		sub.withdraw()
	}
	sub.mu.Lock()
	defer sub.mu.Unlock()
	if sub.subscriptions[sub.topic] == sub {
		delete(sub.subscriptions, sub.topic)
	}
}

func (sub *subscription) withdraw() []*partition {
	released := sub.release(func(p *partition) bool { return p.topic == sub.topic }, true)
	sub.kgo.PurgeTopicsFromConsuming(sub.topic)
	return released
}

// reportReplaced tells of the partitions of a deleted topic, whose commits Kafka deletes with it.
func (sub *subscription) reportReplaced(old []*partition) {
	ids, err := sub.client.TopicIDs(sub.ctx, []string{sub.topic})
	for err != nil && retry.Sleep(sub.ctx, backoff.Max) {
		ids, err = sub.client.TopicIDs(sub.ctx, []string{sub.topic})
	}
	for _, p := range old {
		if err == nil && p.topicID != "" && p.topicID != ids[sub.topic] {
			sub.report(sub.ctx, transport.Gap{
				Topic: p.topic, Partition: p.id, From: max(0, p.finished.Load().Offset), Cause: transport.Recreated,
				TopicID: p.topicID, NewTopicID: ids[sub.topic],
			})
		}
	}
	select {
	case <-sub.replaced: // about the same topic
	default:
	}
}

// report logs a gap and hands it to the reader. It returns false if ctx ended first.
func (sub *subscription) report(ctx context.Context, gap transport.Gap) bool {
	sub.logger.WarnContext(ctx, "the group's offset is no longer in the partition's log; continuing elsewhere",
		"topic", gap.Topic, "partition", gap.Partition, "cause", gap.Cause, "from", gap.From, "to", gap.To)
	for failures := 1; ; failures++ {
		err := transport.ReportGap(ctx, gap)
		sub.reporting.Observe(ctx, err)
		if err == nil {
			return true
		}
		if !retry.Sleep(ctx, retry.Server.Delay(failures)) {
			sub.reporting.Observe(context.WithoutCancel(ctx), nil) // it is the next owner's to report
			return false
		}
	}
}

package kafka

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Subscriber returns a new member of a consumer group. It joins with its first
// Subscribe call, serves all its topics under one membership, and leaves at Close.
// A topic that does not exist is waited for.
//
// Many messages are in flight at once, but the next one with the same key and
// partition comes only after an Ack; keyless ones count as one key. A Nack brings
// the message again. A message's context ends when it is acknowledged or its
// partition is revoked, which every rebalance does: what was not acknowledged by
// then is delivered again.
func (b *Broker) Subscriber(group string) (message.Subscriber, error) {
	if group == "" || len(group) > 255 {
		return nil, fmt.Errorf("kafka: the group's name has %d bytes, want 1 to 255", len(group))
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscribers == nil {
		return nil, named(kafkaclient.ErrClosed)
	}
	s := &subscriber{broker: b, subscriptions: map[string]*subscription{}, changed: make(chan struct{}, 1)}
	s.member = newMember(s, group)
	s.ctx, s.cancel = context.WithCancel(context.Background())
	b.subscribers[s] = struct{}{}
	return s, nil
}

type subscriber struct {
	broker  *Broker
	member  *member
	ctx     context.Context // the subscriber's lifetime
	cancel  context.CancelFunc
	workers sync.WaitGroup
	changed chan struct{}

	mu            sync.Mutex
	subscriptions map[string]*subscription
	started       bool
}

// subscription is one Subscribe call.
type subscription struct {
	ctx        context.Context // the subscription's lifetime
	out        chan *message.Message
	pipelining bool
	senders    sync.WaitGroup
}

// Subscribe implements message.Subscriber.
func (s *subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	if err := validTopic(topic); err != nil {
		return nil, named(err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.ctx.Err() != nil {
		return nil, errors.New("kafka: the subscriber is closed")
	}
	if earlier := s.subscriptions[topic]; earlier != nil && earlier.ctx.Err() == nil {
		return nil, fmt.Errorf("kafka: this subscriber already reads topic %q: give the second reader a group of its own", topic)
	}
	ctx, cancel := context.WithCancel(ctx)
	sub := &subscription{ctx: ctx, out: make(chan *message.Message), pipelining: transport.Pipelining(ctx)}
	s.subscriptions[topic] = sub
	signal(s.changed)
	s.workers.Go(func() {
		select {
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		cancel()
		s.end(topic, sub)
	})
	if !s.started {
		s.started = true
		s.workers.Go(func() { s.member.run(s.ctx) })
	}
	return sub.out, nil
}

func (s *subscriber) end(topic string, sub *subscription) {
	s.mu.Lock()
	if s.subscriptions[topic] == sub {
		delete(s.subscriptions, topic)
	}
	s.mu.Unlock()
	signal(s.changed)
	sub.senders.Wait()
	close(sub.out)
}

// enlist keeps sub's channel open for one more sender, unless sub has ended.
func (s *subscriber) enlist(sub *subscription) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if sub.ctx.Err() != nil {
		return false
	}
	sub.senders.Add(1)
	return true
}

func (s *subscriber) snapshot() map[string]*subscription {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.subscriptions)
}

// Health reports why the subscriber cannot take part in its group or read one of
// its topics at the moment.
func (s *subscriber) Health(context.Context) error {
	m := s.member
	return named(errors.Join(m.membership.Err(), m.reading.Err(), m.committing.Err(), m.access.Err()))
}

// Close cancels the messages in flight, commits, leaves the group and closes the
// channels. If Kafka is unreachable it gives up on the commit after a few seconds.
func (s *subscriber) Close() error {
	s.close()
	return nil
}

func (s *subscriber) close() {
	s.mu.Lock()
	s.cancel()
	s.mu.Unlock()
	s.workers.Wait()
	s.broker.mu.Lock()
	defer s.broker.mu.Unlock()
	delete(s.broker.subscribers, s)
}

// signal wakes the reader of a channel with room for one, without waiting.
func signal(c chan struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}

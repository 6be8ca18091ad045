package inbox_test

import (
	"context"
	"errors"
	"strings"
	"sync"
	"sync/atomic"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

// scoped is real Kafka with a prefix on every topic and group, so that tests can use
// the same payload types in parallel. It can also hold a topic's deliveries back.
type scoped struct {
	kafka  *kafka.Broker
	prefix string

	refuse atomic.Bool // to publish
	tries  atomic.Int64
	held   sync.Map // topic to a channel that is closed on release
}

func (s *scoped) hold(topic string) (release func()) {
	gate := make(chan struct{})
	s.held.Store(topic, gate)
	return func() { close(gate) }
}

func (s *scoped) Publish(topic string, messages ...*message.Message) error {
	if s.refuse.Load() {
		s.tries.Add(1)
		return errors.New("the test refuses to publish")
	}
	return s.kafka.Publish(s.prefix+topic, messages...)
}

func (s *scoped) Close() error { return nil }

func (s *scoped) Subscriber(group string) (message.Subscriber, error) {
	subscriber, err := s.kafka.Subscriber(s.prefix + group)
	return scopedSubscriber{subscriber, s}, err
}

type scopedSubscriber struct {
	message.Subscriber
	scope *scoped
}

func (s scopedSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	messages, err := s.Subscriber.Subscribe(ctx, s.scope.prefix+topic)
	entry, _ := s.scope.held.Load(topic)
	gate, held := entry.(chan struct{})
	if err != nil || !held {
		return messages, err
	}
	late := make(chan *message.Message)
	go func() {
		defer close(late)
		select {
		case <-gate:
		case <-ctx.Done():
		}
		for msg := range messages {
			select {
			case late <- msg:
			case <-ctx.Done():
			}
		}
	}()
	return late, nil
}

func (s *scoped) names(topics []string) []string {
	names := make([]string, len(topics))
	for i, topic := range topics {
		names[i] = s.prefix + topic
	}
	return names
}

func (s *scoped) unscope(offsets transport.Offsets, err error) (transport.Offsets, error) {
	plain := transport.Offsets{}
	for topic, partitions := range offsets {
		plain[strings.TrimPrefix(topic, s.prefix)] = partitions
	}
	return plain, err
}

func (s *scoped) EndOffsets(ctx context.Context, topics []string) (transport.Offsets, error) {
	return s.unscope(s.kafka.EndOffsets(ctx, s.names(topics)))
}

func (s *scoped) CommittedOffsets(ctx context.Context, group string, topics []string) (transport.Offsets, error) {
	return s.unscope(s.kafka.CommittedOffsets(ctx, s.prefix+group, s.names(topics)))
}

func (s *scoped) Drained(ctx context.Context, group string, ends transport.Offsets) (bool, error) {
	prefixed := transport.Offsets{}
	for topic, partitions := range ends {
		prefixed[s.prefix+topic] = partitions
	}
	return s.kafka.Drained(ctx, s.prefix+group, prefixed)
}

func (s *scoped) Topics(ctx context.Context) ([]string, error) {
	all, err := s.kafka.Topics(ctx)
	var ours []string
	for _, topic := range all {
		if name, ok := strings.CutPrefix(topic, s.prefix); ok {
			ours = append(ours, name)
		}
	}
	return ours, err
}

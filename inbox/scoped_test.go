package inbox_test

import (
	"context"
	"errors"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

var _ transport.History = (*scoped)(nil)

// scoped is real Kafka with a prefix on every topic and group, so that tests can use
// the same payload types in parallel. It can also hold a topic's deliveries back.
type scoped struct {
	kafka  *kafka.Broker
	prefix string

	refuse atomic.Bool // to publish
	tries  atomic.Int64
	held   sync.Map // the topics that are left out of each fetch
}

func (s *scoped) hold(topic string) (release func()) {
	s.held.Store(topic, true)
	return func() { s.held.Delete(topic) }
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
	batches, _ := subscriber.(transport.BatchSubscriber)
	return scopedSubscriber{subscriber, batches, s}, err
}

type scopedSubscriber struct {
	message.Subscriber
	batches transport.BatchSubscriber
	scope   *scoped
}

func (s scopedSubscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	return s.Subscriber.Subscribe(ctx, s.scope.prefix+topic)
}

func (s scopedSubscriber) Follow(topic string, resume transport.ResumeFunc) error {
	return s.batches.Follow(s.scope.prefix+topic, func(ctx context.Context, a transport.Assignment) (transport.Start, error) {
		a.Topic = topic
		return resume(ctx, a)
	})
}

func (s scopedSubscriber) Fetch(ctx context.Context, topics []string, limit int) ([]transport.Batch, error) {
	open := slices.DeleteFunc(slices.Clone(topics), func(topic string) bool {
		_, held := s.scope.held.Load(topic)
		return held
	})
	batches, err := s.batches.Fetch(ctx, s.scope.names(open), limit)
	for i := range batches {
		b := &batches[i]
		b.Topic = strings.TrimPrefix(b.Topic, s.scope.prefix)
		for j := range b.Records {
			b.Records[j].Topic = b.Topic
		}
		if b.Gap != nil {
			b.Gap.Topic = b.Topic
		}
	}
	return batches, err
}

func (s scopedSubscriber) Ack(batch transport.Batch) {
	batch.Topic = s.scope.prefix + batch.Topic
	s.batches.Ack(batch)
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

func (s *scoped) scope(offsets transport.Offsets) transport.Offsets {
	prefixed := transport.Offsets{}
	for topic, partitions := range offsets {
		prefixed[s.prefix+topic] = partitions
	}
	return prefixed
}

func (s *scoped) Drained(ctx context.Context, group string, ends transport.Offsets) (bool, error) {
	return s.kafka.Drained(ctx, s.prefix+group, s.scope(ends))
}

func (s *scoped) log() transport.History {
	log, _ := transport.LogOf(s.kafka).(transport.History)
	return log
}

func (s *scoped) FirstOffsets(ctx context.Context, topics []string) (transport.Offsets, error) {
	return s.unscope(s.log().FirstOffsets(ctx, s.names(topics)))
}

func (s *scoped) OffsetsAt(ctx context.Context, topics []string, t time.Time) (transport.Offsets, error) {
	return s.unscope(s.log().OffsetsAt(ctx, s.names(topics), t))
}

func (s *scoped) Scan(ctx context.Context, topic string, from, to map[int32]int64, each func(*message.Message) error) error {
	return s.log().Scan(ctx, s.prefix+topic, from, to, each)
}

func (s *scoped) Partitions(ctx context.Context, group string, topics []string) ([]transport.PartitionState, error) {
	states, err := s.log().Partitions(ctx, s.prefix+group, s.names(topics))
	for i := range states {
		states[i].Topic = strings.TrimPrefix(states[i].Topic, s.prefix)
	}
	return states, err
}

func (s *scoped) EpochEnd(ctx context.Context, p transport.Partition, epoch int32) (int64, error) {
	p.Topic = s.prefix + p.Topic
	return s.log().EpochEnd(ctx, p, epoch)
}

func (s *scoped) Unread(ctx context.Context, positions, ends transport.Offsets) (bool, error) {
	return s.log().Unread(ctx, s.scope(positions), s.scope(ends))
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

// Package kafka connects services to Apache Kafka, behind Watermill's Publisher
// and Subscriber interfaces and in watermill-kafka's record format.
//
// A service calls [Connect] once, creates its topics with [Broker.EnsureTopics],
// and hands the [Broker] to its outbox's relay and to its consumer.
//
// Publishing waits for all in-sync replicas, keeps each key's records in order, and puts
// a key in the partition that Kafka's Java client would choose. Calls made at the same
// time share requests, and a record that the broker refuses fails alone.
//
// A subscriber is one member of a consumer group, however many topics it reads.
// It starts at the oldest offset, reads only committed records, keeps many in
// flight but each key's in order, and commits an offset only when everything
// before it is acknowledged. Neither side ever creates a topic.
package kafka

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

// Broker is a connection to a Kafka cluster: a message.Publisher, and the source
// of subscribers. It is safe for concurrent use.
type Broker struct {
	logHolder
	logger   *slog.Logger
	client   *kafkaclient.Client
	producer *kafkaclient.Producer

	closing     sync.Once
	mu          sync.Mutex
	subscribers map[*kafkaclient.Subscriber]struct{} // nil once closed
}

// logHolder lets eventkit's own tools read records through a Broker.
type logHolder = transport.LogHolder

var (
	_ message.Publisher        = (*Broker)(nil)
	_ transport.BatchPublisher = (*Broker)(nil)
	_ transport.Progress       = (*Broker)(nil)
	_ transport.TopicLister    = (*Broker)(nil)
)

// Connect checks config and returns once a broker has answered, or fails if none
// does. Later outages are ridden out. ctx bounds only this call.
func Connect(ctx context.Context, config Config) (*Broker, error) {
	client, err := kafkaclient.Connect(ctx, config.client())
	if err != nil {
		return nil, named(err)
	}
	return newBroker(client, config), nil
}

// New is Connect without the wait: it checks config, and connects when it is first used.
// So a service can start while Kafka is down.
func New(config Config) (*Broker, error) {
	client, err := kafkaclient.New(config.client())
	if err != nil {
		return nil, named(err)
	}
	return newBroker(client, config), nil
}

func newBroker(client *kafkaclient.Client, config Config) *Broker {
	return &Broker{
		logHolder: transport.Hold(client), logger: cmp.Or(config.Logger, slog.Default()),
		client: client, producer: client.Producer(), subscribers: map[*kafkaclient.Subscriber]struct{}{},
	}
}

// Ping returns nil if a broker answers, and otherwise says what to check.
func (b *Broker) Ping(ctx context.Context) error { return named(b.client.Ping(ctx)) }

// Subscriber returns a new member of a consumer group. It joins with its first
// Subscribe call, serves all its topics under one membership, and leaves at Close.
// A topic that does not exist is waited for.
//
// Many messages are in flight at once, but the next one with the same key and
// partition comes only after an Ack; keyless ones count as one key. A Nack brings
// the message again. A message's context ends when it is acknowledged or its
// partition is revoked: what was not acknowledged by then is delivered again.
// A rebalance revokes only the partitions that move, if all members can do that.
func (b *Broker) Subscriber(group string) (message.Subscriber, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.subscribers == nil {
		return nil, named(kafkaclient.ErrClosed)
	}
	s, err := b.client.Subscriber(group, b.forget)
	if err != nil {
		return nil, named(err)
	}
	b.subscribers[s] = struct{}{}
	return s, nil
}

func (b *Broker) forget(s *kafkaclient.Subscriber) {
	b.mu.Lock()
	defer b.mu.Unlock()
	delete(b.subscribers, s)
}

// Close closes the Broker's subscribers, which commit and leave their groups,
// fails the publishing calls that still wait, and closes the connections. It may
// be called again.
func (b *Broker) Close() error {
	b.closing.Do(func() {
		b.mu.Lock()
		subscribers := slices.Collect(maps.Keys(b.subscribers))
		b.subscribers = nil
		b.mu.Unlock()
		var closed sync.WaitGroup
		for _, s := range subscribers {
			closed.Go(func() { _ = s.Close() })
		}
		closed.Wait()
		b.producer.Close()
		b.client.Close()
	})
	return nil
}

// EnsureTopics creates those of the topics that are missing, each with its
// dead-letter topic, and returns once all can be used. Replicas may call it at
// the same time. It changes no topic that exists, but logs how one differs. If the
// cluster refuses a setting, the topic is made with what it allows, and that is logged too.
func (b *Broker) EnsureTopics(ctx context.Context, wanted ...topics.Topic) error {
	remaining, err := b.client.Ensure(ctx, wanted)
	if err == nil && len(remaining) > 0 {
		b.logger.WarnContext(ctx, `topics differ from their definitions: see "eventctl topics plan"`,
			"differences", len(remaining), "first", remaining[0].String())
	}
	return named(err)
}

// Topics returns the sorted names of the topics that the login may see, except
// Kafka's own. A consumer needs it to subscribe to a pattern.
func (b *Broker) Topics(ctx context.Context) ([]string, error) {
	names, err := b.client.Topics(ctx)
	return names, named(err)
}

// EndOffsets returns, by topic and partition, the offset after the last record.
// Topics that do not exist are left out.
func (b *Broker) EndOffsets(ctx context.Context, topics []string) (map[string]map[int32]int64, error) {
	offsets, err := b.client.EndOffsets(ctx, topics)
	return offsets, named(err)
}

// CommittedOffsets returns, by topic and partition, the offset at which group
// resumes. Partitions with no commit are left out.
func (b *Broker) CommittedOffsets(ctx context.Context, group string, topics []string) (map[string]map[int32]int64, error) {
	offsets, err := b.client.CommittedOffsets(ctx, group, append([]string{}, topics...))
	return offsets, named(err)
}

// Drained reports whether group has finished every record below ends, a result
// of EndOffsets. Transaction markers, aborted records, and records that retention
// or compaction removed do not count; those of an open transaction do.
func (b *Broker) Drained(ctx context.Context, group string, ends map[string]map[int32]int64) (bool, error) {
	drained, err := b.client.Drained(ctx, group, ends)
	return drained, named(err)
}

func named(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("kafka: %w", err)
}

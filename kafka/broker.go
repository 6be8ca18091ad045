// Package kafka connects services to Apache Kafka, behind Watermill's Publisher
// and Subscriber interfaces and in watermill-kafka's record format.
//
// A service calls [Connect] once, creates its topics with [Broker.EnsureTopics],
// and hands the [Broker] to its outbox's relay and to its consumer.
//
// Publishing waits for all in-sync replicas, is idempotent, and puts a key in the
// partition that Kafka's Java client would choose. Calls made at the same time
// share requests, and a record that the broker refuses fails alone.
//
// A subscriber is one member of a consumer group, however many topics it reads.
// It starts at the oldest offset, reads only committed records, keeps many in
// flight but each key's in order, and commits an offset only when everything
// before it is acknowledged. Neither side ever creates a topic.
package kafka

import (
	"context"
	"fmt"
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
	config   Config
	client   *kafkaclient.Client
	producer *producer

	closing     sync.Once
	mu          sync.Mutex
	subscribers map[*subscriber]struct{} // nil once closed
}

var (
	_ message.Publisher        = (*Broker)(nil)
	_ transport.BatchPublisher = (*Broker)(nil)
	_ transport.Progress       = (*Broker)(nil)
)

// Connect checks config and returns once a broker has answered, or fails if none
// does. Later outages are ridden out. ctx bounds only this call.
func Connect(ctx context.Context, config Config) (*Broker, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, named(err)
	}
	client, err := kafkaclient.Connect(ctx, kafkaclient.Config{
		Brokers: config.Brokers, ClientID: config.ClientID, TLS: config.TLS, ReplicationFactor: config.ReplicationFactor,
		SASL: kafkaclient.SASL{Mechanism: string(config.SASL.Mechanism), Username: config.SASL.Username, Password: config.SASL.Password},
	})
	if err != nil {
		return nil, named(err)
	}
	producer := newProducer(context.WithoutCancel(ctx), client, config)
	return &Broker{config: config, client: client, producer: producer, subscribers: map[*subscriber]struct{}{}}, nil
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
			closed.Go(s.close)
		}
		closed.Wait()
		b.producer.close()
		b.client.Close()
	})
	return nil
}

// EnsureTopics creates those of the topics that are missing, each with its
// dead-letter topic, and returns once all can be used. Replicas may call it at
// the same time. It changes no topic that exists, but logs how one differs.
func (b *Broker) EnsureTopics(ctx context.Context, wanted ...topics.Topic) error {
	remaining, err := b.client.Ensure(ctx, wanted)
	if err == nil && len(remaining) > 0 {
		b.config.Logger.WarnContext(ctx, `topics differ from their definitions: see "eventctl topics plan"`,
			"differences", len(remaining), "first", remaining[0].String())
	}
	return named(err)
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

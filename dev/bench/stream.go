package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// firstPosition is as long as a real one, which counts microseconds.
const firstPosition = 1_790_000_000_000_000

// offsets maps a topic's partitions to a position in each.
type offsets map[int32]int64

func (o offsets) sum() (total int) {
	for _, offset := range o {
		total += int(offset)
	}
	return total
}

func (l *lab) ends(ctx context.Context, topic string) (offsets, error) {
	ends, err := l.cluster.EndOffsets(ctx, []string{topic})
	return ends[topic], err
}

// createTopic makes a topic whose records the broker stamps as it appends them.
func (l *lab) createTopic(ctx context.Context, name string, partitions int) error {
	err := l.topics.CreateTopic(name, &sarama.TopicDetail{
		NumPartitions: int32(partitions), ReplicationFactor: 1, //nolint:gosec // 1 or 6
		ConfigEntries: map[string]*string{"message.timestamp.type": new("LogAppendTime")},
	}, false)
	if err != nil {
		return fmt.Errorf("creating topic %s: %w", name, err)
	}
	return await(ctx, 20*time.Millisecond, func() (bool, error) {
		ends, err := l.ends(ctx, name)
		return len(ends) == partitions, err
	})
}

// stream is a workload's events in Kafka, with the headers that a relay gives them.
type stream struct {
	workload
	topic     string
	published int
	latest    [][]order.Entry // for each aggregate, its latest event of each type
	lastID    string
}

func streamOn(topic string, w workload) *stream {
	return &stream{workload: w, topic: topic, latest: make([][]order.Entry, w.Aggregates)}
}

// stream returns the workload's topics, which it fills on first use. Every run reads
// them with a new group.
func (l *lab) stream(ctx context.Context, w workload) (*stream, error) {
	if s, ok := l.streams[w]; ok {
		return s, nil
	}
	s, err := l.newStream(ctx, w)
	if err == nil {
		l.streams[w] = s
	}
	return s, err
}

func (l *lab) newStream(ctx context.Context, w workload) (*stream, error) {
	progress("publishing %d events", w.Events)
	topic, err := l.createTopics(ctx, w.Types, w.Partitions)
	if err != nil {
		return nil, err
	}
	s := streamOn(topic, w)
	return s, l.publish(ctx, s, w.Events)
}

// createTopics makes a topic for each of so many types, and returns the name of the first.
func (l *lab) createTopics(ctx context.Context, types, partitions int) (string, error) {
	topic := l.unique()
	for kind := range types {
		if err := l.createTopic(ctx, topicOf(topic, kind), partitions); err != nil {
			return "", err
		}
	}
	return topic, nil
}

// publish appends more events to the stream. It makes one batch while the last is on its way.
func (l *lab) publish(ctx context.Context, s *stream, more int) error {
	var sending errgroup.Group
	sending.SetLimit(1)
	for end := s.published + more; s.published < end; {
		count := min(end-s.published, 1000)
		topics, messages := make([]string, count), make([]*message.Message, count)
		for i := range count {
			var err error
			if topics[i], messages[i], err = s.next(ctx); err != nil {
				return errors.Join(err, sending.Wait())
			}
		}
		sending.Go(func() error { return cmp.Or(l.broker.PublishBatch(ctx, topics, messages)...) })
	}
	return sending.Wait()
}

func (s *stream) next(ctx context.Context) (topic string, _ *message.Message, _ error) {
	n := s.published
	r, err := s.record(ctx, n)
	if err != nil {
		return "", nil, err
	}
	s.published++
	kind, latest := s.kind(n), &s.latest[n%s.Aggregates]
	r.Headers[envelope.HeaderPublishedAt] = time.Now().UTC().Format(time.RFC3339Nano)
	r.Headers[envelope.HeaderPosition] = order.Position{Outbox: "0123456789abcdef", Row: firstPosition + int64(n)}.String()
	if len(*latest) > 0 {
		r.Headers[envelope.HeaderAfter] = order.FormatAfter(*latest)
	}
	self := order.Entry{Type: eventTypes[kind], ID: r.Headers[envelope.HeaderEventID], Topic: topicOf(s.topic, kind)}
	*latest = append(slices.DeleteFunc(*latest, func(e order.Entry) bool { return e.Type == self.Type }), self)
	s.lastID = self.ID
	return self.Topic, transport.Message(r), nil
}

// awaitMember waits until a consumer has joined its group.
func (l *lab) awaitMember(ctx context.Context, group string) error {
	return await(ctx, 20*time.Millisecond, func() (bool, error) {
		groups, err := l.topics.DescribeConsumerGroups([]string{group})
		return err == nil && groups[0].State == "Stable", err
	})
}

// warmBroker has the JVM compile its paths for large requests, small ones and reads, so
// that whoever runs first does not pay for that.
func (l *lab) warmBroker(ctx context.Context) error {
	progress("warming the broker up")
	s := streamOn(l.relayTopic, workload{Aggregates: aggregates})
	if err := l.publish(ctx, s, l.size(50_000)); err != nil {
		return err
	}
	for range l.size(12_000) {
		if err := l.publish(ctx, s, 1); err != nil {
			return err
		}
	}
	return l.cluster.Scan(ctx, s.topic, nil, nil, func(*message.Message) error { return nil })
}

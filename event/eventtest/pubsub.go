package eventtest

import (
	"bytes"
	"context"
	"errors"
	"maps"
	"slices"
	"strconv"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const nackPause = 5 * time.Millisecond

type subscription struct{ group, topic string }

// cursor is a group's place in a topic.
type cursor struct {
	committed int64
	// turn is held by the member that has the partition.
	turn chan struct{}
}

// Publish appends messages to a topic.
func (b *Broker) Publish(topic string, messages ...*message.Message) error {
	b.mu.Lock()
	defer b.mu.Unlock()
	for _, msg := range messages {
		// A copy has no context, from which Record would take the coordinates of another broker.
		r := transport.Record(topic, msg.Copy())
		if _, keyed := msg.Metadata[transport.KeyMetadata]; !keyed {
			r.Key = []byte(r.Headers[envelope.HeaderAggregateID])
		}
		r.Partition, r.Offset, r.Time, r.Value = 0, int64(len(b.log[topic])), time.Now(), bytes.Clone(r.Value)
		b.log[topic] = append(b.log[topic], r)
		b.published++
	}
	close(b.changed)
	b.changed = make(chan struct{})
	return nil
}

// Close does nothing: a Broker lasts as long as its test.
func (b *Broker) Close() error { return nil }

// Subscriber returns a new member of a group, which starts at the oldest record. It
// gets a topic's records one at a time, while no other member has that topic.
func (b *Broker) Subscriber(group string) (message.Subscriber, error) {
	m := &member{broker: b, group: group}
	m.open, m.close = context.WithCancel(context.Background())
	return m, nil
}

// Topics lists the topics that have records, for handlers that take a pattern.
func (b *Broker) Topics(context.Context) ([]string, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return slices.Sorted(maps.Keys(b.log)), nil
}

// EndOffsets implements inbox.Progress.
func (b *Broker) EndOffsets(_ context.Context, topics []string) (map[string]map[int32]int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	ends := transport.Offsets{}
	for _, topic := range topics {
		ends[topic] = map[int32]int64{0: int64(len(b.log[topic]))}
	}
	return ends, nil
}

// CommittedOffsets implements inbox.Progress.
func (b *Broker) CommittedOffsets(_ context.Context, group string, topics []string) (map[string]map[int32]int64, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	commits := transport.Offsets{}
	for _, topic := range topics {
		if committed := b.cursor(group, topic).committed; committed > 0 {
			commits[topic] = map[int32]int64{0: committed}
		}
	}
	return commits, nil
}

// Drained implements inbox.Progress.
func (b *Broker) Drained(_ context.Context, group string, ends map[string]map[int32]int64) (bool, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for topic, partitions := range ends {
		if b.cursor(group, topic).committed < partitions[0] {
			return false, nil
		}
	}
	return true, nil
}

// cursor needs mu to be held.
func (b *Broker) cursor(group, topic string) *cursor {
	key := subscription{group, topic}
	if b.cursors[key] == nil {
		b.cursors[key] = &cursor{turn: make(chan struct{}, 1)}
	}
	return b.cursors[key]
}

// member is one Subscriber.
type member struct {
	broker *Broker
	group  string
	open   context.Context
	close  context.CancelFunc

	mu    sync.Mutex // keeps Subscribe from adding a feed while Close waits
	feeds sync.WaitGroup
}

func (m *member) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.open.Err() != nil {
		return nil, errors.New("eventtest: the subscriber is closed")
	}
	out := make(chan *message.Message)
	m.feeds.Go(func() {
		defer close(out)
		ctx, cancel := context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(m.open, cancel)()
		m.broker.feed(ctx, m.group, topic, out)
	})
	return out, nil
}

func (m *member) Close() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.close()
	m.feeds.Wait()
	return nil
}

// feed delivers a topic to one member until ctx ends.
func (b *Broker) feed(ctx context.Context, group, topic string, out chan<- *message.Message) {
	b.mu.Lock()
	c := b.cursor(group, topic)
	b.mu.Unlock()
	select {
	case c.turn <- struct{}{}:
		defer func() { <-c.turn }()
	case <-ctx.Done():
		return
	}
	for ctx.Err() == nil {
		b.mu.Lock()
		unread, changed := b.log[topic][c.committed:], b.changed
		b.mu.Unlock()
		switch {
		case len(unread) == 0:
			select {
			case <-changed:
			case <-ctx.Done():
			}
		case offer(ctx, unread[0], out):
			b.mu.Lock()
			c.committed++
			b.mu.Unlock()
		default:
			retry.Sleep(ctx, nackPause)
		}
	}
}

// offer delivers a record once, and reports whether it was acknowledged.
func offer(ctx context.Context, r envelope.Record, out chan<- *message.Message) bool {
	r.Value = bytes.Clone(r.Value)
	msg := transport.Message(r)
	msg.Metadata[transport.KeyMetadata] = string(r.Key)
	msg.Metadata[transport.PartitionMetadata] = "0"
	msg.Metadata[transport.OffsetMetadata] = strconv.FormatInt(r.Offset, 10)
	msg.Metadata[transport.TimestampMetadata] = strconv.FormatInt(r.Time.UnixMilli(), 10)
	msg.SetContext(ctx)
	select {
	case out <- msg:
	case <-ctx.Done():
		return false
	}
	select {
	case <-msg.Acked():
		return true
	case <-msg.Nacked():
	case <-ctx.Done():
	}
	return false
}

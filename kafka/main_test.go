package kafka_test

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.uber.org/goleak"

	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

func TestMain(m *testing.M) {
	// The stock clients that some tests run start go-metrics' permanent goroutine.
	testenv.Main(m, goleak.IgnoreAnyFunction("github.com/rcrowley/go-metrics.(*meterArbiter).tick"))
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// connect returns a Broker that is closed at cleanup, by default on the shared cluster.
func connect(t testing.TB, config kafka.Config) *kafka.Broker {
	t.Helper()
	if config.Brokers == nil {
		config.Brokers = testenv.Kafka(t)
	}
	if config.Logger == nil {
		config.Logger = testenv.Logger(t)
	}
	if config.PublishTimeout == 0 {
		config.PublishTimeout = testenv.Patience
	}
	if config.RequestTimeout == 0 {
		config.RequestTimeout = testenv.Patience
	}
	broker, err := kafka.Connect(t.Context(), config)
	check(t, err)
	t.Cleanup(func() { check(t, broker.Close()) })
	return broker
}

// private starts Apache Kafka for one test.
func private(t testing.TB, config launch.KafkaConfig) *launch.Kafka {
	t.Helper()
	config.HeapMB = 384
	server, err := launch.StartKafka(t.Context(), config)
	testenv.Check(t, err)
	t.Cleanup(server.Close)
	return server
}

func newTopic(t testing.TB, broker *kafka.Broker, partitions int) string {
	t.Helper()
	name := testenv.Name(t, "topic")
	check(t, broker.EnsureTopics(t.Context(), topics.Topic{Name: name, Partitions: partitions}))
	return name
}

// keyed returns a message whose UUID and payload are id.
func keyed(key, id string) *message.Message {
	msg := message.NewMessage(id, []byte(id))
	msg.Metadata.Set(kafka.KeyMetadata, key)
	return msg
}

// numbered returns messages with the ids from to to-1, spread over keys.
func numbered(from, to, keys int) []*message.Message {
	var messages []*message.Message
	for i := from; i < to; i++ {
		messages = append(messages, keyed(fmt.Sprint("key-", i%keys), strconv.Itoa(i)))
	}
	return messages
}

func join(t testing.TB, broker *kafka.Broker, group string) message.Subscriber {
	t.Helper()
	subscriber, err := broker.Subscriber(group)
	check(t, err)
	return subscriber
}

func subscribe(ctx context.Context, t testing.TB, subscriber message.Subscriber, topic string) <-chan *message.Message {
	t.Helper()
	messages, err := subscriber.Subscribe(ctx, topic)
	check(t, err)
	return messages
}

// read subscribes to topic in a new group.
func read(t testing.TB, broker *kafka.Broker, topic string) <-chan *message.Message {
	t.Helper()
	return subscribe(t.Context(), t, join(t, broker, testenv.Name(t, "group")), topic)
}

func next[T any](t testing.TB, c <-chan T) T {
	t.Helper()
	select {
	case value := <-c:
		return value
	case <-time.After(testenv.Patience):
		t.Fatal("nothing came")
		panic("unreachable")
	}
}

// expect takes the next message, unacknowledged, which must have this id.
func expect(t testing.TB, messages <-chan *message.Message, id string) *message.Message {
	t.Helper()
	msg := next(t, messages)
	if msg == nil || msg.UUID != id {
		t.Fatalf("got message %+v, want id %s", msg, id)
	}
	return msg
}

// take acknowledges and returns the next n messages.
func take(t testing.TB, messages <-chan *message.Message, n int) message.Messages {
	t.Helper()
	taken := make(message.Messages, n)
	for i := range taken {
		taken[i] = next(t, messages)
		taken[i].Ack()
	}
	return taken
}

func committed(t testing.TB, broker *kafka.Broker, group, topic string) map[int32]int64 {
	t.Helper()
	offsets, err := broker.CommittedOffsets(t.Context(), group, []string{topic})
	check(t, err)
	return offsets[topic]
}

func awaitCommit(t testing.TB, broker *kafka.Broker, group, topic string, offset int64) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint("a commit at ", offset), func() bool { return committed(t, broker, group, topic)[0] == offset })
}

// stored counts the records of topic.
func stored(t testing.TB, broker *kafka.Broker, topic string) (records int64) {
	t.Helper()
	ends, err := broker.EndOffsets(t.Context(), []string{topic})
	check(t, err)
	for _, end := range ends[topic] {
		records += end
	}
	return records
}

// inOrder checks that each key's numbered messages come in rising order.
func inOrder(t testing.TB, messages message.Messages) {
	t.Helper()
	last := map[string]int{}
	for _, msg := range messages {
		key := msg.Metadata.Get(kafka.KeyMetadata)
		n, err := strconv.Atoi(msg.UUID)
		check(t, err)
		if previous, ok := last[key]; ok && n <= previous {
			t.Fatalf("key %s: %d came after %d", key, n, previous)
		}
		last[key] = n
	}
}

// inbox acknowledges and collects what its channels deliver.
type inbox struct {
	mu   sync.Mutex
	seen map[string]int
}

func collect(channels ...<-chan *message.Message) *inbox {
	in := &inbox{seen: map[string]int{}}
	for _, messages := range channels {
		go func() {
			for msg := range messages {
				in.mu.Lock()
				in.seen[msg.UUID]++
				in.mu.Unlock()
				msg.Ack()
			}
		}()
	}
	return in
}

func (in *inbox) count() int {
	in.mu.Lock()
	defer in.mu.Unlock()
	return len(in.seen)
}

func (in *inbox) has(id string) bool {
	in.mu.Lock()
	defer in.mu.Unlock()
	return in.seen[id] > 0
}

func (in *inbox) await(t testing.TB, n int) {
	t.Helper()
	testenv.Eventually(t, fmt.Sprint(n, " messages"), func() bool { return in.count() >= n })
}

// journal keeps the lines that a logger writes at level info and above.
type journal struct {
	mu   sync.Mutex
	text strings.Builder
}

func (j *journal) Write(line []byte) (int, error) {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.Write(line)
}

func (j *journal) String() string {
	j.mu.Lock()
	defer j.mu.Unlock()
	return j.text.String()
}

func (j *journal) logger() *slog.Logger { return slog.New(slog.NewTextHandler(j, nil)) }

func health(ctx context.Context, subscriber message.Subscriber) error {
	reporter, ok := subscriber.(interface{ Health(context.Context) error })
	if !ok {
		return errors.New("the subscriber has no Health method")
	}
	return reporter.Health(ctx)
}

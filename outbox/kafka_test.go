package outbox_test

import (
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

// ownTopics moves the pending rows to topics that no other test uses.
func (f *fixture) ownTopics() (prefix string) {
	prefix = testenv.Name(f.t, "outbox") + "."
	f.exec("UPDATE outbox SET topic = $1 || topic", prefix)
	return prefix
}

// consume reads n records with watermill-kafka's own subscriber.
func consume(t *testing.T, brokers []string, topic string, n int) []sent {
	t.Helper()
	config := stock.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	subscriber, err := stock.NewSubscriber(stock.SubscriberConfig{
		Brokers: brokers, Unmarshaler: stock.DefaultMarshaler{}, OverwriteSaramaConfig: config, ConsumerGroup: testenv.Name(t, "stock"),
	}, nil)
	check(t, err)
	defer func() { check(t, subscriber.Close()) }()
	messages, err := subscriber.Subscribe(t.Context(), topic)
	check(t, err)
	var log []sent
	for seen, deadline := map[string]bool{}, time.After(testenv.Patience); len(seen) < n; {
		select {
		case msg := <-messages:
			s := sentOf(topic, msg)
			if key, _ := stock.MessageKeyFromCtx(msg.Context()); string(key) != s.Order {
				t.Errorf("the key is %q, want %q", key, s.Order)
			}
			log, seen[s.id] = append(log, s), true
			msg.Ack()
		case <-deadline:
			t.Fatalf("got %d of %d records", len(seen), n)
		}
	}
	return log
}

func TestOnKafkaRejectedRecordsHoldBackOnlyTheirAggregates(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"our publisher", "the stock publisher"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			brokers := testenv.RealKafka(t)
			ours, err := kafka.Connect(t.Context(), kafka.Config{Brokers: brokers, Logger: testenv.Logger(t)})
			check(t, err)
			t.Cleanup(func() { check(t, ours.Close()) })
			var publisher message.Publisher = ours
			if name == "the stock publisher" {
				config := stock.DefaultSaramaSyncPublisherConfig()
				config.Producer.RequiredAcks, config.Metadata.AllowAutoTopicCreation = sarama.WaitForAll, false
				config.Producer.Retry.Max, config.Metadata.Retry.Max = 1, 0
				publisher, err = stock.NewPublisher(stock.PublisherConfig{
					Brokers: brokers, OverwriteSaramaConfig: config, Marshaler: stock.NewWithPartitioningMarshaler(outbox.PartitionKey),
				}, nil)
				check(t, err)
				t.Cleanup(func() { check(t, publisher.Close()) })
			}

			f := setup(t, func(c *outbox.Config) { c.MaxEventBytes = 4 << 20 })
			huge := event.New(placed{Order: "huge", Note: strings.Repeat("x", 2<<20)})
			f.add(huge, place("huge", 0), pay("unpaid", 0), place("unpaid", 0))
			f.add(series("a", 20, 10)...)
			prefix := f.ownTopics()
			check(t, ours.EnsureTopics(t.Context(), topics.Topic{Name: prefix + "order.placed", Partitions: 3}))
			relay(t, f.Outbox, publisher)
			f.awaitDepth(4)
			var failed []outboxdb.Row
			testenv.Eventually(t, "two failed rows", func() bool {
				failed, err = f.ops.List(t.Context(), outboxdb.Filter{Failed: true})
				check(t, err)
				return len(failed) == 2 && (name == "the stock publisher" || isRejected(failed[0]) && isRejected(failed[1]))
			})
			if failed[0].EventID != huge.ID || failed[1].Topic != prefix+"payments" || failed[0].Error == "" {
				t.Fatalf("got %+v", failed)
			}

			check(t, ours.EnsureTopics(t.Context(), topics.Topic{Name: prefix + "payments", Partitions: 1}))
			f.awaitDepth(2)
			_, err = f.ops.Discard(t.Context(), []int64{failed[0].ID}, "ann", "too large")
			check(t, err)
			f.awaitDepth(0)
			log := consume(t, brokers, prefix+"order.placed", 202)
			wantInOrder(t, log, 202)
			for header := range log[0].headers {
				if strings.HasPrefix(header, "_") {
					t.Errorf("header %q leaked", header)
				}
			}
		})
	}
}

// cutOff has events pending on a topic of their own, and a client of real Kafka whose way there is closed.
func cutOff(t *testing.T, events ...event.Any) (f *fixture, topic string, way *faultproxy.Proxy, cut, reaching *kafka.Broker) {
	t.Helper()
	brokers := testenv.RealKafka(t)
	f = setup(t, func(c *outbox.Config) { c.PublishTimeout = 3 * time.Second })
	f.add(events...)
	topic = f.ownTopics() + "order.placed"
	way = faultproxy.New(t, brokers[0])
	way.Refuse()
	client := func(address string) *kafka.Broker {
		broker, err := kafka.New(kafka.Config{Brokers: []string{address}, Logger: testenv.Logger(t)})
		check(t, err)
		t.Cleanup(func() { check(t, broker.Close()) })
		return broker
	}
	cut, reaching = client(way.Addr()), client(brokers[0])
	check(t, reaching.EnsureTopics(t.Context(), topics.Topic{Name: topic, Partitions: 1}))
	return f, topic, way, cut, reaching
}

func TestOnKafkaAStandbyTakesOverFromARelayThatIsCutOff(t *testing.T) {
	t.Parallel()
	f, topic, _, cut, reaching := cutOff(t, series("a", 5, 4)...)
	f.activeAndStandby(cut, reaching)
	wantInOrder(t, consume(t, testenv.Kafka(t), topic, 20), 20)
}

func TestOnKafkaARowThatIsDiscardedInAnOutageDoesNotArriveAfterIt(t *testing.T) {
	t.Parallel()
	discarded, kept := place("a", 0), place("a", 1)
	f, topic, way, cut, _ := cutOff(t, discarded, kept)
	relay(t, f.Outbox, cut)
	f.awaitUnhealthy("publishing from the outbox")
	f.discard(discarded.ID)
	way.Restore()
	if first := consume(t, testenv.Kafka(t), topic, 1)[0]; first.id != kept.ID {
		t.Errorf("the topic begins with %+v, want %s", first, kept.ID)
	}
}

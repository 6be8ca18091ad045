package adoption

import (
	"context"
	"fmt"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/eventtest"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// A Spec is constant for its type, so each test on Kafka has a type, and with it a topic, of its own.
var run = envelope.NewID()

type noted[Test any] struct {
	Name string `json:"name"`
}

func (noted[Test]) Spec() event.Spec {
	topic := fmt.Sprintf("%T-%s", *new(Test), run)
	return event.Spec{Type: "noted", Topic: topic, Publisher: "notes"}
}
func (n noted[Test]) AggregateID() string { return n.Name[:1] }

type (
	inMemory struct{}
	note     = noted[inMemory]
)

// service is a migrated schema with a table of effects, and a group that reads one topic.
type service struct {
	t            *testing.T
	pool         *pgxpool.Pool
	url          string
	config       inbox.Config
	retry        dlq.Retry
	topic, group string
	// broker is in memory, or else Kafka at addresses.
	broker interface {
		inbox.Broker
		inbox.Progress
	}
	addresses []string
}

func newService(t *testing.T) *service {
	t.Helper()
	s := &service{t: t, topic: note{}.Spec().Topic, group: testenv.Name(t, "group"), broker: eventtest.NewBroker(t)}
	s.retry = dlq.Retry{Attempts: 3, Initial: time.Millisecond}
	s.config = inbox.Config{Service: "reader", Group: s.group, Logger: testenv.Logger(t)}
	s.url, s.config.Schema = testenv.SchemaURL(t)
	s.pool = testenv.Pool(t, s.url)
	check(t, s.consumer().Migrate(t.Context()))
	s.exec(`CREATE TABLE effects (n serial, name text)`)
	return s
}

var usedTopics sync.Map

// onKafka is newService with a topic of one partition on the real broker.
func onKafka[Test any](t *testing.T) *service {
	t.Helper()
	s := newService(t)
	s.topic, s.addresses = noted[Test]{}.Spec().Topic, testenv.RealKafka(t)
	broker, err := kafka.Connect(t.Context(), kafka.Config{Brokers: s.addresses, Logger: s.config.Logger})
	check(t, err)
	t.Cleanup(func() { check(t, broker.Close()) })
	s.broker = broker
	if _, used := usedTopics.LoadOrStore(s.topic, true); used {
		s.dropTopics()
	}
	check(t, broker.EnsureTopics(t.Context(), topics.Topic{Name: s.topic, Partitions: 1}))
	return s
}

// dropTopics removes what an earlier round of -count has left.
func (s *service) dropTopics() {
	s.t.Helper()
	admin, err := sarama.NewClusterAdmin(s.addresses, nil)
	check(s.t, err)
	defer admin.Close()
	names := []string{s.topic, topics.DLQ(s.topic)}
	for _, name := range names {
		check(s.t, admin.DeleteTopic(name))
	}
	testenv.Eventually(s.t, "the old topics are gone", func() bool {
		ends, err := s.broker.EndOffsets(s.t.Context(), names)
		return err == nil && len(ends) == 0
	})
}

func (s *service) consumer() *inbox.Consumer { return s.consumerOn(s.pool) }

func (s *service) consumerOn(pool *pgxpool.Pool) *inbox.Consumer {
	s.t.Helper()
	c, err := inbox.New(pool, s.config)
	check(s.t, err)
	return c
}

func (s *service) stockPublisher(marshaler stock.Marshaler) message.Publisher {
	s.t.Helper()
	config := stock.DefaultSaramaSyncPublisherConfig()
	config.Producer.RequiredAcks = sarama.WaitForAll
	publisher, err := stock.NewPublisher(stock.PublisherConfig{Brokers: s.addresses, Marshaler: marshaler, OverwriteSaramaConfig: config}, nil)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, publisher.Close()) })
	return publisher
}

func (s *service) stockSubscriber(group string) (message.Subscriber, error) {
	config := stock.DefaultSaramaSubscriberConfig()
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.Offsets.AutoCommit.Interval = 50 * time.Millisecond
	return stock.NewSubscriber(stock.SubscriberConfig{
		Brokers: s.addresses, Unmarshaler: stock.DefaultMarshaler{}, ConsumerGroup: group, OverwriteSaramaConfig: config,
	}, nil)
}

// subscriber is the stock one wherever there is a Kafka.
func (s *service) subscriber() message.Subscriber {
	s.t.Helper()
	subscribe := s.broker.Subscriber
	if s.addresses != nil {
		subscribe = s.stockSubscriber
	}
	subscriber, err := subscribe(s.group)
	check(s.t, err)
	s.t.Cleanup(func() { check(s.t, subscriber.Close()) })
	return subscriber
}

func (s *service) deadLettering() message.HandlerMiddleware {
	s.t.Helper()
	m, err := dlq.Middleware(s.broker, dlq.MiddlewareConfig{Group: s.group, Retry: s.retry, Logger: s.config.Logger, MeterProvider: s.config.MeterProvider})
	check(s.t, err)
	return m
}

// route runs a stock Router with one handler, by default under both middlewares.
func (s *service) route(h message.HandlerFunc, middlewares ...message.HandlerMiddleware) (stop func()) {
	s.t.Helper()
	if middlewares == nil {
		middlewares = append(middlewares, s.deadLettering(), inbox.Middleware(s.consumer()))
	}
	router, err := message.NewRouter(message.RouterConfig{}, nil)
	check(s.t, err)
	router.AddMiddleware(middlewares...)
	subscriber := s.subscriber()
	router.AddHandler("notes", s.topic, subscriber, "replies", unclosed{s.broker}, h)
	stopRouter := testenv.Go(s.t, router.Run)
	return func() {
		stopRouter()
		check(s.t, subscriber.Close())
	}
}

// unclosed survives the Router, which closes its handlers' publishers.
type unclosed struct{ message.Publisher }

func (unclosed) Close() error { return nil }

// writing returns a handler that records a note's name and then calls next, if any.
func writing[Test any](next func(name string, msg *message.Message, tx pgx.Tx) error) message.HandlerFunc {
	return func(msg *message.Message) ([]*message.Message, error) {
		e, err := inbox.Decode[noted[Test]](msg)
		if err != nil {
			return nil, err
		}
		tx, _ := inbox.TxFromContext(msg.Context())
		if err := record(msg.Context(), tx, e); err != nil || next == nil {
			return nil, err
		}
		return nil, next(e.Payload.Name, msg, tx)
	}
}

func record[Test any](ctx context.Context, tx pgx.Tx, e event.Event[noted[Test]]) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects (name) VALUES ($1)`, e.Payload.Name)
	return err
}

// legacy returns a note as services send it today: six headers, and Watermill's id.
func legacy(id, name string, headers ...string) *message.Message {
	msg := message.NewMessage(id, fmt.Appendf(nil, `{"name":%q}`, name))
	msg.Metadata = message.Metadata{
		"Event-Type": "noted", "Schema-Version": "1", "Source-Service": "notes", "Correlation-Id": "one-request",
		"Published-At": "2026-10-15T05:00:00.123456789Z", "traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01",
	}
	for i := 0; i+1 < len(headers); i += 2 {
		msg.Metadata[headers[i]] = headers[i+1]
	}
	return msg
}

func (s *service) send(messages ...*message.Message) {
	s.t.Helper()
	check(s.t, s.broker.Publish(s.topic, messages...))
}

func (s *service) size(topic string) int64 {
	s.t.Helper()
	ends, err := s.broker.EndOffsets(s.t.Context(), []string{topic})
	check(s.t, err)
	return ends[topic][0]
}

func (s *service) committed() int64 {
	s.t.Helper()
	commits, err := s.broker.CommittedOffsets(s.t.Context(), s.group, []string{s.topic})
	check(s.t, err)
	return commits[s.topic][0]
}

// settles waits until the group has committed all its topic and has no event ready or running. It
// checks the effects and the number of dead letters, which it returns.
func (s *service) settles(effects string, dead int) []envelope.Record {
	s.t.Helper()
	end := s.size(s.topic)
	testenv.Eventually(s.t, "the group has read its topic", func() bool {
		return s.committed() == end && s.query(`SELECT count(*) FROM queues WHERE state IN ('ready', 'running')`) == "0"
	})
	if got := s.effects(); got != effects {
		s.t.Errorf("the effects are %q, want %q", got, effects)
	}
	letters := s.read(topics.DLQ(s.topic))
	if len(letters) != dead {
		s.t.Fatalf("there are %d dead letters, want %d: %+v", len(letters), dead, letters)
	}
	return letters
}

func (s *service) read(topic string) []envelope.Record {
	s.t.Helper()
	records := make([]envelope.Record, s.size(topic))
	if len(records) == 0 {
		return nil
	}
	subscriber, err := s.broker.Subscriber(testenv.Name(s.t, "reader"))
	check(s.t, err)
	defer subscriber.Close()
	ctx, cancel := context.WithTimeout(s.t.Context(), testenv.Patience)
	defer cancel()
	messages, err := subscriber.Subscribe(ctx, topic)
	check(s.t, err)
	for i := range records {
		msg := <-messages
		if msg == nil {
			s.t.Fatalf("%s delivered only %d records", topic, i)
		}
		records[i] = transport.Record(topic, msg)
		msg.Ack()
	}
	return records
}

func (s *service) exec(sql string) {
	s.t.Helper()
	_, err := s.pool.Exec(s.t.Context(), sql)
	check(s.t, err)
}

func (s *service) query(sql string) (result string) {
	s.t.Helper()
	check(s.t, s.pool.QueryRow(s.t.Context(), "SELECT coalesce(("+sql+")::text, '')").Scan(&result))
	return result
}

func (s *service) effects() string {
	s.t.Helper()
	return s.query(`SELECT string_agg(name, ' ' ORDER BY n) FROM effects`)
}

package adoption

import (
	"context"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/IBM/sarama"
	stock "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/stdlib"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

func (s *service) consume(c *inbox.Consumer, broker inbox.Broker) (stop func()) {
	return testenv.Go(s.t, func(ctx context.Context) error { return c.Run(ctx, broker) })
}

// stockBroker is an inbox.Broker, and no inbox.Progress.
type stockBroker struct {
	message.Publisher
	service *service
}

func (b stockBroker) Subscriber(group string) (message.Subscriber, error) {
	return b.service.stockSubscriber(group)
}

func TestTheRelayAndTheConsumerRunOnStockClients(t *testing.T) {
	t.Parallel()
	type stockClients struct{}
	s := onKafka[stockClients](t)
	broker := stockBroker{s.stockPublisher(kafka.Marshaler{}), s}
	s.config.AbsentAfter, s.config.Retry = 100*time.Millisecond, s.retry
	c := s.consumer()
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[noted[stockClients]]) error {
		if e.Payload.Name == "b1" {
			return dlq.Permanent(os.ErrInvalid)
		}
		return record(ctx, tx, e)
	})
	box, err := outbox.New(s.pool, outbox.Config{Service: "notes", Schema: s.config.Schema, Logger: s.config.Logger})
	check(t, err)
	for _, name := range []string{"a0", "a1", "b1", "a2", "b2"} {
		check(t, pgx.BeginFunc(t.Context(), s.pool, func(tx pgx.Tx) error {
			return box.Add(t.Context(), tx, event.New(noted[stockClients]{name}))
		}))
		if name == "a0" {
			s.exec(`DELETE FROM outbox`) // so a1 names a predecessor that never comes
		}
	}
	testenv.Go(t, func(ctx context.Context) error { return box.Relay(ctx, broker) })
	s.consume(c, broker)

	testenv.Eventually(t, "all is settled", func() bool {
		return s.effects() == "a1 a2" && s.size(topics.DLQ(s.topic)) == 1 &&
			s.query(`SELECT string_agg(state, ' ' ORDER BY outbox_row) FROM stored_events`) == "dead waiting"
	})
	if letter := s.settles("a1 a2", 1)[0]; string(letter.Key) != "b" || string(letter.Value) != `{"name":"b1"}` || letter.Headers["Dlq-Offset"] == "" {
		t.Errorf("the dead letter is %+v", letter)
	}
	if got := s.query(`SELECT count(*) FROM inbox WHERE outcome = 'absent'`); got != "1" {
		t.Errorf("%s predecessors are absent, want 1", got)
	}
}

func TestAStockPublishersRecordWithSixHeadersIsHandledOnce(t *testing.T) {
	t.Parallel()
	type sixHeaders struct{}
	s := onKafka[sixHeaders](t)
	c := s.consumer()
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[noted[sixHeaders]]) error {
		if e.Source != "notes" || e.CorrelationID != "one-request" || e.AggregateID != "a" || e.OccurredAt.Year() != 2026 || e.ID != "id-"+e.Payload.Name {
			t.Errorf("the envelope is %#v", e.Envelope)
		}
		return record(ctx, tx, e)
	})
	check(t, s.stockPublisher(stock.DefaultMarshaler{}).Publish(s.topic, legacy("id-a1", "a1"), legacy("id-a1", "a1"), legacy("id-a2", "a2")))
	s.consume(c, s.broker)
	s.settles("a1 a2", 0)
}

func TestAGroupCarriesOnFromItsStockSubscribersOffsets(t *testing.T) {
	t.Parallel()
	type moving struct{}
	s := onKafka[moving](t)
	s.send(legacy("1", "a1"), legacy("2", "a2"))
	stop := s.route(func(msg *message.Message) ([]*message.Message, error) {
		_, err := s.pool.Exec(msg.Context(), `INSERT INTO effects (name) VALUES ('old' || $1)`, msg.UUID)
		return nil, err
	}, func(h message.HandlerFunc) message.HandlerFunc { return h })
	s.settles("old1 old2", 0)
	stop()

	s.send(legacy("3", "a3"))
	c := s.consumer()
	inbox.Handle(c, record[moving])
	s.consume(c, s.broker)
	s.settles("old1 old2 a3", 0)
	if began := s.query(`SELECT began FROM handlers`); began != `{"0": 2}` {
		t.Errorf("the group began at %s, so a repair could repeat the old code's work", began)
	}
}

func TestAGroupMovesBetweenMiddlewareAndConsumerWithNoRepeat(t *testing.T) {
	t.Parallel()
	type both struct{}
	s := onKafka[both](t)
	// Each has its identity by another rule. All are of one aggregate, and so have an order.
	batch := func(n string) []*message.Message {
		return []*message.Message{
			legacy("w"+n, "xa"+n), legacy("", "xb"+n, "event-id", "e"+n), legacy("", "xc"+n, "ce_source", "s", "ce_id", n), legacy("", "xd"+n, "id", n),
		}
	}
	s.send(batch("1")...)
	stop := s.route(writing[both](nil))
	s.settles("xa1 xb1 xc1 xd1", 0)
	stop()

	s.send(append(batch("1"), batch("2")...)...)
	c := s.consumer()
	inbox.Handle(c, record[both])
	stop = s.consume(c, s.broker)
	s.settles("xa1 xb1 xc1 xd1 xa2 xb2 xc2 xd2", 0)
	stop()

	s.send(append(batch("2"), legacy("", "xe3"), legacy("", "xf3"))...)
	s.route(writing[both](nil))
	s.settles("xa1 xb1 xc1 xd1 xa2 xb2 xc2 xd2 xe3 xf3", 0)
	if claims := s.query(`SELECT count(*) FROM inbox WHERE event_id LIKE '` + s.topic + `/0/%'`); claims != "2" {
		t.Errorf("%s records are known by their offsets, want 2", claims)
	}
}

func TestAConsumerJoinsAGroupBesideAStockRouter(t *testing.T) {
	t.Parallel()
	type rolling struct{}
	s := onKafka[rolling](t)
	s.send(legacy("1", "a1"))
	stop := s.route(writing[rolling](nil))
	s.settles("a1", 0)

	c := s.consumer()
	inbox.Handle(c, record[rolling])
	s.consume(c, s.broker)
	s.send(legacy("2", "a2"))
	admin, err := sarama.NewClusterAdmin(s.addresses, nil)
	check(t, err)
	defer admin.Close()
	testenv.Eventually(t, "both are members", func() bool {
		groups, err := admin.DescribeConsumerGroups([]string{s.group})
		return err == nil && groups[0].State == "Stable" && len(groups[0].Members) == 2
	})
	s.send(legacy("3", "a3"), legacy("1", "a1"))
	s.settles("a1 a2 a3", 0)
	stop()
	s.send(legacy("4", "a4"))
	s.settles("a1 a2 a3 a4", 0)
}

func TestTheManualsQueryCountsWhatAnOldOutboxHasNotSent(t *testing.T) {
	t.Parallel()
	manual, err := os.ReadFile("../../docs/migrating.md")
	check(t, err)
	_, query, _ := strings.Cut(string(manual), "```sql\n")
	query, _, _ = strings.Cut(query, ";")

	s := newService(t)
	db := stdlib.OpenDBFromPool(s.pool)
	defer db.Close()
	subscriber, err := wsql.NewSubscriber(db, wsql.SubscriberConfig{
		SchemaAdapter: wsql.DefaultPostgreSQLSchema{}, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{}, PollInterval: 10 * time.Millisecond,
	}, nil)
	check(t, err)
	defer subscriber.Close()
	check(t, subscriber.SubscribeInitialize("forwarder_topic"))
	publisher, err := wsql.NewPublisher(db, wsql.PublisherConfig{SchemaAdapter: wsql.DefaultPostgreSQLSchema{}}, nil)
	check(t, err)
	check(t, publisher.Publish("forwarder_topic", legacy("1", "a1"), legacy("2", "a2")))
	if unsent := s.query(query); unsent != "2" {
		t.Errorf("%s rows are unsent, want 2", unsent)
	}

	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	messages, err := subscriber.Subscribe(ctx, "forwarder_topic")
	check(t, err)
	testenv.Eventually(t, "the old outbox is drained", func() bool {
		select {
		case msg := <-messages:
			msg.Ack()
		default:
		}
		return s.query(query) == "0"
	})
	check(t, publisher.Publish("forwarder_topic", legacy("3", "a3")))
	if unsent := s.query(query); unsent != "1" {
		t.Errorf("%s rows are unsent, want 1", unsent)
	}
}

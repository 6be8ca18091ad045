package acceptance

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/ThreeDotsLabs/watermill"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

var parcelTopic = "parcels-" + envelope.NewID()

// parcelDelivered is a courier's event, which another stack publishes.
type parcelDelivered struct {
	Parcel int64  `json:"parcel_id,omitempty"`
	Note   string `json:"note,omitempty"`
}

func (parcelDelivered) Spec() event.Spec {
	return event.Spec{Type: "delivered", Topic: parcelTopic, Publisher: "courier", External: true, IDHeader: "Message-Id"}
}
func (p parcelDelivered) AggregateID() string { return fmt.Sprint("parcel:", p.Parcel) }

// parcelByOffset is that event before its Spec had an IDHeader.
type parcelByOffset parcelDelivered

func (parcelByOffset) Spec() event.Spec {
	spec := parcelDelivered{}.Spec()
	spec.IDHeader = ""
	return spec
}
func (p parcelByOffset) AggregateID() string { return parcelDelivered(p).AggregateID() }

// shop is a group that reads the courier's topic.
type shop struct {
	*admintest.Database
	t           *testing.T
	broker      *kafka.Broker
	client      *kafkaclient.Client
	once        message.HandlerMiddleware
	group, seed string
}

func newShop(t *testing.T) *shop {
	brokers := testenv.Kafka(t)
	s := &shop{Database: admintest.NewDatabase(t), t: t, group: testenv.Name(t, "shop"), seed: brokers[0]}
	var err error
	s.broker, err = kafka.Connect(t.Context(), kafka.Config{Brokers: brokers, Logger: testenv.Logger(t)})
	s.Must(err)
	t.Cleanup(func() { _ = s.broker.Close() })
	s.client, err = kafkaclient.Connect(t.Context(), kafkaclient.Config{Brokers: brokers})
	s.Must(err)
	t.Cleanup(s.client.Close)
	s.Must(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: parcelTopic, Partitions: 1}))
	s.Exec(`CREATE TABLE deliveries (n serial, effect text)`)
	s.once = inbox.Middleware(s.consumer())
	return s
}

func (s *shop) send(value string, headers ...string) {
	msg := message.NewMessage("", []byte(value))
	for pair := range slices.Chunk(headers, 2) {
		msg.Metadata[pair[0]] = pair[1]
	}
	s.Must(s.broker.Publish(parcelTopic, msg))
}

func (s *shop) consumer() *inbox.Consumer {
	c, err := inbox.New(s.Pool, inbox.Config{Service: "shop", Group: s.group, Schema: s.Schema, Logger: testenv.Logger(s.t)})
	s.Must(err)
	return c
}

func noteDelivery(ctx context.Context, tx pgx.Tx, e event.Event[parcelDelivered]) error {
	_, err := tx.Exec(ctx, `INSERT INTO deliveries (effect) VALUES ($1)`, fmt.Sprintf("new %s %s", e.AggregateID, e.Payload.Note))
	return err
}

// catchUp has run consume until the group has committed the whole topic and nothing is due.
func (s *shop) catchUp(run func(context.Context) error) {
	s.t.Helper()
	ctx, stop := context.WithCancel(s.t.Context())
	ended := make(chan error, 1)
	go func() { ended <- run(ctx) }()
	defer func() {
		stop()
		s.Must(<-ended)
	}()
	testenv.Eventually(s.t, "the group to catch up", func() bool {
		ends, err := s.broker.EndOffsets(ctx, []string{parcelTopic})
		s.Must(err)
		drained, err := s.broker.Drained(ctx, s.group, ends)
		return err == nil && drained && len(s.Texts(`SELECT state FROM queues`+busyQueues, s.group)) == 0
	})
}

// runFormer knows records by their offsets, and gives up on those that are marked as broken.
func (s *shop) runFormer(ctx context.Context) error {
	c := s.consumer()
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[parcelByOffset]) error {
		if e.CorrelationID == "broken" {
			return dlq.Permanent(errors.New("a bug"))
		}
		_, err := tx.Exec(ctx, `INSERT INTO deliveries (effect) VALUES ($1)`, fmt.Sprintf("old %s %s", e.AggregateID, e.Payload.Note))
		return err
	})
	return c.Run(ctx, s.broker)
}

func (s *shop) runCurrent(ctx context.Context) error {
	c := s.consumer()
	inbox.Handle(c, noteDelivery)
	return c.Run(ctx, s.broker)
}

// rewind makes the group get every record again, as after acknowledgements that were lost.
func (s *shop) rewind() {
	testenv.Eventually(s.t, "the group to be empty", func() bool {
		return s.client.CommitOffsets(s.t.Context(), s.group, "", transport.Offsets{parcelTopic: {0: 0}}) == nil
	})
}

func (s *shop) eventctl(args ...string) string {
	program, err := buildEventctl()
	s.Must(err)
	return mustRun(s.t, program.path, append(args, "--group", s.group, "--database-url", s.URL, "--schema", s.Schema, "--brokers", s.seed)...)
}

// framed is what Schema Registry's serializer puts before the JSON.
const framed = "\x00\x00\x00\x00\x2a"

func inConnect(payload string) string {
	return `{"schema":{"type":"struct"},"payload":` + payload + `}`
}

func TestAnotherStacksRecordsTakeEffectOnceAndInOrderUnderTheirFormerIDsToo(t *testing.T) {
	t.Parallel()
	s := newShop(t)
	const effects = `SELECT effect FROM deliveries ORDER BY split_part(effect, ' ', 2), n`

	// Each of these is claimed or stored under another id than it has today.
	s.send(`{"parcel_id":1,"note":"header"}`, "Message-Id", "1")
	s.send(`{"parcel_id":2,"note":"quoted"}`, "Event-Id", `"2"`)
	s.send(`{"parcel_id":3,"note":"first"}`, "Message-Id", "3", "Correlation-Id", "broken")
	s.send(framed+`{"parcel_id":8,"note":"replayed"}`, "Message-Id", "11", "Correlation-Id", "broken")
	s.catchUp(s.runFormer)
	// Format 1 claimed a quoted id with its quotes.
	s.Want(`UPDATE inbox SET event_id = '"2"' WHERE event_id = '2' RETURNING event_id`, `"2"`)
	want := []string{"old parcel:1 header", "old parcel:2 quoted"}
	s.Want(effects, want...)

	s.send(inConnect(`{"parcel_id":3,"note":"second"}`), "Message-Id", "4")
	s.send(inConnect(`{"parcel_id":4,"note":"connect"}`), "Message-Id", "5")
	s.send(framed+`{"parcel_id":5,"note":"framed"}`, "Message-Id", "6")
	s.send(`{"specversion":"1.0","id":"7","source":"/courier","type":"delivered","data":{"parcel_id":6,"note":"cloud"}}`)
	s.send(`{"parcel_id":7,"note":"spring"}`, "Event-Type", `"delivered"`, "Schema-Version", `"1"`, "Message-Id", `"8"`)
	s.rewind()
	s.catchUp(s.runCurrent)
	later := []string{"new parcel:4 connect", "new parcel:5 framed", "new parcel:6 cloud", "new parcel:7 spring"}
	s.Want(effects, slices.Concat(want, later)...)

	queue, err := dlq.New(s.Pool, dlq.Config{Schema: s.Schema})
	s.Must(err)
	s.Must(queue.Replay(t.Context(), dlq.Action{Group: s.group, Actor: "test", Reason: "mended"}, parcelTopic+"/0/2", parcelTopic+"/0/3"))
	s.catchUp(s.runCurrent)
	want = slices.Concat(want, []string{"new parcel:3 first", "new parcel:3 second"}, later, []string{"new parcel:8 replayed"})
	s.Want(effects, want...)

	s.Exec(`UPDATE handlers SET id_header = 'Former-Header'`) // as an earlier deployment may leave it
	s.send(inConnect(`{"parcel_id":4,"note":"again"}`), "Message-Id", "5")
	s.send(`{"parcel_id":8}`, "ce_type", "lost", "ce_source", "/courier", "ce_id", "9")
	s.catchUp(s.runCurrent)
	s.Want(effects, want...)
	s.Want(`SELECT state || ' ' || event_type FROM stored_events`, "dead lost")
	if report := s.eventctl("reconcile"); !strings.Contains(report, "10 events in 11 records") {
		t.Errorf("reconcile said:\n%s", report)
	}

	// A Router finds the claims under former ids, before and after it has learnt the IDHeader.
	s.send(`{"parcel_id":9,"note":"router"}`, "Message-Id", "10")
	want = append(want, "new parcel:9 router")
	for range 2 {
		s.rewind()
		s.catchUp(s.runRouter)
		s.Want(effects, want...)
	}

	// A repair finds the aggregate through the team's catalog.
	document, err := contract.Contract{Title: "Courier", Catalog: event.MustCatalog(parcelDelivered{})}.AsyncAPI()
	file := filepath.Join(t.TempDir(), "asyncapi.json")
	s.Must(cmp.Or(err, os.WriteFile(file, document, 0o600)))
	s.Exec(`DELETE FROM inbox WHERE event_id IN ($1 || ':6', $1 || '/0/6')`, parcelTopic)
	s.eventctl("reconcile", "--repair", "--reason", "restored", "--catalog", file)
	s.Want(`SELECT event_id || ' ' || aggregate_id FROM stored_events WHERE state <> 'dead'`, parcelTopic+":6 parcel:5")

	t.Run("and so they do under a Router", func(t *testing.T) {
		s := newShop(t)
		s.catchUp(s.runRouter)
		s.Want(`SELECT effect FROM deliveries ORDER BY n`, "new parcel:1 header", "new parcel:2 quoted", "new parcel:3 first", "new parcel:8 replayed",
			"new parcel:3 second", "new parcel:4 connect", "new parcel:5 framed", "new parcel:6 cloud", "new parcel:7 spring", "new parcel:9 router")
		// The claims are the Consumer's.
		s.rewind()
		s.catchUp(s.runCurrent)
		s.Want(`SELECT count(*)::text FROM deliveries`, "10")
	})
}

func (s *shop) runRouter(ctx context.Context) error {
	router, err := message.NewRouter(message.RouterConfig{}, watermill.NopLogger{})
	s.Must(err)
	subscriber, err := s.broker.Subscriber(s.group)
	s.Must(err)
	defer subscriber.Close()
	deadLetters, err := dlq.Middleware(s.broker, dlq.MiddlewareConfig{Group: s.group, Logger: testenv.Logger(s.t)})
	s.Must(err)
	router.AddMiddleware(deadLetters, s.once)
	router.AddConsumerHandler("deliveries", parcelTopic, subscriber, func(msg *message.Message) error {
		e, err := inbox.Decode[parcelDelivered](msg)
		if err != nil {
			return err
		}
		tx, _ := inbox.TxFromContext(msg.Context())
		return noteDelivery(msg.Context(), tx, e)
	})
	return router.Run(ctx)
}

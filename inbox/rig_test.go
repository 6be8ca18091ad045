package inbox_test

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

// step is the payload of all the tests' events. Step "a1" is of aggregate "a", and "a7/1" of "a7".
type step struct {
	Name string `json:"name"`
}

func (s step) AggregateID() string {
	if aggregate, _, long := strings.Cut(s.Name, "/"); long {
		return aggregate
	}
	return s.Name[:1]
}

func (s step) label() string { return s.Name }

type (
	opened struct{ step }
	closed struct{ step }
)

const openedTopic, closedTopic = "door.opened", "door.closed"

func (opened) Spec() event.Spec {
	return event.Spec{Type: openedTopic, Version: "1", Publisher: "doors"}
}
func (closed) Spec() event.Spec {
	return event.Spec{Type: closedTopic, Version: "1", Publisher: "doors"}
}

func opening(name string) event.Event[opened] { return event.New(opened{step{name}}) }
func closing(name string) event.Event[closed] { return event.New(closed{step{name}}) }

type labelled interface {
	event.Payload
	label() string
}

// rig is a schema, topics of one partition each, and a running relay.
type rig struct {
	t           *testing.T
	url, schema string
	pool        *pgxpool.Pool
	broker      *scoped
	box         *outbox.Outbox
}

func newRig(t *testing.T, topicNames ...string) *rig {
	t.Helper()
	url, schema := testenv.SchemaURL(t)
	return newRigAt(t, url, schema, topicNames...)
}

// newRigAt takes a URL whose search_path is the schema.
func newRigAt(t *testing.T, url, schema string, topicNames ...string) *rig {
	t.Helper()
	r := &rig{t: t, url: url, schema: schema}
	r.pool = testenv.Pool(t, r.url)
	broker, err := kafka.Connect(t.Context(), kafka.Config{Brokers: testenv.Kafka(t), Logger: testenv.Logger(t)})
	testenv.Check(t, err)
	t.Cleanup(func() { testenv.Check(t, broker.Close()) })
	r.broker = &scoped{kafka: broker, prefix: testenv.Name(t, "inbox") + "."}
	r.createTopics(1, topicNames...)
	r.box = r.outboxOf("doors")
	r.exec(`CREATE TABLE effects (n bigserial, grp text, label text)`)
	return r
}

// outboxOf returns a service's outbox, with its relay running.
func (r *rig) outboxOf(service string) *outbox.Outbox {
	r.t.Helper()
	box, err := outbox.New(r.pool, outbox.Config{Service: service, Schema: r.schema, Logger: testenv.Logger(r.t)})
	testenv.Check(r.t, err)
	testenv.Check(r.t, box.Migrate(r.t.Context()))
	testenv.Go(r.t, func(ctx context.Context) error { return box.Relay(ctx, r.broker) })
	return box
}

func (r *rig) createTopics(partitions int, names ...string) {
	r.t.Helper()
	var wanted []topics.Topic
	for _, name := range r.broker.names(names) {
		wanted = append(wanted, topics.Topic{Name: name, Partitions: partitions})
	}
	testenv.Check(r.t, r.broker.kafka.EnsureTopics(r.t.Context(), wanted...))
}

// consumer makes a replica of group "lights", with three quick attempts unless config says otherwise.
func (r *rig) consumer(config inbox.Config) *inbox.Consumer { return r.consumerOn(r.pool, config) }

func (r *rig) consumerOn(pool *pgxpool.Pool, config inbox.Config) *inbox.Consumer {
	r.t.Helper()
	config.Service, config.Schema = "lights", r.schema
	config.Retry = cmp.Or(config.Retry, dlq.Retry{Attempts: 3, Initial: time.Millisecond})
	config.Logger = cmp.Or(config.Logger, testenv.Logger(r.t))
	c, err := inbox.New(pool, config)
	testenv.Check(r.t, err)
	return c
}

// run starts a replica, and returns once it has registered and subscribed.
func (r *rig) run(c *inbox.Consumer) (stop func()) {
	r.t.Helper()
	stop = testenv.Go(r.t, func(ctx context.Context) error { return c.Run(ctx, r.broker) })
	testenv.Eventually(r.t, "a healthy consumer", func() bool { return c.Health(r.t.Context()) == nil })
	return stop
}

func effect(ctx context.Context, tx pgx.Tx, group, label string) error {
	_, err := tx.Exec(ctx, `INSERT INTO effects (grp, label) VALUES ($1, $2)`, group, label)
	return err
}

// recording is a handler that writes its event's label, then does what misbehave says, if anything.
func recording[T labelled](misbehave func(ctx context.Context, tx pgx.Tx, label string) error) func(context.Context, pgx.Tx, event.Event[T]) error {
	return func(ctx context.Context, tx pgx.Tx, e event.Event[T]) error {
		if err := effect(ctx, tx, "lights", e.Payload.label()); err != nil || misbehave == nil {
			return err
		}
		return misbehave(ctx, tx, e.Payload.label())
	}
}

// add commits the events, and returns once Kafka has them.
func (r *rig) add(events ...event.Any) {
	r.t.Helper()
	r.addTo(r.box, events...)
}

func (r *rig) addTo(box *outbox.Outbox, events ...event.Any) {
	r.t.Helper()
	ctx := r.t.Context()
	testenv.Check(r.t, pgx.BeginFunc(ctx, r.pool, func(tx pgx.Tx) error { return box.Add(ctx, tx, events...) }))
	r.await(`SELECT count(*)::text FROM outbox`, "0")
}

// encode returns the records of an event, without Position and After.
func (r *rig) encode(e event.Any) []envelope.Record {
	r.t.Helper()
	records, err := event.Encode(r.t.Context(), "doors", e)
	testenv.Check(r.t, err)
	return records
}

// forge returns an event's record with further headers, given as names and values.
func (r *rig) forge(e event.Any, headers ...string) envelope.Record {
	record := r.encode(e)[0]
	for pair := range slices.Chunk(headers, 2) {
		record.Headers[pair[0]] = pair[1]
	}
	return record
}

// legacy returns an event's record with no key and no aggregate, as a stock publisher sends it.
func (r *rig) legacy(e event.Any) envelope.Record {
	record := r.forge(e)
	record.Key = nil
	delete(record.Headers, "Aggregate-Id")
	return record
}

func (r *rig) send(records ...envelope.Record) {
	r.t.Helper()
	for _, record := range records {
		testenv.Check(r.t, r.broker.Publish(record.Topic, transport.Message(record)))
	}
}

// flood sends many events of one topic at once, past the outbox.
func (r *rig) flood(topic string, events []event.Any) {
	r.t.Helper()
	messages := make([]*message.Message, len(events))
	for i, e := range events {
		messages[i] = transport.Message(r.forge(e))
	}
	testenv.Check(r.t, r.broker.Publish(topic, messages...))
}

func (r *rig) exec(sql string, args ...any) {
	r.t.Helper()
	_, err := r.pool.Exec(r.t.Context(), sql, args...)
	testenv.Check(r.t, err)
}

// query joins a text column's values with spaces.
func (r *rig) query(sql string) string {
	r.t.Helper()
	rows, err := r.pool.Query(r.t.Context(), sql)
	testenv.Check(r.t, err)
	values, err := pgx.CollectRows(rows, pgx.RowTo[string])
	testenv.Check(r.t, err)
	return strings.Join(values, " ")
}

func (r *rig) await(sql, want string) {
	r.t.Helper()
	got, met := "", false
	defer func() {
		if !met {
			r.t.Logf("last result: %q", got)
		}
	}()
	testenv.Eventually(r.t, fmt.Sprintf("%q from %s", want, sql), func() bool { got = r.query(sql); return got == want })
	met = true
}

func (r *rig) expect(sql, want string) {
	r.t.Helper()
	if got := r.query(sql); got != want {
		r.t.Errorf("%s\ngot  %q\nwant %q", sql, got, want)
	}
}

const (
	// effectsSQL lists the effects by aggregate, each aggregate's in the order in which they happened.
	effectsSQL = `SELECT label FROM effects WHERE grp = 'lights' ORDER BY left(label, 1), n`
	storedSQL  = `SELECT state || '/' || attempts FROM stored_events ORDER BY aggregate_id, outbox_row, kafka_offset`
)

// consumed waits until the group has stored all that the topics hold, and committed that.
func (r *rig) consumed(topicNames ...string) {
	r.t.Helper()
	ends, err := r.broker.EndOffsets(r.t.Context(), topicNames)
	testenv.Check(r.t, err)
	testenv.Eventually(r.t, "the group to commit its offsets", func() bool {
		drained, err := r.broker.Drained(r.t.Context(), "lights", ends)
		return err == nil && drained
	})
}

// worked is consumed, and then waits until no queue is ready or running.
func (r *rig) worked(topicNames ...string) {
	r.t.Helper()
	r.consumed(topicNames...)
	r.await(`SELECT count(*)::text FROM queues WHERE group_name = 'lights' AND state IN ('ready', 'running')`, "0")
}

// heartbeats waits for two of each replica. It reads the holds with each, and so knows by then of those that there are now.
func (r *rig) heartbeats() {
	r.t.Helper()
	for range 2 {
		r.await(`SELECT count(*)::text FROM replicas WHERE seen_at < '`+r.query(`SELECT now()::text`)+`'`, "0")
	}
}

// read returns a topic's first n records.
func (r *rig) read(topic string, n int) []envelope.Record {
	r.t.Helper()
	ctx, cancel := context.WithTimeout(r.t.Context(), testenv.Patience)
	defer cancel()
	subscriber, err := r.broker.Subscriber(testenv.Name(r.t, "reader"))
	testenv.Check(r.t, err)
	defer func() { testenv.Check(r.t, subscriber.Close()) }()
	var messages <-chan *message.Message
	messages, err = subscriber.Subscribe(ctx, topic)
	testenv.Check(r.t, err)
	var records []envelope.Record
	for msg := range messages {
		msg.Ack()
		if records = append(records, transport.Record(topic, msg)); len(records) == n {
			return records
		}
	}
	r.t.Fatalf("%s has %d records, want %d", topic, len(records), n)
	return nil
}

// size counts a topic's records.
func (r *rig) size(topic string) (n int64) {
	r.t.Helper()
	ends, err := r.broker.EndOffsets(r.t.Context(), []string{topic})
	testenv.Check(r.t, err)
	for _, end := range ends[topic] {
		n += end
	}
	return n
}

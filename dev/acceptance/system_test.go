package acceptance

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

const (
	attempts = 3
	// always is a number of failures that outlasts any retries.
	always = 1 << 20
)

// database is where a service keeps its tables. A schema of "" is the default one.
type database struct {
	url, schema string
	pool        *pgxpool.Pool
}

func openDatabase(t *testing.T, url, schema string, tune ...func(*pgxpool.Config)) database {
	return database{url, schema, testenv.Pool(t, url, tune...)}
}

func sharedDatabase(t *testing.T) database {
	url, schema := testenv.SchemaURL(t)
	return openDatabase(t, url, schema)
}

func (d database) table(name string) string {
	if d.schema == "" {
		return "eventkit." + name
	}
	return d.schema + "." + name
}

// setting is what differs between tests. Only producer is required.
type setting struct {
	producer, consumer database // consumer defaults to producer
	brokers            []string
	logger             *slog.Logger
	tracers            trace.TracerProvider
	meters             metric.MeterProvider
	handlerTimeout     time.Duration
	unmigrated         bool // the test migrates
	defaultRetry       bool // or else a few quick attempts
	// also runs in each handler, before its effect.
	also func(context.Context, pgx.Tx) error
}

// system is a producer and a consumer group. Its handlers write each step to the
// table effects, unless the step is set to fail.
type system struct {
	setting
	kinds
	t      *testing.T
	group  string
	broker *kafka.Broker
	box    *outbox.Outbox

	mu       sync.Mutex
	failures map[step]int // how many more times each fails
}

func newSystem(t *testing.T, k kinds, set setting) *system {
	if set.consumer.pool == nil {
		set.consumer = set.producer
	}
	if set.brokers == nil {
		set.brokers = testenv.Kafka(t)
	}
	if set.logger == nil {
		set.logger = testenv.Logger(t)
	}
	s := &system{setting: set, kinds: k, t: t, group: testenv.Name(t, "ledger"), failures: map[step]int{}}
	var err error
	s.broker, err = kafka.Connect(t.Context(), kafka.Config{Brokers: s.brokers, Logger: s.logger})
	s.check(err)
	t.Cleanup(func() {
		s.check(s.broker.Close())
		s.admin(func(admin sarama.ClusterAdmin) error {
			return errors.Join(admin.DeleteTopic(k.odd), admin.DeleteTopic(k.even), admin.DeleteTopic(topics.DLQ(k.odd)), admin.DeleteTopic(topics.DLQ(k.even)))
		})
	})
	s.check(s.broker.EnsureTopics(t.Context(), topics.Topic{Name: k.odd, Partitions: 2}, topics.Topic{Name: k.even, Partitions: 2}))
	s.box = s.newOutbox()
	if !s.unmigrated {
		s.check(s.box.Migrate(t.Context()))
		s.check(s.newConsumer(s.group).Migrate(t.Context()))
	}
	s.consumer.exec(t, createEffects)
	return s
}

func (s *system) check(err error) {
	s.t.Helper()
	testenv.Check(s.t, err)
}

func (s *system) admin(use func(sarama.ClusterAdmin) error) {
	s.t.Helper()
	admin, err := sarama.NewClusterAdmin(s.brokers, sarama.NewConfig())
	s.check(err)
	s.check(errors.Join(use(admin), admin.Close()))
}

func (s *system) newOutbox() *outbox.Outbox {
	box, err := outbox.New(s.producer.pool, outbox.Config{
		Service: publisher, Schema: s.producer.schema, Logger: s.logger, TracerProvider: s.tracers, MeterProvider: s.meters,
	})
	s.check(err)
	return box
}

func (s *system) newConsumer(group string) *inbox.Consumer {
	c := s.bareConsumer(group)
	s.handle(c, s.effect(group))
	return c
}

func (s *system) bareConsumer(group string) *inbox.Consumer {
	retry := dlq.Retry{Attempts: attempts, Initial: 20 * time.Millisecond}
	if s.defaultRetry {
		retry = dlq.Retry{}
	}
	c, err := inbox.New(s.consumer.pool, inbox.Config{
		Service: "ledger", Group: group, Schema: s.consumer.schema, Logger: s.logger, TracerProvider: s.tracers, MeterProvider: s.meters,
		Retry: retry, HandlerTimeout: s.handlerTimeout,
	})
	s.check(err)
	return c
}

const (
	createEffects = `CREATE TABLE effects (id bigserial, group_name text, account text, n int, event_id text)`
	insertEffect  = `INSERT INTO effects (group_name, account, n, event_id) VALUES ($1, $2, $3, $4)`
)

func (s *system) effect(group string) handler {
	return func(ctx context.Context, tx pgx.Tx, e envelope.Envelope, p step) error {
		if s.also != nil {
			if err := s.also(ctx, tx); err != nil {
				return err
			}
		}
		// The effect comes before the failure, which has to undo it.
		if _, err := tx.Exec(ctx, insertEffect, group, p.Account, p.N, e.ID); err != nil {
			return err
		}
		s.mu.Lock()
		defer s.mu.Unlock()
		if group == s.group && s.failures[p] > 0 {
			s.failures[p]--
			return fmt.Errorf("the ledger refuses %q", p.Secret)
		}
		return nil
	}
}

// fail makes a step's next calls fail.
func (s *system) fail(account string, n, times int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.failures[step{account, n, secret}] = times
}

func (s *system) relay(box *outbox.Outbox) (stop func()) {
	return testenv.Go(s.t, func(ctx context.Context) error { return box.Relay(ctx, s.broker) })
}

// consume returns once the consumer is ready, so that it has registered its handlers.
func (s *system) consume(c *inbox.Consumer) (stop func()) {
	stop = testenv.Go(s.t, func(ctx context.Context) error { return c.Run(ctx, s.broker) })
	testenv.Eventually(s.t, "the consumer is ready", func() bool { return c.Health(s.t.Context()) == nil })
	return stop
}

// start runs a relay and a consumer.
func (s *system) start() (stop func()) {
	stopRelay, stopConsumer := s.relay(s.box), s.consume(s.newConsumer(s.group))
	return func() { stopRelay(); stopConsumer() }
}

// commit adds events in a transaction, which it repeats after a serialisation failure.
func (s *system) commit(ctx context.Context, events ...event.Any) error {
	for {
		err := pgx.BeginFunc(ctx, s.producer.pool, func(tx pgx.Tx) error { return s.box.Add(ctx, tx, events...) })
		if pgErr, ok := errors.AsType[*pgconn.PgError](err); !ok || pgErr.Code != "40001" {
			return err
		}
	}
}

// add commits an account's steps from first to last, one by one, and returns the id of the first.
func (s *system) add(account string, first, last int) (id string) {
	s.t.Helper()
	for n := first; n <= last; n++ {
		e := s.event(account, n)
		s.check(s.commit(s.t.Context(), e))
		if n == first {
			id = idOf(s.t, e)
		}
	}
	return id
}

func idOf(t *testing.T, e event.Any) string {
	described, _, err := event.Describe(e)
	testenv.Check(t, err)
	return described.ID
}

func query[T any](t *testing.T, d database, sql string, args ...any) []T {
	t.Helper()
	rows, _ := d.pool.Query(t.Context(), sql, args...)
	values, err := pgx.CollectRows(rows, pgx.RowTo[T])
	testenv.Check(t, err)
	return values
}

func (s *system) applied(group, account string) []int {
	return query[int](s.t, s.consumer, `SELECT n FROM effects WHERE group_name = $1 AND account = $2 ORDER BY id`, group, account)
}

// awaitIn waits until a group has applied steps 1 to last of an account, each once and in order.
func (s *system) awaitIn(group, account string, last int) {
	s.t.Helper()
	var got, want []int
	for n := 1; n <= last; n++ {
		want = append(want, n)
	}
	testenv.Eventually(s.t, fmt.Sprintf("%d steps of %s are applied", last, account), func() bool {
		got = s.applied(group, account)
		return len(got) >= last
	})
	if !slices.Equal(got, want) {
		s.t.Fatalf("the steps of %s were applied as %v, want %v", account, got, want)
	}
}

func (s *system) await(account string, last int) {
	s.t.Helper()
	s.awaitIn(s.group, account, last)
}

// awaitStored waits until the group's stored events are in these states, in alphabetical order.
func (s *system) awaitStored(states ...string) {
	s.t.Helper()
	testenv.Eventually(s.t, fmt.Sprintf("the stored events are %v", states), func() bool {
		return slices.Equal(states, query[string](s.t, s.consumer, `SELECT state FROM `+s.consumer.table("stored_events")+` WHERE group_name = $1 ORDER BY 1`, s.group))
	})
}

// awaitCommitted waits until the outbox is empty and the group has committed the end of every partition.
func (s *system) awaitCommitted() {
	s.t.Helper()
	testenv.Eventually(s.t, "everything is sent and committed", func() bool {
		if len(query[int64](s.t, s.producer, `SELECT id FROM `+s.producer.table("outbox"))) > 0 {
			return false
		}
		ends, err := s.broker.EndOffsets(s.t.Context(), []string{s.odd, s.even})
		s.check(err)
		drained, err := s.broker.Drained(s.t.Context(), s.group, ends)
		s.check(err)
		return drained
	})
}

const busyQueues = ` WHERE group_name = $1 AND (state IN ('ready', 'running') OR review_at IS NOT NULL)`

// awaitQuiet also waits for the events that can run, since one that is committed is only stored.
func (s *system) awaitQuiet() {
	s.t.Helper()
	s.awaitCommitted()
	testenv.Eventually(s.t, "no event is ready or running", func() bool {
		return len(query[int64](s.t, s.consumer, `SELECT queue_id FROM `+s.consumer.table("queues")+busyQueues, s.group)) == 0
	})
}

// eventctl runs a command on the consumer's database, and checks its exit status.
func (s *system) eventctl(want int, args ...string) string {
	s.t.Helper()
	return eventctl(s.t, s.consumer, s.brokers, want, args...)
}

func eventctl(t *testing.T, d database, brokers []string, want int, args ...string) string {
	t.Helper()
	program, err := buildEventctl()
	testenv.Check(t, err)
	status, output := run(t, program.path, append(args, "--database-url", d.url, "--schema", d.schema, "--brokers", strings.Join(brokers, ","))...)
	if status != want {
		t.Fatalf("eventctl %q: exit status %d, want %d\n%s", args, status, want, output)
	}
	return output
}

// replay mends every failure, and replays a dead letter.
func (s *system) replay(id string) {
	s.t.Helper()
	s.mu.Lock()
	clear(s.failures)
	s.mu.Unlock()
	s.eventctl(0, "dlq", "replay", id, "--group", s.group, "--reason", "the ledger is mended", "--wait")
}

func contains(t *testing.T, what, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Errorf("%s lacks %q:\n%s", what, want, text)
		}
	}
}

// publishRaw sends a record of a topic's own type, as a producer without an outbox would.
func (s *system) publishRaw(topic, value string, headers map[string]string) {
	s.t.Helper()
	msg := message.NewMessage(envelope.NewID(), []byte(value))
	msg.Metadata = message.Metadata{envelope.HeaderEventType: topic, envelope.HeaderSchemaVersion: "1"}
	maps.Copy(msg.Metadata, headers)
	s.check(s.broker.Publish(topic, msg))
}

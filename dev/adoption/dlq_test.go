package adoption

import (
	"context"
	"errors"
	"maps"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"
	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

func TestAStockRouterRetriesDeadLettersAndTakesARedriveOnce(t *testing.T) {
	t.Parallel()
	type router struct{}
	s, reader := onKafka[router](t), metric.NewManualReader()
	s.config.MeterProvider = metric.NewMeterProvider(metric.WithReader(reader))
	var (
		flaky  atomic.Int64
		mended atomic.Bool
	)
	s.send(legacy("flaky", "a1"), legacy("bad", "a2", kafka.KeyMetadata, "key", "Own", "x"), legacy("flaky", "a1"), legacy("good", "a3"))
	s.route(writing[router](func(_ string, msg *message.Message, _ pgx.Tx) error {
		if msg.UUID == "bad" && !mended.Load() || msg.UUID == "flaky" && flaky.Add(1) < 3 {
			msg.Payload[0], msg.Metadata["Own"] = '!', "changed"
			return errors.New("not\nnow")
		}
		return nil
	}))

	letter := s.settles("a1 a3", 1)[0]
	want := legacy("", "", "Own", "x", "_watermill_message_uuid", "bad", "Event-Id", "bad",
		"Dlq-Group", s.group, "Dlq-Attempts", "3", "Dlq-Partition", "0", "Dlq-Offset", "1", "Dlq-Time", letter.Headers["Dlq-Time"],
		middleware.ReasonForPoisonedKey, "inbox: not now", middleware.PoisonedTopicKey, s.topic,
		middleware.PoisonedHandlerKey, "notes", middleware.PoisonedSubscriberKey, "kafka.Subscriber").Metadata
	if string(letter.Key) != "key" || string(letter.Value) != `{"name":"a2"}` || !maps.Equal(letter.Headers, want) {
		t.Errorf("the dead letter is %s %s\n%v, want\n%v", letter.Key, letter.Value, letter.Headers, want)
	}

	mended.Store(true)
	letter.Headers["Redrive-Group"] = "another"
	s.send(transport.Message(letter))
	s.settles("a1 a3", 1)
	letter.Headers["Redrive-Group"] = s.group
	s.send(transport.Message(letter), transport.Message(letter))
	s.settles("a1 a3 a2", 1)

	var collected metricdata.ResourceMetrics
	check(t, reader.Collect(t.Context(), &collected))
	counts := map[string]int64{}
	for _, m := range collected.ScopeMetrics[0].Metrics {
		if sum, ok := m.Data.(metricdata.Sum[int64]); ok {
			counts[strings.TrimPrefix(m.Name, "eventkit.inbox.")] = sum.DataPoints[0].Value
		}
	}
	if !maps.Equal(counts, map[string]int64{"handled": 3, "duplicates": 2, "dead_letters": 1}) {
		t.Errorf("the counters are %v", counts)
	}
}

func TestEachMiddlewareAloneSkipsAnotherGroupsRedrive(t *testing.T) {
	t.Parallel()
	for name, alone := range map[string]func(*service) message.HandlerMiddleware{
		"dlq":   (*service).deadLettering,
		"inbox": func(s *service) message.HandlerMiddleware { return inbox.Middleware(s.consumer()) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newService(t)
			s.send(legacy("theirs", "a", "redrive-group", "another"), legacy("ours", "b", "Redrive-Group", s.group))
			s.route(func(msg *message.Message) ([]*message.Message, error) {
				_, err := s.pool.Exec(msg.Context(), `INSERT INTO effects (name) VALUES ($1)`, msg.UUID)
				return nil, err
			}, alone(s))
			s.settles("ours", 0)
		})
	}
}

func TestWithoutTheInboxPanicsAreFailuresAndReturnedMessagesGoOut(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.send(legacy("panics", "a"), legacy("replies", "b"))
	s.route(func(msg *message.Message) ([]*message.Message, error) {
		if msg.UUID == "panics" {
			panic("oops")
		}
		return []*message.Message{legacy("reply", "r")}, nil
	}, s.deadLettering())
	if letter := s.settles("", 1)[0].Headers; letter["Dlq-Attempts"] != "3" || s.size("replies") != 1 {
		t.Errorf("the dead letter has %v, and %d replies went out", letter, s.size("replies"))
	}
}

// counting counts the tries that have ended.
func counting(tries *atomic.Int64) message.HandlerMiddleware {
	return func(h message.HandlerFunc) message.HandlerFunc {
		return func(msg *message.Message) ([]*message.Message, error) {
			defer tries.Add(1)
			return h(msg)
		}
	}
}

func TestADatabaseOutageSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	s := newService(t)
	s.retry.Attempts = 1
	proxy, url := faultproxy.Postgres(t, s.url)
	var (
		tries atomic.Int64
		cut   atomic.Bool
	)
	s.send(legacy("1", "a1"))
	s.route(writing[inMemory](func(_ string, msg *message.Message, tx pgx.Tx) error {
		if !cut.Swap(true) {
			proxy.Refuse()
		}
		if _, err := tx.Exec(msg.Context(), `SELECT`); err != nil {
			return errors.New("an error that hides its cause")
		}
		return nil
	}), s.deadLettering(), counting(&tries), inbox.Middleware(s.consumerOn(testenv.Pool(t, url))))
	testenv.Eventually(t, "the outage has outlasted the attempts", func() bool { return tries.Load() >= 4 })
	proxy.Restore()
	s.settles("a1", 0)

	lost := proxy.CutAfterCommit()
	s.send(legacy("2", "a2"))
	s.settles("a1 a2", 0)
	select {
	case <-lost:
	default:
		t.Error("no commit's reply was lost")
	}
}

func TestATimeoutDuringAnOutageSpendsNoAttempt(t *testing.T) {
	t.Parallel()
	s := newService(t)
	proxy, url := faultproxy.Postgres(t, s.url)
	_, err := inbox.Middleware(s.consumerOn(testenv.Pool(t, url)))(func(*message.Message) ([]*message.Message, error) {
		proxy.Refuse()
		return nil, context.DeadlineExceeded
	})(legacy("1", "a1"))
	if !errors.Is(err, context.DeadlineExceeded) || !retry.IsBlameless(err) {
		t.Errorf("the handler is blamed for %v", err)
	}
}

// interrupted runs a handler that waits for its context's end on its first call.
func (s *service) interrupted() (h message.HandlerFunc, awaitFirst func()) {
	s.retry.Attempts = 1
	var started atomic.Bool
	h = func(msg *message.Message) ([]*message.Message, error) {
		tx, _ := inbox.TxFromContext(msg.Context())
		_, err := tx.Exec(msg.Context(), `INSERT INTO effects (name) VALUES ($1)`, msg.UUID)
		if err == nil && !started.Swap(true) {
			<-msg.Context().Done()
			return nil, dlq.Permanent(errors.New("interrupted"))
		}
		return nil, err
	}
	return h, func() { testenv.Eventually(s.t, "the handler has started", started.Load) }
}

func TestAShutdownDeadLettersNothing(t *testing.T) {
	t.Parallel()
	type shutdown struct{}
	s := onKafka[shutdown](t)
	h, awaitFirst := s.interrupted()
	s.send(legacy("a1", ""), legacy("a2", ""))
	stop := s.route(h)
	awaitFirst()
	stop()
	s.route(h)
	s.settles("a1 a2", 0)
}

// Our subscriber cancels a message when its partition is revoked. The stock one does not.
func TestARebalanceThatCancelsAHandlerDeadLettersNothing(t *testing.T) {
	t.Parallel()
	type revocation struct{}
	s := onKafka[revocation](t)
	addresses := s.addresses
	s.addresses, s.config.HandlerTimeout = nil, testenv.Patience
	h, awaitFirst := s.interrupted()
	s.send(legacy("a1", ""), legacy("a2", ""))
	s.route(h)
	awaitFirst()
	// Only a member that knows no cooperative rebalancing makes ours give up its partition.
	s.addresses = addresses
	s.route(h)
	s.settles("a1 a2", 0)
}

// refusing fails each Publish until it is opened.
type refusing struct {
	message.Publisher
	open  atomic.Bool
	tries atomic.Int64
}

func (r *refusing) Publish(topic string, messages ...*message.Message) error {
	if r.tries.Add(1); !r.open.Load() {
		return errors.New("the broker is down")
	}
	return r.Publisher.Publish(topic, messages...)
}

func TestAMessageIsAcknowledgedOnlyOnceItsCopyIsThere(t *testing.T) {
	t.Parallel()
	s := newService(t)
	publisher := &refusing{Publisher: s.broker}
	m, err := dlq.Middleware(publisher, dlq.MiddlewareConfig{Group: s.group, Logger: s.config.Logger})
	check(t, err)
	var calls atomic.Int64
	h := func(*message.Message) ([]*message.Message, error) {
		calls.Add(1)
		return nil, dlq.Permanent(context.Canceled)
	}
	s.send(legacy("1", "a1"))
	stop := s.route(h, m)
	testenv.Eventually(t, "the copy is retried", func() bool { return publisher.tries.Load() >= 3 })
	stop()
	if s.committed() != 0 || calls.Load() != 1 {
		t.Errorf("the offset is %d after %d calls of the handler", s.committed(), calls.Load())
	}

	before := publisher.tries.Load()
	s.route(h, m)
	testenv.Eventually(t, "the copy is tried again", func() bool { return publisher.tries.Load() > before })
	publisher.open.Store(true)
	s.settles("", 1)
}

func TestAMistakeInTheMiddlewaresUseIsNamed(t *testing.T) {
	t.Parallel()
	publisher := &refusing{}
	_, noPublisher := dlq.Middleware(nil, dlq.MiddlewareConfig{Group: "g"})
	_, noGroup := dlq.Middleware(publisher, dlq.MiddlewareConfig{})
	_, badRetry := dlq.Middleware(publisher, dlq.MiddlewareConfig{Group: "g", Retry: dlq.Retry{Attempts: -1}})
	m, err := dlq.Middleware(publisher, dlq.MiddlewareConfig{Group: "g"})
	check(t, err)
	_, noRouter := m(message.PassthroughHandler)(legacy("1", "a1"))
	for want, err := range map[string]error{"publisher": noPublisher, "Group": noGroup, "Retry.Attempts": badRetry, "Router": noRouter} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("the error is %v, want one that mentions %s", err, want)
		}
	}
}

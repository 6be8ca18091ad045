package acceptance

import (
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/outbox"
)

// logs keeps what its logger writes, at every level.
type logs struct {
	logger *slog.Logger
	mu     sync.Mutex
	text   strings.Builder
}

type line struct {
	Level, Msg, Group string
	EventID           string `json:"event_id"`
	CorrelationID     string `json:"correlation_id"`
	EventType         string `json:"event_type"`
}

func newLogs(t *testing.T) *logs {
	l := &logs{}
	l.logger = slog.New(slog.NewJSONHandler(l, &slog.HandlerOptions{Level: slog.LevelDebug}))
	t.Cleanup(func() {
		if t.Failed() || testing.Verbose() {
			t.Logf("the log:\n%s", l)
		}
	})
	return l
}

func (l *logs) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logs) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

// lines returns those that a logger at the default level would have written.
func (l *logs) lines(t *testing.T) (all []line) {
	for text := range strings.Lines(l.String()) {
		var parsed line
		testenv.Check(t, json.Unmarshal([]byte(text), &parsed))
		if parsed.Level != "DEBUG" {
			all = append(all, parsed)
		}
	}
	return all
}

func TestLogsNameTheEventAndNeverItsPayload(t *testing.T) {
	t.Parallel()
	type own struct{}
	logs := newLogs(t)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), logger: logs.logger})
	stop := s.start()
	s.fail("account", 1, attempts) // with an error that quotes the payload
	e := s.event("account", 1)
	s.check(s.commit(envelope.WithCorrelationID(t.Context(), "request-7"), e))
	s.publishRaw(s.even, `{"account": "other", "n": "`+secret+`", "secret": `+secret, nil)
	s.awaitStored("dead", "dead")
	stop()

	var levels []string
	for _, l := range logs.lines(t) {
		if l.EventID == idOf(t, e) {
			levels = append(levels, l.Level)
			if l.CorrelationID != "request-7" || l.EventType != s.odd || l.Group != s.group {
				t.Errorf("a line does not place its event: %+v", l)
			}
		}
	}
	if want := []string{"WARN", "WARN", "ERROR"}; !slices.Equal(levels, want) {
		t.Errorf("two retries and a dead letter were logged as %v, want %v", levels, want)
	}
	if strings.Contains(logs.String(), secret) {
		t.Error("a payload is in the log")
	}
}

func TestAnOutageIsAFewLinesAndShowsInHealth(t *testing.T) {
	t.Parallel()
	t.Run("of Postgres", func(t *testing.T) {
		t.Parallel()
		type own struct{}
		direct := sharedDatabase(t)
		proxy, url := faultproxy.Postgres(t, direct.url)
		logs := newLogs(t)
		s := newSystem(t, kindsOf[own](), setting{producer: openDatabase(t, url, direct.schema), logger: logs.logger})
		relayed := s.box
		s.producer = direct // so that events are added during the outage
		s.box = s.newOutbox()
		s.outage(logs, relayed, proxy.Refuse, proxy.Restore)
	})
	t.Run("of the broker", func(t *testing.T) {
		t.Parallel()
		type own struct{}
		broker, err := launch.StartFake()
		testenv.Check(t, err)
		t.Cleanup(broker.Close)
		var down atomic.Bool
		broker.Control(func(kmsg.Request) (kmsg.Response, error, bool) {
			broker.KeepControl()
			return nil, errors.New("hang up"), down.Load()
		})
		logs := newLogs(t)
		s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), brokers: broker.ListenAddrs(), logger: logs.logger})
		s.outage(logs, s.box, func() { down.Store(true) }, func() { down.Store(false) })
	})
}

func (s *system) outage(logs *logs, box *outbox.Outbox, begin, end func()) {
	t, consumer := s.t, s.newConsumer(s.group)
	awaitHealth := func(want bool, when string) {
		t.Helper()
		testenv.Eventually(t, "the relay's health "+when, func() bool { return (box.Health(t.Context()) == nil) == want })
		testenv.Eventually(t, "the consumer's health "+when, func() bool { return (consumer.Health(t.Context()) == nil) == want })
	}
	awaitHealth(false, "before it runs")
	stopRelay, stopConsumer := s.relay(box), s.consume(consumer)
	s.add("account", 1, 2)
	s.await("account", 2)
	awaitHealth(true, "before the outage")

	before, began := len(logs.lines(t)), time.Now()
	begin()
	const accounts = 100
	for i := range accounts {
		s.add(fmt.Sprint("account", i), 1, 2)
	}
	awaitHealth(false, "in the outage")
	// Long enough for dozens of tries, each of which could have been a line.
	testenv.Eventually(t, "the outage has lasted", func() bool { return time.Since(began) > 3*time.Second })
	end()
	for i := range accounts {
		s.await(fmt.Sprint("account", i), 2)
	}
	awaitHealth(true, "after the outage")

	// An activity reports its failure, repeats that twice a minute, and reports its recovery.
	limit, counts := 2+int(time.Since(began)/(30*time.Second)), map[string]int{}
	for _, l := range logs.lines(t)[before:] {
		if counts[l.Msg]++; counts[l.Msg] > limit || l.Level == "ERROR" {
			t.Errorf("%s line %d of %q", l.Level, counts[l.Msg], l.Msg)
		}
	}
	// The relay and the consumer have a dozen activities between them.
	if len(counts) > 2*12 {
		t.Errorf("the outage made %d kinds of lines", len(counts))
	}
	contains(t, "the log", logs.String(), "failed; retrying", "works again")
	stopRelay()
	stopConsumer()
	awaitHealth(false, "after it stopped")
}

package outbox_test

import (
	"bytes"
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/outbox"
)

type logBook struct {
	mu   sync.Mutex
	text bytes.Buffer
}

func (l *logBook) Write(p []byte) (int, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.Write(p)
}

func (l *logBook) String() string {
	l.mu.Lock()
	defer l.mu.Unlock()
	return l.text.String()
}

func (l *logBook) attach(c *outbox.Config) { c.Logger = slog.New(slog.NewTextHandler(l, nil)) }

func TestABrokerOutageRejectsNothingAndLogsAFewLines(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, _ func(string) error) {
		logs := &logBook{}
		f := setup(t, logs.attach)
		var tries atomic.Int64
		b.on(func(context.Context, sent) error {
			tries.Add(1)
			return errDown
		})
		f.add(series("a", 50, 3)...)
		relay(t, f.Outbox, p)
		testenv.Eventually(t, "several tries", func() bool { return tries.Load() >= 250 })
		wantError(t, f.Health(t.Context()), "publishing from the outbox", errDown.Error())
		if s := f.status(); s.Rejected != 0 || s.Depth != 150 {
			t.Errorf("got %+v", s)
		}

		if lines := strings.Count(logs.String(), "\n"); lines > 4 {
			t.Errorf("got %d lines:\n%s", lines, logs)
		}
		b.on(nil)
		f.awaitDepth(0)
		wantOnceInOrder(t, b.all(), 150)
		check(t, awaitHealth(t, f.Outbox, true))
	})
}

func TestAnOutageOfSomeRecordsSetsThemAsideWithoutBlame(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	b.on(refusing("offline", errDown))
	f.add(place("offline", 0))
	relay(t, f.Outbox, batching{b})
	n := 0
	testenv.Eventually(t, "the row to be set aside", func() bool {
		f.add(place("online", n))
		n++
		return f.status().Retrying == 1
	})
	b.on(nil)
	f.awaitDepth(0)
	wantOnceInOrder(t, b.all(), n+1)
}

func TestARejectionIsLoggedWithIDsAndNoPayload(t *testing.T) {
	t.Parallel()
	logs, b := &logBook{}, &broker{}
	f := setup(t, logs.attach)
	b.on(refusing("", rejection("no such topic")))
	e := event.New(placed{Order: "a", Note: "secret-token"})
	e.CorrelationID = "request-1"
	f.add(e)
	relay(t, f.Outbox, batching{b})
	f.awaitFailed(func(r outboxdb.Row) bool { return r.Attempts >= 3 })
	text := logs.String()
	want := "service=shop event_id=" + e.ID + " correlation_id=request-1 event_type=order.placed"
	if !strings.Contains(text, want) || strings.Contains(text, "attempts=2") || strings.Contains(text, "secret-token") {
		t.Errorf("got:\n%s", text)
	}
}

func TestAPublisherThatHangsOrPanicsIsLeftBehind(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, _ func(string) error) {
		f := setup(t, func(c *outbox.Config) { c.PublishTimeout = 200 * time.Millisecond })
		never := make(chan struct{})
		defer close(never)
		var calls atomic.Int64
		b.on(func(_ context.Context, s sent) error {
			switch n := calls.Add(1); {
			case n == 1 || s.Order == "last":
				<-never
			case n == 2:
				panic("boom")
			}
			return nil
		})
		f.add(series("a", 1, 3)...)
		stop := relay(t, f.Outbox, p)
		f.awaitDepth(0)
		wantInOrder(t, b.all(), 3)

		before := calls.Load()
		f.add(place("last", 0))
		testenv.Eventually(t, "another hung call", func() bool { return calls.Load() > before })
		stop()
		if s := f.status(); s.Depth != 1 || s.Relay != "" {
			t.Errorf("got %+v, want the row kept and the lease released", s)
		}
	})
}

func TestADatabaseOutageIsRiddenOut(t *testing.T) {
	t.Parallel()
	logs, b := &logBook{}, &broker{}
	f := setup(t, logs.attach)
	proxy, url := faultproxy.Postgres(t, f.url)
	box := f.replica(testenv.Pool(t, url))
	proxy.Refuse()
	relay(t, box, batching{b})
	testenv.Eventually(t, "the outage to show", func() bool {
		err := box.Health(t.Context())
		return err != nil && strings.Contains(err.Error(), "checking schema")
	})
	proxy.Restore()

	f.add(series("a", 20, 50)...)
	var calls atomic.Int64
	b.on(func(context.Context, sent) error {
		switch n := calls.Add(1); {
		case n%300 == 0:
			proxy.Cut()
		case n%170 == 0:
			return rejection("not now")
		}
		return nil
	})
	f.awaitDepth(0)
	wantInOrder(t, b.all(), 1000)
	check(t, awaitHealth(t, box, true))
	if lines := strings.Count(logs.String(), "\n"); lines > 20 {
		t.Errorf("got %d lines:\n%s", lines, logs)
	}
}

func TestAPoolOfSilentConnectionsIsReplaced(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	proxy, url := faultproxy.Postgres(t, f.url+"&pool_min_conns=8")
	pool := testenv.Pool(t, url)
	testenv.Eventually(t, "a full pool", func() bool { return pool.Stat().IdleConns() == 8 })
	box := f.replica(pool)
	stop := relay(t, box, batching{b})
	check(t, awaitHealth(t, box, true))

	proxy.SilenceOpen()
	f.add(series("a", 2, 2)...)
	f.awaitDepth(0)
	wantInOrder(t, b.all(), 4)
	proxy.Cut()
	stop()
}

func TestOthersFlowPastMoreRowsOfAnOfflinePartitionThanTheWindowHolds(t *testing.T) {
	t.Parallel()
	logs, b := &logBook{}, &broker{}
	f := setup(t, logs.attach)
	b.on(func(_ context.Context, s sent) error {
		if strings.HasPrefix(s.Order, "offline") {
			return fmt.Errorf("order.placed partition 3: %w", transport.ErrNoLeader)
		}
		return nil
	})
	f.add(series("offline", 3000, 3)...)
	f.add(series("online", 10, 3)...)
	relay(t, f.Outbox, batching{b})
	f.awaitDepth(9000)
	check(t, awaitHealth(t, f.Outbox, true))
	if s := f.status(); s.Rejected != 0 || strings.Count(logs.String(), "partition 3") != 1 {
		t.Errorf("got %+v and the log:\n%s", s, logs)
	}
	b.on(nil)
	f.awaitDepth(0)
	wantOnceInOrder(t, b.all(), 9030)
}

package eventkit_test

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit"
	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/internal/testenv/faultproxy"
)

// count registers a handler that counts its calls.
func count[T event.Payload](c *inbox.Consumer, opts ...inbox.Option) *atomic.Int64 {
	calls := new(atomic.Int64)
	inbox.Handle(c, func(context.Context, pgx.Tx, event.Event[T]) error {
		calls.Add(1)
		return nil
	}, opts...)
	return calls
}

// withKafkaDown puts a proxy that refuses in front of the only broker that the service is told of.
func withKafkaDown(t *testing.T, config *eventkit.Config) *faultproxy.Proxy {
	proxy := faultproxy.New(t, config.Kafka.Brokers[0])
	proxy.Refuse()
	config.Kafka.Brokers = []string{proxy.Addr()}
	return proxy
}

func TestAServiceTakesRequestsWithKafkaDownAndCatchesUp(t *testing.T) {
	t.Parallel()
	type own struct{}
	config := configFor(t, note[own]{})
	kafka := withKafkaDown(t, &config)
	s := open(t, config)
	calls := count[note[own]](s.Consumer)
	server := newServer(t, func(w http.ResponseWriter, r *http.Request) { fmt.Fprint(w, add(r.Context(), s, note[own]{})) })
	run(t, s, server)

	awaitHealth(t, s, http.StatusOK, "postgres: ok", "no broker of "+kafka.Addr()+" answered")
	testenv.Eventually(t, "the server listens", func() bool { return listens(server) })
	if answer := post(server); answer != "<nil>" {
		t.Fatalf("adding an event: %s", answer)
	}
	kafka.Restore()
	testenv.Eventually(t, "the topic is made, and the event handled", func() bool { return calls.Load() == 1 })
	awaitHealth(t, s, http.StatusOK, "kafka: ok", "relay: ok", "group "+config.Inbox.Group+": ok")
}

func TestAStopDrainsRequestsThenHandlersThenTheOutbox(t *testing.T) {
	t.Parallel()
	type (
		asked    struct{}
		answered struct{}
	)
	config := configFor(t, note[asked]{}, note[answered]{})
	config.DrainTimeout, config.Inbox.StopTimeout = testenv.Patience, testenv.Patience
	s := open(t, config)
	requested, stopping, handling := make(chan struct{}), make(chan struct{}), make(chan struct{})
	// The request adds its event only once the stop has begun, and lasts until that is being handled.
	server := newServer(t, func(w http.ResponseWriter, r *http.Request) {
		close(requested)
		<-stopping
		fmt.Fprint(w, add(r.Context(), s, note[asked]{}))
		select {
		case <-handling:
		case <-r.Context().Done():
		}
	})
	// The handler adds its own only once the consumer has been told to stop.
	var added atomic.Bool
	inbox.Handle(s.Consumer, func(ctx context.Context, tx pgx.Tx, _ event.Event[note[asked]]) error {
		close(handling)
		for s.Consumer.Health(ctx) == nil && ctx.Err() == nil {
			time.Sleep(10 * time.Millisecond)
		}
		err := s.Outbox.Add(ctx, tx, event.New(note[answered]{}))
		added.Store(err == nil)
		return err
	})
	ctx, stop := context.WithCancel(t.Context())
	defer stop()
	stopped, answer := make(chan error), make(chan string)
	go func() { stopped <- s.Run(ctx, server) }()
	awaitHealth(t, s, http.StatusOK, "kafka: ok", "relay: ok", config.Inbox.Group+": ok")
	go func() { answer <- post(server) }()
	<-requested

	stop()
	awaitHealth(t, s, http.StatusServiceUnavailable, "stopping")
	testenv.Eventually(t, "the server takes no new request", func() bool { return !listens(server) })
	close(stopping)
	if got := <-answer; got != "<nil>" {
		t.Errorf("the request under way got %q", got)
	}
	testenv.Check(t, <-stopped)
	topic := note[answered]{}.Spec().Type
	ends, err := s.Broker.EndOffsets(t.Context(), []string{topic})
	if !added.Load() || err != nil || ends[topic][0] != 1 || pendingRows(t, s) != 0 {
		t.Errorf("the handler added its event: %t; Kafka has %v (%v), and the outbox %d", added.Load(), ends, err, pendingRows(t, s))
	}
}

func TestAStopGivesUpOnARequestAndOnKafkaAndLosesNothing(t *testing.T) {
	t.Parallel()
	type own struct{}
	config := configFor(t, note[own]{})
	config.DrainTimeout = 200 * time.Millisecond
	withKafkaDown(t, &config)
	s := open(t, config)
	count[note[own]](s.Consumer)
	requested, cancelled := make(chan struct{}), make(chan time.Time, 1)
	server := newServer(t, func(_ http.ResponseWriter, r *http.Request) {
		close(requested)
		<-r.Context().Done()
		cancelled <- time.Now()
	})
	stop := run(t, s, server)
	testenv.Check(t, add(t.Context(), s, note[own]{}))
	testenv.Eventually(t, "the server listens", func() bool { return listens(server) })
	go post(server)
	<-requested

	began := time.Now()
	stop()
	if took, stated := time.Since(began), config.DrainTimeout+20*time.Second; took > stated {
		t.Errorf("the stop took %s, want at most %s", took, stated)
	}
	if had := (<-cancelled).Sub(began); had < config.DrainTimeout {
		t.Errorf("the request was cancelled after %s, want %s", had, config.DrainTimeout)
	}
	if n := pendingRows(t, s); n != 1 {
		t.Errorf("the outbox has %d rows, want the one that could not be sent", n)
	}
}

func TestAFurtherGroupIsNotHeldBackByAnother(t *testing.T) {
	t.Parallel()
	type own struct{}
	config := configFor(t, note[own]{})
	s := open(t, config)
	inbox.Handle(s.Consumer, func(context.Context, pgx.Tx, event.Event[note[own]]) error {
		return dlq.Permanent(errors.New("broken"))
	})
	name := testenv.Name(t, "shop-search")
	search := s.Group(name)
	calls := count[note[own]](search)
	s.Group(testenv.Name(t, "unused"))
	if s.Group(name) != search || s.Group(config.Inbox.Group) != s.Consumer {
		t.Error("one name gives two consumers")
	}
	run(t, s)
	testenv.Check(t, errors.Join(add(t.Context(), s, note[own]{1}), add(t.Context(), s, note[own]{2})))
	testenv.Eventually(t, "the second group has handled both", func() bool { return calls.Load() == 2 })
}

func TestRunStopsOnWhatWaitingCannotMend(t *testing.T) {
	t.Parallel()
	type own struct{}
	for want, runWith := range map[string]func(*testing.T, *eventkit.Service) error{
		"address already in use": func(t *testing.T, s *eventkit.Service) error {
			server := newServer(t, nil)
			taken, err := net.Listen("tcp", server.Addr)
			testenv.Check(t, err)
			defer taken.Close()
			return s.Run(t.Context(), newServer(t, nil), server)
		},
		"Concurrency": func(t *testing.T, s *eventkit.Service) error {
			count[note[own]](s.Consumer, inbox.Concurrency(-1))
			return s.Run(t.Context())
		},
		`Group(" spaced")`: func(t *testing.T, s *eventkit.Service) error {
			count[note[own]](s.Group(" spaced"))
			return s.Run(t.Context())
		},
		"got a handler after Run began": func(t *testing.T, s *eventkit.Service) error {
			stopped := make(chan error)
			go func() { stopped <- s.Run(t.Context()) }()
			awaitHealth(t, s, http.StatusOK, "relay: ok")
			count[note[own]](s.Consumer)
			return <-stopped
		},
		"called twice": func(t *testing.T, s *eventkit.Service) error {
			run(t, s)()
			return s.Run(t.Context())
		},
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			wantError(t, runWith(t, open(t, configFor(t))), want)
		})
	}
}

func TestHealthFailsWhilePostgresIsUnusable(t *testing.T) {
	t.Parallel()
	config := configFor(t)
	postgres, url := faultproxy.Postgres(t, config.Pool.Config().ConnString())
	config.Pool = testenv.Pool(t, url)
	s := open(t, config)
	awaitHealth(t, s, http.StatusOK, "postgres: ok")
	postgres.Refuse()
	awaitHealth(t, s, http.StatusServiceUnavailable, "postgres: ")
	postgres.Restore()
	awaitHealth(t, s, http.StatusOK, "postgres: ok")

	config.Pool = testenv.Pool(t, url, func(c *pgxpool.Config) { c.ConnConfig.RuntimeParams["default_transaction_read_only"] = "on" })
	awaitHealth(t, open(t, config), http.StatusServiceUnavailable, "read-only")
}

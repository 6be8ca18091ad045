package eventkit

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
)

// Service is one replica of a service: its pool, its outbox and its consumers, which start and
// stop together. Make it with [Open], register the handlers, and call [Service.Run].
type Service struct {
	Pool   *pgxpool.Pool
	Outbox *outbox.Outbox
	// Consumer is the service's own group. It is not run if it has no handler.
	Consumer *inbox.Consumer
	// Broker is for the console, and for whatever else needs Kafka itself.
	Broker *kafka.Broker

	config  Config
	logger  *slog.Logger
	pending *outboxdb.Service
	// kafka has the latest result of asking Kafka, once kafkaAsked is closed.
	kafka      *retry.Outage
	kafkaAsked chan struct{}

	started, stopping atomic.Bool

	mu       sync.Mutex
	groups   map[string]*inbox.Consumer
	mistakes []error
}

// Open connects to Postgres and migrates eventkit's tables. It does not wait for Kafka, so a
// service starts and takes requests while that is down. ctx bounds only this call.
//
// A variable of the environment that is missing or wrong is an error that names it.
func Open(ctx context.Context, config Config) (*Service, error) {
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("eventkit: %w", err)
	}
	logger := config.Logger.With("service", config.Service)
	s := &Service{
		Pool: config.Pool, config: config, logger: logger,
		kafka: retry.NewOutage(logger, "reaching Kafka"), kafkaAsked: make(chan struct{}),
	}
	if err := s.connect(ctx); err != nil {
		return nil, errors.Join(fmt.Errorf("eventkit: %w", err), s.Close())
	}
	return s, nil
}

func (s *Service) connect(ctx context.Context) (err error) {
	if s.Broker, err = kafka.New(s.config.Kafka); err != nil {
		return err
	}
	if s.Pool == nil {
		if s.Pool, err = poolFromEnv(ctx, s.config.Inbox.Concurrency); err != nil {
			return err
		}
	}
	if s.Outbox, err = outbox.New(s.Pool, s.config.Outbox); err != nil {
		return err
	}
	if s.Consumer, err = inbox.New(s.Pool, s.config.Inbox); err != nil {
		return err
	}
	s.groups = map[string]*inbox.Consumer{s.config.Inbox.Group: s.Consumer}
	tables, _ := schema.Parse(s.config.Outbox.Schema) // outbox.New has checked it
	s.pending = outboxdb.New(s.Pool, tables).Service(s.config.Outbox.Service)

	if err := s.Outbox.Migrate(ctx); err != nil {
		return err
	}
	return s.Consumer.Migrate(ctx) // its schema may be another
}

// Group returns the Consumer of a further group, with the settings of Config.Inbox. It gets every
// event for itself, so its failures hold nothing back in the others. The same name gives the same
// Consumer, and Run reports a name that is not valid.
//
// The name is that of a Kafka consumer group, which no other service may use. So begin it with
// the service's own, as in "review-search".
func (s *Service) Group(name string) *inbox.Consumer {
	s.mu.Lock()
	defer s.mu.Unlock()
	if c, ok := s.groups[name]; ok {
		return c
	}
	config := s.config.Inbox
	config.Group = name
	c, err := inbox.New(s.Pool, config)
	if name == "" {
		err = errors.New("the name is empty")
	}
	if err != nil {
		s.mistakes = append(s.mistakes, fmt.Errorf("Group(%.64q): %w", name, err))
		// The caller goes on to register handlers, so it gets a Consumer that never runs.
		c, _ = inbox.New(s.Pool, s.config.Inbox)
		return c
	}
	s.groups[name] = c
	return c
}

// closeTimeout bounds Close, since a pool waits for every connection to come back, and code
// that ignores its context may hold one.
const closeTimeout = 2 * time.Second

// Close closes the connections to Kafka, and the pool if Open made it. Call it after Run has
// returned. It takes at most 2 s, and may be called again.
func (s *Service) Close() error {
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		if s.Broker != nil {
			_ = s.Broker.Close() // it never fails
		}
		if s.Pool != s.config.Pool {
			s.Pool.Close()
		}
	}()
	select {
	case <-closed:
		return nil
	case <-time.After(closeTimeout):
		return fmt.Errorf("eventkit: connections are still in use after %s", closeTimeout)
	}
}

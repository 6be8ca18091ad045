package eventtest

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"testing"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/outbox"
)

// Broker is an in-memory broker for one test, which also runs the test's relays and
// consumers and so can tell when they are all quiet. It is an inbox.Broker and an
// inbox.Progress. Every topic exists, has one partition and keeps all its records.
type Broker struct {
	t testing.TB

	mu        sync.Mutex
	log       map[string][]envelope.Record
	published int // records in all topics
	cursors   map[subscription]*cursor
	changed   chan struct{} // closed and replaced by each Publish
	outboxes  []relayed
	consumers []*inbox.Consumer
	failure   error // of a relay or a consumer, and not yet reported
	// timed says that the test has called Advance, so that snoozes are no longer cut short.
	timed bool
}

var (
	_ inbox.Broker   = (*Broker)(nil)
	_ inbox.Progress = (*Broker)(nil)
)

// relayed is an outbox that the Broker drains.
type relayed struct {
	store     outboxdb.Store
	service   string
	recurring *relay.Recurring
}

// NewBroker returns an empty Broker. What it starts is stopped when the test ends.
func NewBroker(t testing.TB) *Broker {
	return &Broker{t: t, log: map[string][]envelope.Record{}, cursors: map[subscription]*cursor{}, changed: make(chan struct{})}
}

// Outbox makes an outbox, migrates it and relays it to b. Code under test may as well
// add through an Outbox of its own with the same database, Service and Schema.
func (b *Broker) Outbox(pool *pgxpool.Pool, config outbox.Config) *outbox.Outbox {
	b.t.Helper()
	box, err := outbox.New(pool, config)
	must(b.t, err)
	name, err := schema.Parse(config.Schema)
	must(b.t, err)
	b.start(box.Migrate, func(ctx context.Context) error { return box.Relay(ctx, b) })
	b.mu.Lock()
	defer b.mu.Unlock()
	b.outboxes = append(b.outboxes, relayed{outboxdb.New(pool, name), config.Service, relay.RecurringOf(box)})
	return box
}

// Run migrates the consumers and runs them on b. Register their handlers first.
func (b *Broker) Run(consumers ...*inbox.Consumer) {
	b.t.Helper()
	for _, c := range consumers {
		b.start(c.Migrate, func(ctx context.Context) error { return c.Run(ctx, b) })
	}
	b.mu.Lock()
	defer b.mu.Unlock()
	b.consumers = append(b.consumers, consumers...)
}

// start gives each loop a cleanup of its own, which therefore comes before that of its pool.
func (b *Broker) start(migrate, run func(context.Context) error) {
	b.t.Helper()
	migrating, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	must(b.t, migrate(migrating))

	ctx, stop := context.WithCancel(context.Background())
	var wg sync.WaitGroup
	wg.Go(func() {
		if err := run(ctx); err != nil {
			b.mu.Lock()
			defer b.mu.Unlock()
			b.failure = err
		}
	})
	b.t.Cleanup(func() {
		stop()
		wg.Wait()
		if err := b.takeFailure(); err != nil {
			b.t.Errorf("eventtest: %v", err)
		}
	})
}

func (b *Broker) takeFailure() error {
	b.mu.Lock()
	defer b.mu.Unlock()
	err := b.failure
	b.failure = nil
	return err
}

// Send publishes events as if from a service that is not part of the test. Unlike
// those of an outbox, they are ordered only within a topic.
func (b *Broker) Send(events ...event.Any) {
	b.t.Helper()
	for _, e := range events {
		for _, r := range encode(b.t, e) {
			if err := b.Publish(r.Topic, transport.Message(r)); err != nil {
				must(b.t, fmt.Errorf("sending %s: %w", name(e), err))
			}
		}
	}
}

// Published waits as [Broker.DeadLetters] does, and returns the events of type T that
// have reached b, in order and each once.
func Published[T event.Payload](b *Broker) []event.Event[T] {
	b.t.Helper()
	spec, err := event.SpecOf[T]()
	must(b.t, err)
	b.DeadLetters()
	b.mu.Lock()
	records := b.log[spec.Topic]
	b.mu.Unlock()
	seen := map[string]bool{}
	return slices.DeleteFunc(decodeAll[T](b.t, records), func(e event.Event[T]) bool {
		repeat := seen[e.ID]
		seen[e.ID] = true
		return repeat
	})
}

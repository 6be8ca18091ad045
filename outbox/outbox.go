// Package outbox publishes events with the transaction that caused them.
//
// [Outbox.Add] stores events in the caller's Postgres transaction, so they exist
// if and only if it commits. [Outbox.Relay] sends them to a broker and deletes
// them: each at least once, and those of one aggregate in commit order.
//
//	box, err := outbox.New(pool, outbox.Config{Service: "review"})
//	err = box.Migrate(ctx)
//	group.Go(func() error { return box.Relay(ctx, broker) })
//
//	err = pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
//		// ... the business write ...
//		return box.Add(ctx, tx, event.New(event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5}))
//	})
//
// Run Relay in every replica; a lease picks the active one. A record that the
// broker rejects holds back its own aggregate and nothing else, and goes out by
// itself once the cause is mended.
//
// [Outbox.Schedule] stores an event that is published at a later time, unless
// [Outbox.Unschedule] cancels it. [Outbox.Every] adds one at each time of a cron expression.
//
// Services on database/sql, GORM or sqlx use [Outbox.AddSQL], or watermill-sql's
// Publisher with [Outbox.SchemaAdapter]. Programs in other languages, and triggers,
// call the SQL function add_event.
package outbox

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/names"
)

// Config tunes an Outbox. Only Service is required.
type Config struct {
	// Service is the publisher's name, as in its events' Specs. Rows and the
	// relay's lease are keyed by it, so services can share a schema.
	Service string
	// Schema is the Postgres schema of the tables. Default "eventkit".
	Schema string
	// MaxEventBytes bounds an event's value, key and headers together. Default
	// 900 KiB, which leaves room for dead-letter headers under Kafka's 1 MiB.
	MaxEventBytes int
	// PublishTimeout is how long the relay waits for one call to the publisher
	// before it sends the records again. Default 10 s.
	PublishTimeout time.Duration
	// Logger receives the relay's lines, never payloads. Default slog.Default().
	Logger *slog.Logger
	// TracerProvider and MeterProvider default to OpenTelemetry's global ones.
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

func (c Config) resolve() (Config, error) {
	switch {
	case c.Service == "":
		return c, errors.New("Config.Service is empty, want the publishing service's name")
	case names.Problem(c.Service) != "":
		return c, fmt.Errorf("Config.Service is %.64q, want at most %d bytes of UTF-8 without control characters", c.Service, names.MaxBytes)
	case c.MaxEventBytes < 0:
		return c, fmt.Errorf("Config.MaxEventBytes is %d, want a positive size", c.MaxEventBytes)
	case c.PublishTimeout < 0:
		return c, fmt.Errorf("Config.PublishTimeout is %s, want a positive duration", c.PublishTimeout)
	}
	c.MaxEventBytes = cmp.Or(c.MaxEventBytes, 900<<10)
	c.PublishTimeout = cmp.Or(c.PublishTimeout, 10*time.Second)
	c.Logger = cmp.Or(c.Logger, slog.Default()).With("service", c.Service)
	if c.TracerProvider == nil {
		c.TracerProvider = otel.GetTracerProvider()
	}
	if c.MeterProvider == nil {
		c.MeterProvider = otel.GetMeterProvider()
	}
	return c, nil
}

// Outbox is one service's outbox. It is safe for concurrent use.
type Outbox struct {
	recurringHolder
	config    Config
	pool      *pgxpool.Pool
	schema    schema.Name
	db        *outboxdb.Service
	telemetry *relay.Telemetry

	// added tells the active relay, if it is in this process, that a commit is near.
	added retry.Signal

	mu     sync.Mutex
	relays []*relay.Relay
}

// New returns the outbox of config.Service. It starts nothing and runs no SQL.
func New(pool *pgxpool.Pool, config Config) (*Outbox, error) {
	if pool == nil {
		return nil, errors.New("outbox: the pool is nil")
	}
	config, err := config.resolve()
	if err != nil {
		return nil, fmt.Errorf("outbox: %w", err)
	}
	name, err := schema.Parse(config.Schema)
	if err != nil {
		return nil, fmt.Errorf("outbox: Config.Schema: %w", err)
	}
	t, err := relay.NewTelemetry(config.Service, config.TracerProvider, config.MeterProvider)
	if err != nil {
		return nil, fmt.Errorf("outbox: Config.MeterProvider: %w", err)
	}
	db := outboxdb.New(pool, name).Service(config.Service)
	return &Outbox{
		recurringHolder: relay.Hold(relay.NewRecurring(db, config.Logger)),
		config:          config, pool: pool, schema: name, db: db, telemetry: t, added: retry.NewSignal(),
	}, nil
}

// Migrate creates or upgrades eventkit's tables. Replicas may call it at once. If
// the tables are up to date it changes nothing, and needs no right to.
func (o *Outbox) Migrate(ctx context.Context) error {
	if err := schema.Migrate(ctx, o.pool, o.schema); err != nil {
		return fmt.Errorf("outbox: %w", err)
	}
	return nil
}

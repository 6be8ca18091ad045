// Package consume is the machinery behind inbox.Consumer. Every event takes the same three steps:
//
//	Kafka or a webhook --intake--> its aggregate's queue in Postgres --lease--> a handler --finish--> a claim
//
// Package intake stores it, in the order that package admit decides. The loop in leasing.go leases
// the queues that are ready, and package dispatch gives them to workers. A worker (worker.go) asks
// the handler's gate, and has package execute call the handler and finish the event. If that fails,
// failure.go says what follows. All the SQL is in package inboxdb.
//
// This package wires those together, and has the small loops that a replica runs beside them.
package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/registry"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
)

// Config is inbox.Config, validated and with its defaults applied.
type Config struct {
	Service, Group string
	Schema         schema.Name
	Retry          retry.Policy
	Concurrency    int
	HandlerTimeout time.Duration
	StopTimeout    time.Duration
	Retention      time.Duration
	AbsentAfter    time.Duration
	Logger         *slog.Logger
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Engine consumes for one group.
type Engine struct {
	pool      *pgxpool.Pool
	config    Config
	store     *inboxdb.Store
	handlers  *registry.Registry
	lines     *lines
	intake    *intake.Intake
	tracker   *position.Tracker
	telemetry *telemetry.Telemetry
	// recording is whether steps, claims and failures can be written.
	recording *retry.Outage

	// cutOff has the replicas of webhooks that could not give their leases back.
	cutOff chan string

	// wrappers is replaced, never changed.
	wrappers atomic.Pointer[[]execute.Wrapper]
	// running is nil while Run is not.
	running atomic.Pointer[replica]

	mu         sync.Mutex
	mistakes   []error
	middleware *Middleware
}

// New returns an Engine with no handlers. It starts nothing.
func New(pool *pgxpool.Pool, config Config) (*Engine, error) {
	t, err := telemetry.New(config.Service, config.Group, config.Logger, config.TracerProvider, config.MeterProvider)
	if err != nil {
		return nil, err
	}
	store := inboxdb.New(pool, config.Schema, config.Group)
	e := &Engine{
		pool: pool, config: config, store: store, telemetry: t,
		lines:     newLines(store, pool, config.Concurrency),
		tracker:   position.New(store),
		cutOff:    make(chan string, maxCutOff),
		recording: t.Outage("recording what became of events"),
	}
	e.handlers = registry.New(store, config.Service, func(ctx context.Context) error {
		return schema.CheckFor(ctx, pool, config.Schema, schema.Consumer)
	})
	e.intake = intake.New(store, e.handlers, t, func(news intake.News) {
		if r := e.running.Load(); r != nil {
			r.leasing.expect(news)
		}
	})
	e.wrappers.Store(new([]execute.Wrapper))
	return e, nil
}

// Config returns the engine's configuration.
func (e *Engine) Config() Config { return e.config }

// Pool returns the engine's pool.
func (e *Engine) Pool() *pgxpool.Pool { return e.pool }

// Store returns the group's tables.
func (e *Engine) Store() *inboxdb.Store { return e.store }

// Add registers all the handlers, or none. They are one function under several keys, and
// share the Limits of the first.
func (e *Engine) Add(handlers ...*handler.Handler) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	first := handlers[0]
	if e.running.Load() != nil {
		return fmt.Errorf("%s: registered after Run began: register every handler first", first)
	}
	limits := first.ResolveLimits(e.config.HandlerTimeout, e.config.Retry)
	for _, other := range e.handlers.Handlers() {
		if err := sameDefinition(other.Limits, limits); err != nil {
			return fmt.Errorf("%s: %w", first, err)
		}
	}
	for _, h := range handlers {
		h.Limits = limits
	}
	if err := e.handlers.Add(handlers...); err != nil {
		return err
	}
	e.lines.add(handlers)
	return nil
}

// Refuse keeps a mistake in a registration, with which Run and Receive then fail.
func (e *Engine) Refuse(mistake error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.mistakes = append(e.mistakes, mistake)
	if r := e.running.Load(); r != nil {
		r.fail(mistake)
	}
}

// Handlers lists the registered handlers, sorted by key.
func (e *Engine) Handlers() []*handler.Handler { return e.handlers.Handlers() }

// Registered reports whether a handler has been added, or refused.
func (e *Engine) Registered() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.mistakes) > 0 || len(e.lines.all()) > 0
}

// usable returns what is wrong with the registrations. The caller holds mu.
func (e *Engine) usable() error {
	if len(e.mistakes) == 0 && len(e.lines.all()) == 0 {
		return errors.New("no handler is registered: call Handle first")
	}
	return errors.Join(e.mistakes...)
}

// Use adds a wrapper inside those that were added before.
func (e *Engine) Use(w execute.Wrapper) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.wrappers.Store(new(append(slices.Clone(*e.wrappers.Load()), w)))
}

// OnFailure adds a listener.
func (e *Engine) OnFailure(hear func(context.Context, telemetry.Heard)) { e.telemetry.OnFailure(hear) }

// newExecutor returns the executor of a replica.
func (e *Engine) newExecutor(replica string, stalledSince func(time.Time) bool) *execute.Executor {
	return execute.New(execute.Config{
		Pool: e.pool, Store: e.store, Telemetry: e.telemetry, Replica: replica,
		Wrappers:     func() []execute.Wrapper { return *e.wrappers.Load() },
		StalledSince: stalledSince, Borrow: e.lines.connections.Borrow, Recording: e.recording,
	})
}

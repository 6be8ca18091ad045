// Package consume is the machinery behind inbox.Consumer. docs/architecture.md has the whole picture.
//
// Records from the broker and from the parked table become items, and wait in memory by
// aggregate. The scheduler gives out turns, each once it has the permits for it. A turn
// makes a pass: a transaction that locks the aggregates, looks, and does what package
// decide says. A handler runs inside that transaction or, as a job, under a lease that it
// commits. A message is acknowledged only after the pass that finishes or stores it.
package consume

import (
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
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
	replica   string
	store     *park.Store
	positions *position.Store
	scheduler *scheduler
	telemetry *telemetry
	leases    leases
	hooks     hooks
	pulse     pulse
	watch     crashWatch
	ends      jobEnds
	// cleansConnections: the pool has a hook that expects to run between two uses of one.
	cleansConnections bool

	mu       sync.Mutex
	mistakes []error
	guard    *Guard

	// handlers is replaced, never changed, and only while no session runs.
	handlers atomic.Pointer[map[route.Key]*Handler]
	// set is the group's handlers on all replicas; nil until ours are registered.
	set     atomic.Pointer[route.Set]
	session atomic.Pointer[session]
}

// New returns an Engine with no handlers. It starts nothing.
func New(pool *pgxpool.Pool, config Config) (*Engine, error) {
	t, err := newTelemetry(config)
	if err != nil {
		return nil, err
	}
	e := &Engine{
		pool: pool, config: config, replica: envelope.NewID(), store: park.New(pool, config.Schema, config.Group),
		positions: position.New(pool, config.Schema, config.Group),
		scheduler: newScheduler(sharedBy(pool), config.Concurrency), telemetry: t,
		leases: leases{jobs: map[string]*job{}, probes: map[string]bool{}, failing: map[string]error{}, changed: retry.NewSignal()},
		ends:   jobEnds{writer: make(chan struct{}, 1)}, cleansConnections: pool.Config().AfterRelease != nil,
	}
	e.handlers.Store(&map[route.Key]*Handler{})
	return e, nil
}

// Config returns the engine's configuration.
func (e *Engine) Config() Config { return e.config }

// Pool returns the engine's pool.
func (e *Engine) Pool() *pgxpool.Pool { return e.pool }

// Add registers all the handlers, or none. They are one function under several keys, and
// share the Limits of the first.
func (e *Engine) Add(handlers ...*Handler) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	next := maps.Clone(*e.handlers.Load())
	for _, h := range handlers {
		switch {
		case e.session.Load() != nil:
			return fmt.Errorf("%s: registered after Run began: register every handler first", h)
		case h.Spec.Internal && h.Spec.Publisher != e.config.Service:
			return fmt.Errorf("%s is internal to service %s: service %s may not subscribe", h, h.Spec.Publisher, e.config.Service)
		case next[h.Key] != nil:
			return fmt.Errorf("%s has two handlers in group %s: use one, or a second group", h, e.config.Group)
		}
		next[h.Key] = h
	}
	for _, h := range handlers {
		h.Limits = handlers[0].resolveLimits(e.config)
	}
	e.scheduler.add(handlers)
	e.handlers.Store(&next)
	e.set.Store(nil)
	return nil
}

// Refuse keeps a mistake in a registration, with which Run and Receive then fail.
func (e *Engine) Refuse(mistake error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.mistakes = append(e.mistakes, mistake)
	if s := e.session.Load(); s != nil {
		s.fail(mistake)
	}
}

// Handlers lists the registered handlers, sorted by key.
func (e *Engine) Handlers() []*Handler {
	return slices.SortedFunc(maps.Values(*e.handlers.Load()), func(a, b *Handler) int {
		return strings.Compare(a.Key.String(), b.Key.String())
	})
}

// Registered reports whether a handler has been added, or refused.
func (e *Engine) Registered() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	return len(e.mistakes) > 0 || len(*e.handlers.Load()) > 0
}

// usable returns what is wrong with the registrations. The caller holds mu.
func (e *Engine) usable() error {
	if len(e.mistakes) == 0 && len(*e.handlers.Load()) == 0 {
		return errors.New("no handler is registered: call Handle first")
	}
	return errors.Join(e.mistakes...)
}

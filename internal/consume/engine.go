// Package consume is the machinery behind inbox.Consumer.
//
// Records from the broker, from webhooks and from the parked table all become
// items. Items of one aggregate queue in a lane. A worker takes the head of a lane
// (for a batch handler, of many) and makes one pass: a transaction that locks the
// lanes, looks, and then drops, parks or runs each item. A message is acknowledged
// only after the pass that settles it has committed.
package consume

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/park"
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
	Retention      time.Duration
	AbsentAfter    time.Duration
	Logger         *slog.Logger
	TracerProvider trace.TracerProvider
	MeterProvider  metric.MeterProvider
}

// Delivery is one event as a Handler gets it.
type Delivery struct {
	Envelope envelope.Envelope
	Record   envelope.Record
	Payload  event.Payload // nil for a raw handler
}

// Handler is a registered function and its options.
type Handler struct {
	route.Handler
	Spec event.Spec // zero for a raw handler

	// Decode reads the payload. It is nil for a raw handler.
	Decode func(envelope.Record) (event.Payload, error)
	Run    func(context.Context, pgx.Tx, []Delivery) error

	BatchSize int // more than 1 for a batch handler
	Unordered bool
	StartAt   time.Time
	// Remote marks a handler that waits on another system while it holds its
	// connection. Such handlers get only a part of the pool.
	Remote bool
}

// Engine consumes for one group.
type Engine struct {
	pool      *pgxpool.Pool
	config    Config
	store     *park.Store
	gate      gate
	telemetry *telemetry
	recent    recent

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
	e := &Engine{pool: pool, config: config, store: park.New(pool, config.Schema, config.Group), gate: newGate(pool), telemetry: t}
	e.handlers.Store(&map[route.Key]*Handler{})
	return e, nil
}

// Config returns the engine's configuration.
func (e *Engine) Config() Config { return e.config }

// Pool returns the engine's pool.
func (e *Engine) Pool() *pgxpool.Pool { return e.pool }

// Add registers all the handlers, or none.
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

// usable returns what is wrong with the registrations. The caller holds mu.
func (e *Engine) usable() error {
	if len(e.mistakes) == 0 && len(*e.handlers.Load()) == 0 {
		return errors.New("no handler is registered: call Handle first")
	}
	return errors.Join(e.mistakes...)
}

// String names the handler in errors.
func (h *Handler) String() string {
	if h.Type == route.AnyType {
		return "topic " + h.Topic
	}
	return fmt.Sprintf("%s version %d", h.Type, h.Major)
}

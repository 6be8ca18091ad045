package consume

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Middleware gives the group's claims to a Router, which does its own routing and retrying. It
// registers no handler, and needs no queue.
type Middleware struct {
	engine    *Engine
	executor  *execute.Executor
	migrated  atomic.Bool
	nextPrune atomic.Pointer[time.Time]
	pruning   *retry.Outage
	// Owners maps a topic to the name of the one Router handler that may read it.
	Owners sync.Map
	// idHeaders maps a kind to the Spec.IDHeader that its handler was seen to decode it with.
	idHeaders sync.Map
}

// kind is the records of a topic that name one type, or none.
type kind struct{ topic, eventType string }

// errIDHeader undoes a call that was made under the wrong id. It is no failure.
var errIDHeader = fmt.Errorf("%w until it is known by its Spec.IDHeader", handler.ErrNotMine)

// idSource is where the id of a Router's record is. Its handler registers no Spec, so only its decoding tells.
type idSource struct {
	header string // by which the record was read
	wanted atomic.Pointer[string]
}

type idSourceKey struct{}

// UseIDHeader tells the Middleware that the record in hand has its id in header. If the call was
// made without knowing that, the handler is to return the error, and is called again.
func UseIDHeader(ctx context.Context, header string) error {
	source, underMiddleware := ctx.Value(idSourceKey{}).(*idSource)
	if !underMiddleware || header == "" || source.header != "" {
		return nil
	}
	source.wanted.Store(&header)
	return errIDHeader
}

// Middleware returns the engine's one Middleware.
func (e *Engine) Middleware() *Middleware {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.middleware == nil {
		neverStalled := func(time.Time) bool { return false }
		e.middleware = &Middleware{engine: e, executor: e.newExecutor("", neverStalled), pruning: e.telemetry.Outage("pruning old claims")}
	}
	return e.middleware
}

// Once calls run in the transaction that claims a Router's message, unless the group has that
// event already. An error that is not run's own fault is retry.Blameless.
func (m *Middleware) Once(topic string, msg *message.Message, run func(context.Context, pgx.Tx) error) error {
	r, err := m.identify(topic, msg)
	if err != nil || deadletter.RedrivenForAnother(r, m.engine.config.Group) {
		return retry.Blameless(err)
	}
	read, err := dialect.Read(r, "")
	source, its := &idSource{}, kind{r.Topic, read.Type}
	if header, known := m.idHeaders.Load(its); known {
		source.header, _ = header.(string)
		read, err = dialect.Read(r, source.header)
	}
	m.witness(msg, read.ID, r.Topic, read.Type)
	if err != nil {
		return retry.Permanent(err)
	}

	err = m.claim(context.WithValue(msg.Context(), idSourceKey{}, source), msg, r, read, func(ctx context.Context, tx pgx.Tx) error {
		if err := run(ctx, tx); source.wanted.Load() == nil {
			return err
		}
		return errIDHeader
	})
	if header := source.wanted.Load(); header != nil && err == nil {
		m.idHeaders.LoadOrStore(its, *header)
		return m.Once(topic, msg, run)
	}
	return err
}

// witness has the message recorded, for the group's status, should dlq.Middleware give up on it.
func (m *Middleware) witness(msg *message.Message, id, topic, eventType string) {
	transport.OnDeadLetter(msg.Context(), func(ctx context.Context) error {
		return m.engine.store.NoteRouterLetter(ctx, id, topic, eventType)
	})
}

// identify returns the record of a message, with the id under which the group claims it. If that
// is not the one that the message came with, it gets it too.
func (m *Middleware) identify(topic string, msg *message.Message) (envelope.Record, error) {
	ctx := msg.Context()
	if err := m.maintain(ctx); err != nil {
		return envelope.Record{}, err
	}
	a := position.Arrival{Record: transport.Record(topic, msg), TopicID: transport.TopicID(ctx)}
	if to, ok := transport.Rewound(ctx); ok {
		a.CutTo = &to
	}
	err := m.engine.tracker.Identify(ctx, a)
	if id := a.Headers[envelope.HeaderEventID]; id != msg.Metadata[envelope.HeaderEventID] {
		transport.SetEventID(msg, id)
	}
	return a.Record, err
}

func (m *Middleware) claim(ctx context.Context, msg *message.Message, r envelope.Record, read dialect.Reading, run func(context.Context, pgx.Tx) error) error {
	e := m.engine
	h := &handler.Handler{
		Handler: route.Handler{Key: route.Raw(r.Topic)}, Limits: handler.Limits{Timeout: e.config.HandlerTimeout},
		Run: func(ctx context.Context, tx pgx.Tx, _ []handler.Delivery) error { return run(ctx, tx) },
	}
	// A deadline is that of an outer middleware, and is meant for the handler. So it bounds our
	// wait for a connection, but the handler then gets the whole of its time.
	if deadline, ok := ctx.Deadline(); ok {
		h.Timeout = min(h.Timeout, max(time.Until(deadline), time.Millisecond))
	}
	callCtx, cancel := withoutDeadline(ctx)
	defer cancel()
	giveBack, err := e.lines.connections.Borrow(ctx)
	if err != nil {
		return retry.Blameless(err)
	}
	defer giveBack()

	event := admit.File(e.config.Group, r, route.Route{Envelope: read.Envelope, FormerID: read.FormerID, StatedType: read.Type}, "")
	delivery := handler.Delivery{Envelope: read.Envelope, Record: r, Attempt: 1}
	delivery.Envelope.AggregateID = event.Aggregate
	call := execute.Call{Handler: h, Deliveries: []handler.Delivery{delivery}}
	known, outcome, err := m.executor.Claim(ctx, execute.Contexts{Call: callCtx, Work: callCtx}, call, event)
	if err == nil && known.Differs(event.Fingerprint) {
		// Its dead letter has the id of its own, and so runs if it is redriven.
		id := admit.ClashID(event.ID, event.Fingerprint)
		transport.SetEventID(msg, id)
		m.witness(msg, id, r.Topic, read.Type)
		return retry.Permanent(admit.ClashError{ID: event.ID})
	}

	switch {
	case err != nil:
		return retry.Blameless(err)
	case known.Has():
		e.telemetry.Duplicate(ctx, h.Key, r.Topic)
	case outcome.Blame == retry.Nobody:
		e.telemetry.Handled(ctx, h.Key, delivery)
	case outcome.Blame == retry.Fatal:
		return retry.Permanent(outcome.Err)
	case errors.Is(outcome.Err, handler.ErrNotMine):
		return nil
	case outcome.Blame == retry.Stop, outcome.Blame == retry.Database:
		return retry.Blameless(outcome.Err)
	}
	return outcome.Err
}

// withoutDeadline returns a context that ends only if ctx is cancelled.
func withoutDeadline(ctx context.Context) (context.Context, context.CancelFunc) {
	unbounded, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() {
		if errors.Is(ctx.Err(), context.Canceled) {
			cancel()
		}
	})
	return unbounded, func() {
		stop()
		cancel()
	}
}

// maintain does between records what Run does in the background: it checks the
// schema and the grants once, and prunes a page of old claims when that is due.
func (m *Middleware) maintain(ctx context.Context) error {
	e := m.engine
	if !m.migrated.Load() {
		if err := schema.CheckFor(ctx, e.pool, e.config.Schema, schema.Middleware); err != nil {
			return err
		}
		m.migrated.Store(true)
	}
	due, now := m.nextPrune.Load(), time.Now()
	if due != nil && now.Before(*due) {
		return nil
	}
	ours := m.nextPrune.CompareAndSwap(due, new(now.Add(min(pruneInterval, e.config.Retention))))
	if !ours {
		return nil
	}
	more, err := e.store.PruneClaims(ctx, e.config.Retention)
	m.pruning.Observe(ctx, err)
	if more {
		m.nextPrune.Store(nil)
	}
	return nil
}

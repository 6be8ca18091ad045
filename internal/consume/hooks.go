package consume

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
)

// maxUnheard bounds the failures that wait for a slow listener.
const maxUnheard = 10_000

// Wrapper is what inbox.Consumer.Use takes.
type Wrapper = func(ctx context.Context, e envelope.Envelope, next func(context.Context) error) error

// Failure is inbox.Failure.
type Failure struct {
	Envelope envelope.Envelope
	Err      error
	Attempt  int
	Dead     bool
}

// hooks are the user's functions around handlers. Its slices are replaced, never changed.
type hooks struct {
	mu        sync.Mutex
	wrappers  atomic.Pointer[[]Wrapper]
	listeners atomic.Pointer[[]*listener]
}

// listener is one function given to OnFailure. A goroutine of its own tells it of failures,
// in order, for as long as there are any.
type listener struct {
	hear    func(context.Context, Failure)
	mu      sync.Mutex
	unheard []func()
	idle    chan struct{} // closed when that goroutine ends; nil while there is none
}

func loadAll[T any](p *atomic.Pointer[[]T]) []T {
	if all := p.Load(); all != nil {
		return *all
	}
	return nil
}

// Use adds a wrapper inside those that were added before.
func (e *Engine) Use(w Wrapper) {
	e.hooks.mu.Lock()
	defer e.hooks.mu.Unlock()
	e.hooks.wrappers.Store(new(append(slices.Clone(loadAll(&e.hooks.wrappers)), w)))
}

// OnFailure adds a listener.
func (e *Engine) OnFailure(hear func(context.Context, Failure)) {
	e.hooks.mu.Lock()
	defer e.hooks.mu.Unlock()
	e.hooks.listeners.Store(new(append(slices.Clone(loadAll(&e.hooks.listeners)), &listener{hear: hear})))
}

func (h *hooks) wrap(c call, body func(context.Context) error) func(context.Context) error {
	wrappers := loadAll(&h.wrappers)
	if len(wrappers) == 0 {
		return body
	}
	e := c.items[0].Route.Envelope
	if c.handler.BatchSize > 0 {
		e = envelope.Envelope{Type: e.Type, SchemaVersion: e.SchemaVersion}
	}
	for _, wrapper := range slices.Backward(wrappers) {
		next := body
		body = func(ctx context.Context) error { return wrapper(ctx, e, next) }
	}
	return body
}

// tellFailure passes on a committed step that has spent an attempt or made a dead letter.
func (e *Engine) tellFailure(ctx context.Context, st *step) {
	if st.outcome != Dead && st.blame != retry.Handler {
		return
	}
	f := Failure{Envelope: st.item.Route.Envelope, Err: st.Hold.Err, Attempt: st.Hold.Attempts, Dead: st.outcome == Dead}
	ctx = envelope.WithCause(context.WithoutCancel(ctx), f.Envelope)
	about := &item{}
	about.ID, about.CorrelationID, about.Type = st.item.ID, st.item.CorrelationID, st.item.Type
	for _, l := range loadAll(&e.hooks.listeners) {
		queued := l.queue(func() {
			defer func() {
				if cause := recover(); cause != nil {
					e.telemetry.log(ctx, slog.LevelError, "inbox: OnFailure panicked", about, slog.String("error", retry.Cause(fmt.Sprint(cause))))
				}
			}()
			l.hear(ctx, f)
		})
		if !queued {
			e.telemetry.log(ctx, slog.LevelWarn, "inbox: OnFailure is too far behind to hear of a failure", about)
		}
	}
}

func (l *listener) queue(tell func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unheard) >= maxUnheard {
		return false
	}
	if l.unheard = append(l.unheard, tell); l.idle == nil {
		l.idle = make(chan struct{})
		go l.tellNext()
	}
	return true
}

// tellNext starts its successor in a deferred call, which not even runtime.Goexit skips.
func (l *listener) tellNext() {
	l.mu.Lock()
	if len(l.unheard) == 0 {
		close(l.idle)
		l.idle, l.unheard = nil, nil
		l.mu.Unlock()
		return
	}
	tell := l.unheard[0]
	l.unheard = l.unheard[1:]
	l.mu.Unlock()
	defer func() { go l.tellNext() }()
	tell()
}

// await returns once the listeners have heard everything, or ctx has ended.
func (h *hooks) await(ctx context.Context) {
	for _, l := range loadAll(&h.listeners) {
		l.mu.Lock()
		idle := l.idle
		l.mu.Unlock()
		if idle != nil {
			select {
			case <-idle:
			case <-ctx.Done():
			}
		}
	}
}

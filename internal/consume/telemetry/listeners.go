package telemetry

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
)

// maxUnheard bounds the failures that wait for a slow listener.
const maxUnheard = 10_000

// Heard is inbox.Failure.
type Heard struct {
	Envelope envelope.Envelope
	Err      error
	Attempt  int
	Dead     bool
}

type listeners struct {
	mu  sync.Mutex
	all []*listener
}

func (ls *listeners) list() []*listener {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	return slices.Clone(ls.all)
}

// listener is one function given to OnFailure. A goroutine of its own tells it of failures,
// in order, for as long as there are any.
type listener struct {
	hear    func(context.Context, Heard)
	mu      sync.Mutex
	unheard []func()
	idle    chan struct{} // closed when that goroutine ends; nil while there is none
}

// OnFailure adds a listener.
func (t *Telemetry) OnFailure(hear func(context.Context, Heard)) {
	t.listeners.mu.Lock()
	defer t.listeners.mu.Unlock()
	t.listeners.all = append(t.listeners.all, &listener{hear: hear})
}

func (t *Telemetry) tell(ctx context.Context, f Heard) {
	ctx = envelope.WithCause(context.WithoutCancel(ctx), f.Envelope)
	for _, l := range t.listeners.list() {
		queued := l.queue(func() {
			defer func() {
				if cause := recover(); cause != nil {
					t.Log(ctx, slog.LevelError, "inbox: OnFailure panicked", f.Envelope, slog.String("error", retry.Cause(fmt.Sprint(cause))))
				}
			}()
			l.hear(ctx, f)
		})
		if !queued {
			t.Log(ctx, slog.LevelWarn, "inbox: OnFailure is too far behind to hear of a failure", f.Envelope)
		}
	}
}

func (l *listener) queue(tell func()) bool {
	l.mu.Lock()
	defer l.mu.Unlock()
	if len(l.unheard) >= maxUnheard {
		return false
	}
	l.unheard = append(l.unheard, tell)
	if l.idle == nil {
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

// AwaitListeners returns once they have heard everything, or ctx has ended.
func (t *Telemetry) AwaitListeners(ctx context.Context) {
	for _, l := range t.listeners.list() {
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

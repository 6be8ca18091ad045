package telemetry

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/envelope"
)

// Each kind of line about single events is written at most logBurst times in
// logWindow, so that a failing dependency does not flood the log.
const (
	logBurst  = 10
	logWindow = time.Minute
)

type throttle struct {
	mu      sync.Mutex
	windows map[string]window
}

type window struct {
	start             time.Time
	lines, suppressed int
}

// admit reports whether a line may be written, and how many were left out before it.
func (t *throttle) admit(message string, now time.Time) (ok bool, suppressed int) {
	t.mu.Lock()
	defer t.mu.Unlock()
	w := t.windows[message]
	if now.Sub(w.start) >= logWindow {
		w.start, w.lines = now, 0
	}
	ok = w.lines < logBurst
	if ok {
		w.lines++
		suppressed, w.suppressed = w.suppressed, 0
	} else {
		w.suppressed++
	}
	if t.windows == nil {
		t.windows = map[string]window{}
	}
	t.windows[message] = w
	return ok, suppressed
}

// Log writes a line about one event, unless there have been too many like it.
func (t *Telemetry) Log(ctx context.Context, level slog.Level, message string, e envelope.Envelope, details ...slog.Attr) {
	ok, suppressed := t.throttle.admit(message, time.Now())
	if !ok {
		return
	}
	if suppressed > 0 {
		details = append(details, slog.Int("lines_left_out", suppressed))
	}
	t.Logger.LogAttrs(ctx, level, message, append([]slog.Attr{
		slog.String("event_id", e.ID), slog.String("correlation_id", e.CorrelationID), slog.String("event_type", e.Type),
	}, details...)...)
}

package retry

import (
	"context"
	"fmt"
	"log/slog"
	"sync"
	"time"
)

// reminder is the least time between two lines that report a failure.
const reminder = 30 * time.Second

// Outage turns the failures of one activity into a few log lines and a health state.
// It is safe for concurrent use.
type Outage struct {
	logger   *slog.Logger
	activity string

	mu       sync.Mutex
	err      error
	since    time.Time
	logged   time.Time
	reported bool
}

// NewOutage returns an Outage for an activity such as "reading the outbox".
func NewOutage(logger *slog.Logger, activity string) *Outage {
	return &Outage{logger: logger, activity: activity}
}

// Observe records the result of one try. It ignores results that come after ctx
// has ended, since a shutdown is no outage.
func (t *Outage) Observe(ctx context.Context, err error) {
	if ctx.Err() != nil {
		return
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err == nil {
		if t.reported {
			t.logger.InfoContext(ctx, t.activity+" works again", "after", time.Since(t.since).Round(time.Millisecond))
		}
		t.err, t.reported = nil, false
		return
	}
	now := time.Now()
	if t.err == nil {
		t.since = now
	}
	t.err = err
	if now.Sub(t.logged) >= reminder {
		t.logged, t.reported = now, true
		t.logger.WarnContext(ctx, t.activity+" failed; retrying", "error", err, "for", now.Sub(t.since).Round(time.Second))
	}
}

// Err returns the latest failure, or nil if the latest try worked.
func (t *Outage) Err() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.err == nil {
		return nil
	}
	return fmt.Errorf("%s: %w", t.activity, t.err)
}

// Persist repeats try until it works, and reports false if ctx ends first.
func Persist(ctx context.Context, outage *Outage, try func() error) bool {
	for failures := 1; ; failures++ {
		err := try()
		outage.Observe(ctx, err)
		if err == nil {
			return true
		}
		if !Sleep(ctx, Server.Delay(failures)) {
			return false
		}
	}
}

package inbox

import (
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/internal/consume"
)

const defaultBatchSize = 250

// Option changes how one handler gets its events. The zero Option changes nothing.
type Option struct {
	apply func(*consume.Handler) error
}

// StartAt makes the events that occurred before t count as finished without
// running, for a new handler that should not work through its topic's history.
// Pass a fixed time: time.Now() would skip the backlog at every restart.
func StartAt(t time.Time) Option {
	return Option{func(h *consume.Handler) error {
		h.StartAt = t
		return nil
	}}
}

// Unordered lets the handler's events run as they arrive, without waiting for the
// earlier events of their aggregate. Other handlers' events still wait for them.
func Unordered() Option {
	return Option{func(h *consume.Handler) error {
		h.Unordered = true
		return nil
	}}
}

// BatchSize is the most events that [HandleBatch] puts in one call. Default 250.
// Whatever it is, a batch spans at most 50 aggregates.
func BatchSize(n int) Option {
	return Option{func(h *consume.Handler) error {
		switch {
		case h.BatchSize == 0:
			return fmt.Errorf("%s: BatchSize is an option of HandleBatch only", h)
		case n < 1:
			return fmt.Errorf("%s: BatchSize is %d, want 1 or more", h, n)
		}
		h.BatchSize = n
		return nil
	}}
}

func apply(h *consume.Handler, batch bool, opts []Option) error {
	if batch {
		h.BatchSize = defaultBatchSize
	}
	for _, opt := range opts {
		if opt.apply == nil {
			continue
		}
		if err := opt.apply(h); err != nil {
			return err
		}
	}
	return nil
}

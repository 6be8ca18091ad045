package inbox

import (
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/names"
)

const (
	defaultBatchSize = 250
	batchLinger      = 4 * time.Millisecond
	jobBatchLinger   = 250 * time.Millisecond
	// maxLinger bounds how long a batch's events are kept from other replicas before it begins.
	maxLinger     = time.Hour
	maxRatePeriod = 366 * 24 * time.Hour
)

// Option changes how one handler gets its events. The zero Option changes nothing.
type Option struct {
	apply func(*handler.Handler) error
}

// StartAt makes the events that occurred before t count as finished without
// running, for a new handler that should not work through its topic's history.
// Pass a fixed time: time.Now() would skip the backlog at every restart.
func StartAt(t time.Time) Option {
	return Option{func(h *handler.Handler) error {
		h.StartAt = t
		return nil
	}}
}

// Unordered lets the handler's events run as they arrive, without waiting for the
// earlier events of their aggregate. Other handlers' events still wait for them.
func Unordered() Option {
	return Option{func(h *handler.Handler) error {
		h.Unordered = true
		return nil
	}}
}

// BatchSize is the most events that [HandleBatch] or [HandleJobBatch] puts in one call. Default 250.
func BatchSize(n int) Option {
	return Option{func(h *handler.Handler) error {
		switch {
		case h.BatchSize == 0:
			return fmt.Errorf("%s: BatchSize is an option of HandleJobBatch and HandleBatch only", h)
		case n < 1:
			return fmt.Errorf("%s: BatchSize is %d, want 1 or more", h, n)
		}
		h.BatchSize = n
		return nil
	}}
}

// Linger is how long a batch may wait to fill before it is called with the events that it has.
func Linger(d time.Duration) Option {
	return Option{func(h *handler.Handler) error {
		switch {
		case h.BatchSize == 0:
			return fmt.Errorf("%s: Linger is an option of HandleJobBatch and HandleBatch only", h)
		case d < 0 || d > maxLinger:
			return fmt.Errorf("%s: Linger is %s, want a duration from 0 to an hour", h, d)
		}
		h.Linger = d
		return nil
	}}
}

// Timeout bounds each of the handler's calls, in place of Config.HandlerTimeout or a job's
// 10 minutes. A call that runs out of time spends an attempt.
func Timeout(d time.Duration) Option {
	return Option{func(h *handler.Handler) error {
		if d <= 0 || d > maxHandlerTimeout {
			return fmt.Errorf("%s: Timeout is %s, want a positive duration of at most 24 days", h, d)
		}
		h.Timeout = d
		return nil
	}}
}

// Retry bounds the attempts at the handler's events, in place of Config.Retry. Its zero
// fields have dlq.Retry's defaults, not the values in Config.
func Retry(r dlq.Retry) Option {
	return Option{func(h *handler.Handler) (err error) {
		if h.Retry, err = retry.Policy(r).Resolve(); err != nil {
			return fmt.Errorf("%s: %w", h, err)
		}
		return nil
	}}
}

// Concurrency is the most calls of the handler at once in this process. For a job the
// default is 25, and they do not count against Config.Concurrency. Any other handler also
// stays within that and the pool, and by default takes what the others leave.
func Concurrency(n int) Option {
	return Option{func(h *handler.Handler) error {
		if n < 1 {
			return fmt.Errorf("%s: Concurrency is %d, want 1 or more", h, n)
		}
		h.Concurrency = n
		return nil
	}}
}

// RateLimit lets at most n of the handler's calls begin in any span of per, in all the
// group's replicas together. Use it for a provider's quota. Retries count, and a batch is
// one call. An event that waits for the rate holds no worker, connection or attempt.
func RateLimit(n int, per time.Duration) Option {
	return Option{func(h *handler.Handler) error {
		if n < 1 || per < time.Millisecond || per > maxRatePeriod {
			return fmt.Errorf("%s: RateLimit is %d per %s, want 1 or more in a span of 1 ms to 366 days", h, n, per)
		}
		if h.Rate.Shared {
			return errRateBesideShared(h)
		}
		h.Rate.Calls, h.Rate.Per = n, per
		return nil
	}}
}

// Shared gives all the handlers that get it one [RateLimit] and one outage, and in each process
// one [Concurrency]. Use it for handlers that call the same provider:
//
//	sms := inbox.Shared("sms", inbox.RateLimit(100, time.Second))
//	inbox.HandleJob(consumer, sendCode, sms)
//	inbox.HandleJob(consumer, sendReceipt, sms)
//
// The name holds across replicas, and across the groups of a schema. Two different definitions of
// it in one process are a mistake, which Run reports; between processes, as in a deploy, the rate
// of the one that started last holds. Any other option among opts applies to each handler as usual.
func Shared(name string, opts ...Option) Option {
	return Option{func(h *handler.Handler) error {
		if err := names.Check("the name given to Shared", name); err != nil {
			return fmt.Errorf("%s: %w", h, err)
		}
		if h.Rate.Calls > 0 && !h.Rate.Shared {
			return errRateBesideShared(h)
		}
		if h.Rate.Shared {
			return fmt.Errorf("%s: it has both Shared(%q) and Shared(%q), want one", h, h.Rate.Name, name)
		}
		own := h.Concurrency
		h.Concurrency = 0
		if err := apply(h, opts); err != nil {
			return err
		}
		if h.Rate.Shared {
			return fmt.Errorf("%s: Shared(%q) is inside Shared(%q), want one", h, h.Rate.Name, name)
		}
		h.Rate.Name, h.Rate.Shared = name, true
		h.SharedConcurrency, h.Concurrency = h.Concurrency, own
		return nil
	}}
}

func errRateBesideShared(h *handler.Handler) error {
	return fmt.Errorf("%s: it has a RateLimit beside Shared, and a handler has one rate: put it inside Shared", h)
}

// Coalesce lets up to n events share a transaction while there is a backlog, which saves
// most of their round trips and commits. The handler still gets one event a call, and a
// failure spends only its own event's attempt. It is not for jobs or batches.
//
// In return, locks are held until the last of them commits, a SET LOCAL reaches the
// neighbours, and a neighbour's failure repeats a call. So keep it to handlers whose only
// effects are in the transaction.
func Coalesce(n int) Option {
	return Option{func(h *handler.Handler) error {
		switch {
		case h.Job != nil || h.BatchSize > 0:
			return fmt.Errorf("%s: Coalesce is not an option of jobs or batches", h)
		case n < 1:
			return fmt.Errorf("%s: Coalesce is %d, want 1 or more", h, n)
		}
		h.Coalesce = n
		return nil
	}}
}

func apply(h *handler.Handler, opts []Option) error {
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

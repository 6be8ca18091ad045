package consume

import (
	"cmp"
	"context"
	"database/sql"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

// A job's defaults.
const (
	jobTimeout     = 10 * time.Minute
	jobConcurrency = 25
)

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
	// Exactly one of these three is set.
	Run    func(context.Context, pgx.Tx, []Delivery) error
	RunSQL func(context.Context, *sql.Tx, Delivery) error
	Job    func(context.Context, Delivery) error

	BatchSize int // the most events in one call; 0 unless it is a batch handler
	Coalesce  int // the most calls in one transaction
	Unordered bool
	StartAt   time.Time
	Limits

	ready *readyQueue
	// idleLimit, if set, is how long its transaction may sit idle, in place of its Timeout.
	idleLimit time.Duration
}

// Limits bound a handler's calls. A zero field means its default.
type Limits struct {
	// Name is what the group's replicas know its outage and its rate by.
	Name        string
	Timeout     time.Duration
	Retry       retry.Policy
	Concurrency int
	Rate        int
	Per         time.Duration
}

func (h *Handler) resolveLimits(config Config) Limits {
	l := h.Limits
	switch {
	case l.Name != "":
	case h.Type == route.AnyType:
		l.Name = h.Topic + " (raw)"
	case h.Major == 1:
		l.Name = h.Type
	default:
		l.Name = fmt.Sprintf("%s (version %d)", h.Type, h.Major)
	}
	if h.Job != nil {
		l.Timeout = cmp.Or(l.Timeout, jobTimeout)
		l.Concurrency = cmp.Or(l.Concurrency, jobConcurrency)
	}
	l.Timeout = cmp.Or(l.Timeout, config.HandlerTimeout)
	l.Retry = cmp.Or(l.Retry, config.Retry)
	return l
}

// String names the handler in errors.
func (h *Handler) String() string {
	if h.Type == route.AnyType {
		return "topic " + h.Topic
	}
	return fmt.Sprintf("%s version %d", h.Type, h.Major)
}

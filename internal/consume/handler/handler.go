// Package handler describes a registered function, what it is called with, and how a call can fail.
package handler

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
	"github.com/kazmaps/eventkit/internal/inboxdb"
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
	// Attempt is 1 on the first try.
	Attempt int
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
	Job    func(context.Context, []Delivery) error

	BatchSize int           // the most events in one call; 0 unless it is a batch handler
	Linger    time.Duration // how long a batch may wait to fill
	Coalesce  int           // the most calls in one transaction
	Limits
}

// Limits bound a handler's calls. A zero field means its default.
type Limits struct {
	Timeout     time.Duration
	Retry       retry.Policy
	Concurrency int
	// Rate has the name by which replicas know the handler's outage too. Its Calls are 0 for no limit.
	Rate inboxdb.Rate
	// SharedConcurrency bounds the calls of all the process's handlers that share that name.
	SharedConcurrency int
}

// ResolveLimits returns the handler's Limits with their defaults, two of which are the consumer's.
func (h *Handler) ResolveLimits(timeout time.Duration, policy retry.Policy) Limits {
	l := h.Limits
	switch {
	case l.Rate.Name != "":
	case h.Type == route.AnyType:
		l.Rate.Name = h.Topic + " (raw)"
	case h.Major == 1:
		l.Rate.Name = h.Type
	default:
		l.Rate.Name = fmt.Sprintf("%s (version %d)", h.Type, h.Major)
	}
	if h.Job != nil {
		l.Timeout = cmp.Or(l.Timeout, jobTimeout)
		l.Concurrency = cmp.Or(l.Concurrency, l.SharedConcurrency, jobConcurrency)
	}
	l.Timeout = cmp.Or(l.Timeout, timeout)
	l.Retry = cmp.Or(l.Retry, policy)
	return l
}

// JobTimeout is the Timeout of a job, and 0 for any other handler.
func (h *Handler) JobTimeout() time.Duration {
	if h.Job == nil {
		return 0
	}
	return h.Timeout
}

// String names the handler in errors.
func (h *Handler) String() string {
	if h.Type == route.AnyType {
		return "topic " + h.Topic
	}
	return fmt.Sprintf("%s version %d", h.Type, h.Major)
}

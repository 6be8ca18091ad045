// Package execute calls a handler, in a transaction or as a job, finishes the events that succeed,
// and says what became of each. What follows from a failure is for its caller to decide.
package execute

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/batcher"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// Wrapper is what inbox.Consumer.Use takes.
type Wrapper = func(ctx context.Context, e envelope.Envelope, next func(context.Context) error) error

// Config is what an Executor needs.
type Config struct {
	Pool      *pgxpool.Pool
	Store     *inboxdb.Store
	Telemetry *telemetry.Telemetry
	// Replica holds the leases.
	Replica string
	// Wrappers lists those of Use, the outermost first.
	Wrappers func() []Wrapper
	// StalledSince reports whether Postgres has been failing or silent since a time. A handler
	// that times out meanwhile is not to blame.
	StalledSince func(time.Time) bool
	// Borrow waits for leave to hold one of the pool's connections, which Complete needs.
	Borrow func(context.Context) (giveBack func(), err error)
	// Recording hears whether steps and claims can be written.
	Recording *retry.Outage
}

// Executor is one replica's. It is safe for concurrent use.
type Executor struct {
	Config
	jobs     jobs
	finishes batcher.Batcher[inboxdb.Leased, finished]
}

// New returns an Executor.
func New(config Config) *Executor { return &Executor{Config: config} }

// Call is the events of one transaction, or of one job.
type Call struct {
	Handler *handler.Handler
	// Deliveries and Leased are the same events, those of one lease in their order.
	Deliveries []handler.Delivery
	Leased     []inboxdb.Leased
	// InTime is asked just before the handler is called. If it says no, the call is not made.
	InTime func() bool
	// Chain allows the connection to be kept for a further transaction.
	Chain bool
	// Rehearse has a transaction rolled back in the end, and a job run twice, as after a crash.
	Rehearse bool
}

// Contexts are those of a call. Call ends the handler's; Work is for our own statements, and ends later.
type Contexts struct{ Call, Work context.Context }

// Outcome is what became of one event.
type Outcome struct {
	// Blame is Nobody for an event that is finished.
	Blame retry.Blame
	Err   error
	// Together means that it shared a transaction that failed, perhaps for another event.
	Together bool
	// MayStand means that the handler ended its transaction, so that its writes may be committed.
	MayStand bool
	// Lost means that the connection was lost. If that was in the commit, the event may be finished.
	Lost bool
	// StillRunning is a job that has ignored the end of a stop. Its lease must be kept.
	StillRunning bool
}

func outcomeOf(c retry.Call) Outcome {
	return Outcome{Blame: retry.Classify(c), Err: c.Err, MayStand: c.Ended, Lost: c.Lost}
}

// repeat returns the same outcome for n events.
func repeat(o Outcome, n int) []Outcome { return slices.Repeat([]Outcome{o}, n) }

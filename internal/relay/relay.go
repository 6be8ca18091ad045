package relay

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
)

const (
	renewInterval = time.Second
	// standbyInterval and stopGrace together keep a handover under a second.
	standbyInterval = 250 * time.Millisecond
	// stopGrace lets calls in flight finish, so that a clean stop repeats nothing.
	stopGrace = 300 * time.Millisecond
	// sendingTime is how long after asking for the lease a relay may begin a call. The rest of
	// the lease is for that call to end.
	sendingTime = outboxdb.LeaseDuration - stopGrace - 2*returnGrace
	// stopTimeout bounds each of the two steps that end a term: deleting sent rows, and releasing the lease.
	stopTimeout = 2 * time.Second
)

// Config is what a Relay takes from its outbox. Every field is required.
type Config struct {
	DB             *outboxdb.Service
	PublishTimeout time.Duration
	Logger         *slog.Logger
	Telemetry      *Telemetry
	// Added says that a transaction in this process has added rows, and may commit soon.
	Added     retry.Signal
	Recurring *Recurring
}

// Relay is one candidate for a service's lease.
type Relay struct {
	config           Config
	name             string
	sender           *caller
	lease, recurring *activity
	ready            atomic.Bool          // Postgres has answered about the lease
	term             atomic.Pointer[term] // nil on standby
}

// New returns a Relay that has not started.
func New(config Config, publisher message.Publisher) *Relay {
	return &Relay{
		config:    config,
		name:      relayName(),
		sender:    newCaller(publisher, config.PublishTimeout),
		lease:     newActivity(config.Logger, "holding the outbox relay's lease"),
		recurring: newActivity(config.Logger, "storing recurring events"),
	}
}

// Run returns nil when ctx ends, or an error that waiting cannot mend.
func (r *Relay) Run(ctx context.Context) error {
	if err := r.awaitSchema(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	stopObserving, err := r.config.Telemetry.observe(r)
	if err != nil {
		return fmt.Errorf("outbox: Config.MeterProvider: %w", err)
	}
	defer stopObserving()
	r.config.Telemetry.countMoved(ctx, 0) // a rate needs a first point

	work, cancel := retry.Outlasting(ctx, stopGrace)
	defer cancel()
	var recurring sync.WaitGroup
	defer recurring.Wait()
	recurring.Go(func() { r.recur(ctx, work) })
	// Even on standby, since a reply that granted the lease may have been lost.
	defer r.release(ctx)
	for ctx.Err() == nil {
		held, asked := r.standBy(ctx, work)
		if held == nil {
			break
		}
		newTerm(r, held).run(ctx, asked)
		if ctx.Err() == nil {
			r.release(ctx)
			retry.Sleep(ctx, standbyInterval)
		}
	}
	return nil
}

// standBy returns a term and when it was asked for, or nil once ctx has ended.
func (r *Relay) standBy(ctx, work context.Context) (*outboxdb.Term, time.Time) {
	// A probe can take seconds, and must not keep this relay from a lease that has become free.
	probing, stopProbing := context.WithCancel(ctx)
	var prober sync.WaitGroup
	defer prober.Wait()
	defer stopProbing()
	prober.Go(func() { r.probeWhileStandingBy(probing) })

	for ctx.Err() == nil {
		asked := time.Now()
		held, err := r.config.DB.Lease(work, r.name, rand.Text())
		r.lease.report(ctx, err)
		r.ready.Store(true)
		if held != nil {
			return held, asked
		}
		retry.Sleep(ctx, standbyInterval)
	}
	return nil, time.Time{}
}

func relayName() string {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	return fmt.Sprintf("%s/%d/%s", retry.Printable(host), os.Getpid(), strings.ToLower(rand.Text()[:8]))
}

func (r *Relay) awaitSchema(ctx context.Context) error {
	for ctx.Err() == nil {
		err := r.config.DB.CheckRelay(ctx)
		if schema.Unusable(err) {
			return fmt.Errorf("outbox: %w", err)
		}
		if r.lease.report(ctx, err) {
			break
		}
	}
	return nil
}

func (r *Relay) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if err := r.config.DB.Release(ctx, r.name); err != nil {
		r.config.Logger.DebugContext(ctx, "the outbox relay's lease is left to expire", "error", err)
	}
}

// Health returns the latest failure of any of the relay's activities.
func (r *Relay) Health() error {
	if err := r.lease.Err(); err != nil {
		return err
	}
	if !r.ready.Load() {
		return errors.New("the relay is starting")
	}
	if t := r.term.Load(); t != nil {
		return errors.Join(t.reading.Err(), t.publishing.Err(), t.deleting.Err(), t.moving.Err(), r.recurring.Err())
	}
	return r.recurring.Err()
}

// Package relay sends an outbox's rows to a broker, and deletes them. "The relay" in
// docs/architecture.md explains why that keeps each aggregate's order.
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
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
)

const (
	leaseDuration = 6 * time.Second
	renewInterval = time.Second
	// standbyInterval and stopGrace together keep a handover under a second.
	standbyInterval = 250 * time.Millisecond
	// stopGrace lets calls in flight finish, so that a clean stop repeats nothing.
	stopGrace = 300 * time.Millisecond
	// stopTimeout bounds each of the two statements that follow.
	stopTimeout = 2 * time.Second

	takeLease    = `SELECT {{schema}}.outbox_lease($1, $2, $3, $4)`
	releaseLease = `UPDATE {{schema}}.outbox_relays SET holder = '', expires_at = '-infinity' WHERE service = $1 AND holder = $2`
)

// Config is what a Relay takes from its outbox. Every field is required.
type Config struct {
	Pool           *pgxpool.Pool
	Schema         schema.Name
	Service        string
	PublishTimeout time.Duration
	Logger         *slog.Logger
	Telemetry      *Telemetry
	// Added says that a transaction in this process has added rows, and may commit soon.
	Added retry.Signal
}

// Relay is one candidate for a service's lease.
type Relay struct {
	config        Config
	name          string
	sender        *caller
	lease, moving *activity
	ready         atomic.Bool          // Postgres has answered about the lease
	term          atomic.Pointer[term] // nil on standby
}

// New returns a Relay that has not started.
func New(config Config, publisher message.Publisher) *Relay {
	return &Relay{
		config: config,
		name:   relayName(),
		sender: newCaller(publisher, config.PublishTimeout),
		lease:  newActivity(config.Logger, "holding the outbox relay's lease"),
		moving: newActivity(config.Logger, "moving scheduled events into the outbox"),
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

	work, cancel := retry.Outlasting(ctx, stopGrace)
	defer cancel()
	var moving sync.WaitGroup
	defer moving.Wait()
	moving.Go(func() { (&mover{Relay: r}).run(ctx, work) })
	defer r.release(ctx)
	for ctx.Err() == nil {
		id, asked := rand.Text(), time.Now()
		identity, err := r.holdLease(work, id)
		r.lease.report(ctx, err)
		r.ready.Store(true)
		if identity != "" {
			newTerm(r, id, identity).run(ctx, asked)
		}
		retry.Sleep(ctx, standbyInterval)
	}
	return nil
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
		err := schema.CheckFor(ctx, r.config.Pool, r.config.Schema, schema.Relay)
		if schema.Unusable(err) {
			return fmt.Errorf("outbox: %w", err)
		}
		if r.lease.report(ctx, err) {
			break
		}
	}
	return nil
}

// holdLease takes or extends the lease, and returns the outbox's identity, or "" if
// another relay has the lease. A newTerm that is not empty ends the term before it.
func (r *Relay) holdLease(ctx context.Context, newTerm string) (string, error) {
	var identity *string
	err := r.query(ctx, takeLease, []any{r.config.Service, r.name, newTerm, leaseDuration.Milliseconds()},
		func(rows pgx.Rows) error { return rows.Scan(&identity) })
	if err != nil || identity == nil {
		return "", err
	}
	return *identity, nil
}

// release runs even on standby, since a reply that granted the lease may have been lost.
func (r *Relay) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if err := r.exec(ctx, releaseLease, r.config.Service, r.name); err != nil {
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
		return errors.Join(t.reading.Err(), t.publishing.Err(), t.deleting.Err(), r.moving.Err())
	}
	return r.moving.Err()
}

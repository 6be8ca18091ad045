package outbox

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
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

// relay is one call of Relay.
type relay struct {
	*Outbox
	name   string
	sender *caller
	lease  *retry.Outage
	ready  atomic.Bool          // Postgres has answered about the lease
	term   atomic.Pointer[term] // nil on standby
}

// Relay sends the service's committed events to publisher until ctx ends, and then
// returns nil. Run it in every replica: one is active, and another takes over within
// a second of its stop, or about 6 s of its death. It rides out outages, and returns
// an error only if the schema is not migrated or is too new.
//
// A *kafka.Broker is given batches. Any other publisher is given one message a call,
// from many goroutines, and must return nil only once the broker has that message.
// A call that outlasts Config.PublishTimeout or ctx is left behind.
func (o *Outbox) Relay(ctx context.Context, publisher message.Publisher) error {
	if publisher == nil {
		return errors.New("outbox: the publisher is nil")
	}
	r := &relay{
		Outbox: o,
		name:   relayName(),
		sender: newCaller(publisher, o.config.PublishTimeout),
		lease:  retry.NewOutage(o.config.Logger, "holding the outbox relay's lease"),
	}
	defer o.register(r)()
	if err := r.awaitSchema(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	stopObserving, err := o.telemetry.observe(r)
	if err != nil {
		return fmt.Errorf("outbox: Config.MeterProvider: %w", err)
	}
	defer stopObserving()

	work, cancel := withGrace(ctx)
	defer cancel()
	defer r.release(ctx)
	for ctx.Err() == nil {
		id, asked := rand.Text(), time.Now()
		identity, err := r.holdLease(work, id)
		r.lease.Observe(ctx, err)
		r.ready.Store(true)
		if identity != "" {
			newTerm(r, id, identity).run(ctx, asked)
		}
		retry.Sleep(ctx, standbyInterval)
	}
	return nil
}

// PartitionKey returns the Kafka key of a relayed message. The stock watermill-kafka
// Publisher sends no key, and so keeps no order, unless it is configured with
//
//	Marshaler: kafka.NewWithPartitioningMarshaler(outbox.PartitionKey)
func PartitionKey(_ string, msg *message.Message) (string, error) {
	return msg.Metadata.Get(envelope.HeaderAggregateID), nil
}

func relayName() string {
	host, err := os.Hostname()
	if err != nil {
		host = "unknown"
	}
	return fmt.Sprintf("%s/%d/%s", retry.Printable(host), os.Getpid(), strings.ToLower(rand.Text()[:8]))
}

func (r *relay) awaitSchema(ctx context.Context) error {
	for ctx.Err() == nil {
		err := schema.Check(ctx, r.pool, r.schema)
		if errors.Is(err, schema.ErrNotMigrated) || errors.Is(err, schema.ErrTooNew) {
			return fmt.Errorf("outbox: %w", err)
		}
		r.lease.Observe(ctx, err)
		if err == nil {
			break
		}
		retry.Sleep(ctx, retryPause)
	}
	return nil
}

// holdLease takes or extends the lease, and returns the outbox's identity, or "" if
// another relay has the lease. A newTerm that is not empty ends the term before it.
func (r *relay) holdLease(ctx context.Context, newTerm string) (string, error) {
	var identity *string
	err := r.query(ctx, takeLease, []any{r.config.Service, r.name, newTerm, leaseDuration.Milliseconds()},
		func(rows pgx.Rows) error { return rows.Scan(&identity) })
	if newTerm != "" && hasCode(err, serializationFailure) {
		return "", nil // above READ COMMITTED, this is how a race for the lease is lost
	}
	if err != nil || identity == nil {
		return "", err
	}
	return *identity, nil
}

// release runs even on standby, since a reply that granted the lease may have been lost.
func (r *relay) release(ctx context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), stopTimeout)
	defer cancel()
	if err := r.exec(ctx, releaseLease, r.config.Service, r.name); err != nil {
		r.config.Logger.DebugContext(ctx, "the outbox relay's lease is left to expire", "error", err)
	}
}

func (r *relay) health() error {
	if err := r.lease.Err(); err != nil {
		return err
	}
	if !r.ready.Load() {
		return errors.New("the relay is starting")
	}
	if t := r.term.Load(); t != nil {
		return errors.Join(t.reading.Err(), t.publishing.Err(), t.deleting.Err())
	}
	return nil
}

// withGrace returns a context that ends stopGrace after ctx.
func withGrace(ctx context.Context) (context.Context, context.CancelFunc) {
	work, cancel := context.WithCancel(context.WithoutCancel(ctx))
	stop := context.AfterFunc(ctx, func() { time.AfterFunc(stopGrace, cancel) })
	return work, func() {
		stop()
		cancel()
	}
}

package inbox

import (
	"context"
	"errors"
	"fmt"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume"
	"github.com/kazmaps/eventkit/internal/schema"
)

// Broker is where events come from and dead letters go. *kafka.Broker is one.
type Broker interface {
	message.Publisher
	// Subscriber returns a new member of the consumer group. Run closes it.
	Subscriber(group string) (message.Subscriber, error)
}

// Progress is the part of a Broker that tells how far a group has read, from which
// the Consumer learns that a predecessor will never come. *kafka.Broker is one.
// Each map is from topic to partition to offset.
type Progress interface {
	// EndOffsets returns the offset after the last record of each partition,
	// leaving out the topics that do not exist.
	EndOffsets(ctx context.Context, topics []string) (map[string]map[int32]int64, error)
	// CommittedOffsets returns the group's commits, leaving out partitions with none.
	CommittedOffsets(ctx context.Context, group string, topics []string) (map[string]map[int32]int64, error)
	// Drained reports whether the group has acknowledged every record that still
	// exists below ends.
	Drained(ctx context.Context, group string, ends map[string]map[int32]int64) (bool, error)
}

// Consumer is one replica's member of a consumer group. Make it with [New]. It is
// safe for concurrent use.
type Consumer consume.Engine

func (c *Consumer) engine() *consume.Engine { return (*consume.Engine)(c) }

// New returns a Consumer with no handlers. It starts nothing and does not use the pool yet.
func New(pool *pgxpool.Pool, config Config) (*Consumer, error) {
	resolved, err := config.resolve()
	if err != nil {
		return nil, wrap(err)
	}
	if pool == nil {
		return nil, errors.New("inbox: pool is nil")
	}
	engine, err := consume.New(pool, resolved)
	return (*Consumer)(engine), wrap(err)
}

// Migrate creates or upgrades eventkit's tables. Replicas may call it at once.
func (c *Consumer) Migrate(ctx context.Context) error {
	return wrap(schema.Migrate(ctx, c.engine().Pool(), c.engine().Config().Schema))
}

// Run consumes until ctx ends, riding out outages of Postgres and the broker. It then
// starts nothing new, gives running handlers Config.StopTimeout to finish, cancels the
// rest, and returns nil. It returns an error only for what waiting cannot mend, such as
// missing tables or a mistake in a call of Handle.
//
// The broker may be nil for a Consumer that only webhooks feed. Its dead letters
// then stay in Postgres.
func (c *Consumer) Run(ctx context.Context, broker Broker) error {
	return wrap(c.engine().Run(ctx, broker))
}

// Health returns nil while Run is running, can write to Postgres and can reach the broker,
// and otherwise says why not. It suits a readiness probe: waiting events and dead
// letters do not make a replica unhealthy.
func (c *Consumer) Health(ctx context.Context) error {
	return wrap(c.engine().Health(ctx))
}

// Service returns Config.Service.
func (c *Consumer) Service() string { return c.engine().Config().Service }

// Handled lists the events that the Consumer has typed handlers for.
func (c *Consumer) Handled() []event.Spec {
	var specs []event.Spec
	for _, h := range c.engine().Handlers() {
		if h.Decode != nil {
			specs = append(specs, h.Spec)
		}
	}
	return specs
}

func wrap(err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("inbox: %w", err)
}

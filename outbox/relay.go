package outbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/relay"
)

// Relay sends the service's committed events to publisher until ctx ends, and then
// returns nil. Run it in every replica: one is active, and another takes over within
// a second of its stop, about 6 s of its death, or 20 s of its losing a broker that the
// other can reach. It rides out outages, and returns an error only at the start, if
// waiting cannot help: the schema is not migrated or is too new, the role lacks a grant, or
// the server's version or encoding will not do.
//
// A *kafka.Broker is given batches. Any other publisher is given one message a call,
// from many goroutines, and must return nil only once the broker has that message.
// A call that outlasts Config.PublishTimeout or ctx is left behind.
func (o *Outbox) Relay(ctx context.Context, publisher message.Publisher) error {
	if publisher == nil {
		return errors.New("outbox: the publisher is nil")
	}
	r := relay.New(relay.Config{
		DB: o.db, PublishTimeout: o.config.PublishTimeout,
		Logger: o.config.Logger, Telemetry: o.telemetry, Added: o.added, Recurring: relay.RecurringOf(o),
	}, publisher)
	defer o.register(r)()
	return r.Run(ctx)
}

// PartitionKey returns the Kafka key of a relayed message. The stock watermill-kafka
// Publisher sends no key, and so keeps no order, unless it is configured with
//
//	Marshaler: kafka.NewWithPartitioningMarshaler(outbox.PartitionKey)
func PartitionKey(_ string, msg *message.Message) (string, error) {
	return msg.Metadata.Get(envelope.HeaderAggregateID), nil
}

// Health returns nil while Relay runs in this process and its latest calls to
// Postgres and the broker worked. A relay on standby is healthy, and so is one with
// rejected rows, which a restart would not mend. Health does no I/O.
func (o *Outbox) Health(context.Context) error {
	o.mu.Lock()
	relays := slices.Clone(o.relays)
	o.mu.Unlock()
	if len(relays) == 0 {
		return errors.New("outbox: Relay is not running")
	}
	for _, r := range relays {
		if err := r.Health(); err != nil {
			return fmt.Errorf("outbox: %w", err)
		}
	}
	return nil
}

// register makes r count for Health until the result is called.
func (o *Outbox) register(r *relay.Relay) (unregister func()) {
	o.mu.Lock()
	defer o.mu.Unlock()
	o.relays = append(o.relays, r)
	return func() {
		o.mu.Lock()
		defer o.mu.Unlock()
		o.relays = slices.DeleteFunc(o.relays, func(other *relay.Relay) bool { return other == r })
	}
}

package kafka

import (
	"context"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Publish sends messages to topic in order and returns once all in-sync replicas
// have them, or with the first error. A message waits for the acknowledgement of the
// one before it with its key, and is not sent if that one is rejected. Messages with
// no key count as one key.
//
// The call ends when nothing has been acknowledged for Config.PublishTimeout. It also
// ends with the first message's context, unless that has ended already: middleware such
// as Watermill's PoisonQueue publishes messages whose handling is over.
func (b *Broker) Publish(topic string, messages ...*message.Message) error {
	ctx := context.Background()
	if len(messages) > 0 && messages[0] != nil && messages[0].Context().Err() == nil {
		ctx = messages[0].Context()
	}
	return b.producer.Publish(ctx, topic, messages)
}

// PublishBatch sends messages[i] to topics[i] and returns one result for each:
// nil once all in-sync replicas have it. It rides out outages until ctx ends or
// nothing has been acknowledged for Config.PublishTimeout, but soon fails the records
// of an offline partition, so that they do not hold back the results of the others.
//
// When the broker refuses a record or its topic, that error has a method Rejected
// that returns true. The call's later records with the same topic and key are then
// not sent, and all others are. After any other error the record may or may not have been written.
func (b *Broker) PublishBatch(ctx context.Context, topics []string, messages []*message.Message) []error {
	if len(topics) != len(messages) {
		err := fmt.Errorf("kafka: PublishBatch got %d topics for %d messages", len(topics), len(messages))
		return slices.Repeat([]error{err}, len(messages))
	}
	return b.producer.PublishBatch(ctx, topics, messages)
}

// Publisher returns the Broker as a publisher whose Close does nothing. Give it to
// code that closes its publisher, as a Watermill Router does when a handler stops,
// while a relay or a consumer goes on using the Broker.
func (b *Broker) Publisher() message.Publisher { return borrowed{b} }

type borrowed struct{ *Broker }

func (borrowed) Close() error { return nil }

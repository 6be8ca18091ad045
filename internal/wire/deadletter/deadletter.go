// Package deadletter copies a failed record to its topic's dead-letter topic.
package deadletter

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/ThreeDotsLabs/watermill/message/router/middleware"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

// Headers that a copy gains, beside Event-Id and those of Watermill's PoisonQueue.
const (
	HeaderGroup     = "Dlq-Group"
	HeaderAttempts  = "Dlq-Attempts"
	HeaderPartition = "Dlq-Partition"
	HeaderOffset    = "Dlq-Offset"
	HeaderTime      = "Dlq-Time"
	// HeaderOriginalID keeps an Event-Id that the resolved one had to replace.
	HeaderOriginalID = "Dlq-Original-Event-Id"
)

// HeaderRedriveGroup marks a record that was sent back to its topic for one group.
const HeaderRedriveGroup = "Redrive-Group"

const maxReason = 1024

// Letter is a record that a group has given up on.
type Letter struct {
	Record   envelope.Record
	EventID  string
	Group    string
	Attempts int
	Time     time.Time
	Reason   string
}

// Copy publishes the letter to <topic>.dlq through Watermill's PoisonQueue.
func Copy(ctx context.Context, publisher message.Publisher, l Letter) error {
	topic := topics.DLQ(l.Record.Topic)
	poison, err := middleware.PoisonQueue(outsideRouter{publisher, l}, topic)
	if err != nil {
		return err
	}
	msg := l.message()
	msg.SetContext(ctx)
	reason := errors.New(retry.Clip(retry.Printable(retry.Clip(l.Reason, maxReason)), maxReason))
	if _, err := poison(func(*message.Message) ([]*message.Message, error) { return nil, reason })(msg); err != nil {
		// PoisonQueue joins the reason to the publisher's error; only the latter is news.
		if joined, ok := err.(interface{ Unwrap() []error }); ok {
			errs := joined.Unwrap()
			err = errs[len(errs)-1]
		}
		return fmt.Errorf("%s: %w", topic, err)
	}
	return nil
}

func (l Letter) message() *message.Message {
	msg := transport.Message(l.Record)
	if original, ok := l.Record.Headers[envelope.HeaderEventID]; ok && original != l.EventID {
		msg.Metadata[HeaderOriginalID] = original
	}
	msg.Metadata[envelope.HeaderEventID] = l.EventID
	msg.Metadata[HeaderGroup] = l.Group
	msg.Metadata[HeaderAttempts] = strconv.Itoa(l.Attempts)
	msg.Metadata[HeaderTime] = l.Time.UTC().Format(time.RFC3339Nano)
	if l.Record.Offset >= 0 {
		msg.Metadata[HeaderPartition] = strconv.Itoa(int(l.Record.Partition))
		msg.Metadata[HeaderOffset] = strconv.FormatInt(l.Record.Offset, 10)
	}
	return msg
}

// outsideRouter fills in the headers that PoisonQueue can read only from the
// context of a Watermill Router.
type outsideRouter struct {
	message.Publisher
	letter Letter
}

func (o outsideRouter) Publish(topic string, messages ...*message.Message) error {
	for _, msg := range messages {
		msg.Metadata[middleware.PoisonedTopicKey] = o.letter.Record.Topic
		if msg.Metadata[middleware.PoisonedHandlerKey] == "" {
			msg.Metadata[middleware.PoisonedHandlerKey] = o.letter.Group
		}
	}
	return o.Publisher.Publish(topic, messages...)
}

// RedrivenForAnother reports whether a record was sent again for one group, and not for this one.
func RedrivenForAnother(r envelope.Record, group string) bool {
	only := r.Header(HeaderRedriveGroup)
	return only != "" && only != group
}

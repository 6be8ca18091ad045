package relay

import (
	"context"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// damagedError is a row that cannot be made into a message.
type damagedError struct{ error }

func (damagedError) Rejected() bool { return true }

// publish sends rows in one call, and returns the result of each.
func (r *Relay) publish(ctx context.Context, identity string, rows []*row) []error {
	var (
		began       = time.Now()
		publishedAt = began.UTC().Format(time.RFC3339Nano)
		results     = make([]error, len(rows))
		topics      = make([]string, 0, len(rows))
		messages    = make([]*message.Message, 0, len(rows))
		bytes       int
	)
	for i, row := range rows {
		if row.follows && results[i-1] != nil {
			results[i] = errBehind
			continue
		}
		msg, err := row.message(identity, publishedAt)
		if err != nil {
			results[i] = damagedError{err}
			continue
		}
		topics = append(topics, row.Topic)
		messages = append(messages, msg)
		bytes += row.Size()
	}
	if len(messages) == 0 {
		return results
	}
	spans := r.config.Telemetry.startSends(ctx, topics, messages)
	sent := r.sender.call(ctx, topics, messages, bytes)
	next := 0
	for i, row := range rows {
		// A failure that the call reports can come before one that was found above.
		behind := row.follows && results[i-1] != nil
		if results[i] == nil {
			if behind {
				sent[next] = errBehind
			}
			results[i] = sent[next]
			next++
		}
		if behind {
			results[i] = errBehind
		}
	}
	r.config.Telemetry.endSends(ctx, spans, topics, sent, time.Since(began))
	return results
}

func (r *row) message(identity, publishedAt string) (*message.Message, error) {
	headers := make(message.Metadata, 14)
	if err := outboxdb.DecodeHeaders(r.Headers, headers); err != nil {
		return nil, err
	}
	// Publishers write this header from the UUID, and the stock one refuses to find it set.
	delete(headers, envelope.HeaderWatermillID)
	id := headers[envelope.HeaderEventID]
	headers[envelope.HeaderPublishedAt] = publishedAt
	headers[envelope.HeaderPosition] = order.Position{Outbox: identity, Row: r.Position}.String()
	if after := afterHeader(r.After, id); after != "" {
		headers[envelope.HeaderAfter] = after
	}
	return &message.Message{UUID: id, Metadata: headers, Payload: r.Value}, nil
}

// afterHeader turns a row's after column into the header: sorted, and without the event
// itself, which is there if it was added twice.
func afterHeader(column, eventID string) string {
	header := strings.TrimPrefix(column, "&")
	// Most columns are one entry without escapes, and for another event.
	if !strings.ContainsAny(header, "&%+") && !strings.Contains(header, eventID) {
		return header
	}
	entries, err := order.ParseAfter(header)
	if err != nil {
		return header // consumers dead-letter it with the cause
	}
	return order.FormatAfter(slices.DeleteFunc(entries, func(e order.Entry) bool { return e.ID == eventID }))
}

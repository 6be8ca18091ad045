package relay

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	outagePause = 250 * time.Millisecond
	// patientAttempts is how often a row may fail in the window while others get through.
	patientAttempts = 3
)

// errBehind is the result of a row of a run after one that failed. It just stays in its chain.
var errBehind = errors.New("an earlier event of its aggregate was not sent")

// remedy is what to do with a row that was not acknowledged.
type remedy int

const (
	// sendAgain keeps the row in the window: the broker is down.
	sendAgain remedy = iota
	// setAside blocks the row's aggregate, without blaming the row.
	setAside
	// reject blocks the row's aggregate, and tells operators.
	reject
)

// chooseRemedy decides on a failure. classifies says that the publisher marks its rejections, and
// othersPassed that the broker has taken some record since this row last failed. An error
// of any other publisher may be the row's fault, so the row must get out of the way at once.
func chooseRemedy(r *row, err error, classifies, othersPassed bool) remedy {
	switch {
	case transport.Rejected(err):
		return reject
	case errors.Is(err, transport.ErrNoLeader):
		// At once: kept in the window, such rows would fill it and hold up the other partitions.
		return setAside
	case classifies && (r.blocked || othersPassed && r.attempts >= patientAttempts):
		return setAside
	case classifies:
		return sendAgain
	case r.rejected || othersPassed && r.attempts > 0:
		return reject
	default:
		return setAside
	}
}

// send is the loop of one sender.
func (t *term) send(ctx, work context.Context) {
	for ctx.Err() == nil {
		rows := t.window.take(t.sender.batchRows)
		if len(rows) == 0 {
			select {
			case <-ctx.Done():
			case <-t.window.hasReady:
			}
			continue
		}
		results := t.publish(work, rows)
		acknowledged := make([]*row, 0, len(rows))
		for i, r := range rows {
			if results[i] == nil {
				acknowledged = append(acknowledged, r)
			}
		}
		lastSuccess := t.window.acknowledge(acknowledged)
		if len(acknowledged) > 0 {
			t.publishing.Observe(ctx, nil)
		}
		if len(acknowledged) < len(rows) && ctx.Err() == nil {
			t.handleFailures(ctx, rows, results, lastSuccess)
		}
	}
}

func (t *term) handleFailures(ctx context.Context, rows []*row, results []error, lastSuccess time.Time) {
	var (
		again         []*row
		answered      bool // the broker took something, or named a record or a partition as the trouble
		down, offline error
	)
	for i, r := range rows {
		// All of them before any is handed on, since another sender may take it at once.
		if results[i] != nil {
			r.follows = false
		}
	}
	for i, r := range rows {
		err := results[i]
		if errors.Is(err, transport.ErrNoLeader) {
			offline = err
		}
		answered = answered || err == nil || offline != nil || transport.Rejected(err)
		if err == nil || errors.Is(err, errBehind) {
			continue
		}
		v := chooseRemedy(r, err, t.sender.batch != nil, lastSuccess.After(r.failedAt))
		r.attempts++
		r.failedAt = time.Now()
		r.cause = err
		r.rejected = v == reject
		if v != reject {
			down = err
		}
		if v == sendAgain {
			again = append(again, r)
		} else {
			t.window.fail(r)
		}
	}
	if offline != nil {
		t.offline.Observe(ctx, offline)
	}
	switch {
	case answered:
		t.publishing.Observe(ctx, nil)
	case down != nil:
		t.publishing.Observe(ctx, down)
	}
	if !answered && len(again) > 0 {
		retry.Sleep(ctx, outagePause)
	}
	t.window.putBack(again)
}

// damagedError is a row that cannot be made into a message.
type damagedError struct{ error }

func (damagedError) Rejected() bool { return true }

// publish sends rows in one call, and returns the result of each.
func (t *term) publish(ctx context.Context, rows []*row) []error {
	var (
		began       = time.Now()
		publishedAt = began.UTC().Format(time.RFC3339Nano)
		results     = make([]error, len(rows))
		topics      = make([]string, 0, len(rows))
		messages    = make([]*message.Message, 0, len(rows))
		bytes       int
	)
	for i, r := range rows {
		if r.follows && results[i-1] != nil {
			results[i] = errBehind
			continue
		}
		msg, err := r.message(t.identity, publishedAt)
		if err != nil {
			results[i] = damagedError{err}
			continue
		}
		topics = append(topics, r.topic)
		messages = append(messages, msg)
		bytes += r.size()
	}
	if len(messages) == 0 {
		return results
	}
	spans := t.config.Telemetry.startSends(ctx, topics, messages)
	sent := t.sender.call(ctx, topics, messages, bytes)
	next := 0
	for i, r := range rows {
		// A failure that the call reports can come before one that was found above.
		behind := r.follows && results[i-1] != nil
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
	t.config.Telemetry.endSends(ctx, spans, topics, sent, time.Since(began))
	return results
}

func (r *row) message(identity, publishedAt string) (*message.Message, error) {
	headers := make(message.Metadata, 14)
	if err := outboxdb.DecodeHeaders(r.headers, headers); err != nil {
		return nil, err
	}
	// Publishers write this header from the UUID, and the stock one refuses to find it set.
	delete(headers, envelope.HeaderWatermillID)
	id := headers[envelope.HeaderEventID]
	headers[envelope.HeaderPublishedAt] = publishedAt
	headers[envelope.HeaderPosition] = order.Position{Outbox: identity, Row: r.position}.String()
	if after := afterHeader(r.after, id); after != "" {
		headers[envelope.HeaderAfter] = after
	}
	return &message.Message{UUID: id, Metadata: headers, Payload: r.value}, nil
}

// afterHeader turns a row's after column into the header: sorted, and without the event
// itself, which is there if it was added twice.
func afterHeader(column, eventID string) string {
	header := strings.TrimPrefix(column, "&")
	entries, err := order.ParseAfter(header)
	if err != nil {
		return header // consumers dead-letter it with the cause
	}
	others := slices.DeleteFunc(entries, func(e order.Entry) bool { return e.ID == eventID })
	if len(entries) == 1 && len(others) == 1 {
		return header
	}
	return order.FormatAfter(others)
}

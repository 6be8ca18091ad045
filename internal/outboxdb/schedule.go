package outboxdb

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// scheduledEventColumns are those that Event.scheduledValues fills.
	scheduledEventColumns = `aggregate_id, event_id, event_type, correlation_id, entry, key_seconds, topics, header_sets, payloads`
	scheduledEventValues  = `$1::text, $2::text, $3::text, $4::text, $5::text, $6::bigint, $7::text[], $8::bytea[], $9::bytea[]`

	// It counts no row if the event is scheduled under another key. Nor does it if the event is among the
	// latest of its aggregate, unless it has an idempotency key, which says that a repeat is meant to do nothing.
	upsertScheduled = `
INSERT INTO {{schema}}.outbox_scheduled (` + scheduledEventColumns + `, service, key, due_at)
SELECT ` + scheduledEventValues + `, $10::text, $11::text, $12::timestamptz
WHERE {{schema}}.outbox_commit_durably()
  AND NOT {{schema}}.outbox_is_scheduled(ARRAY[$2], $11)
  AND ($6 > 0 OR NOT {{schema}}.outbox_was_added($10, $1, $5))
ON CONFLICT (key, service) DO UPDATE
SET id = DEFAULT, due_at = excluded.due_at, scheduled_at = excluded.scheduled_at, aggregate_id = excluded.aggregate_id,
    event_id = excluded.event_id, event_type = excluded.event_type, correlation_id = excluded.correlation_id,
    entry = excluded.entry, key_seconds = excluded.key_seconds,
    topics = excluded.topics, header_sets = excluded.header_sets, payloads = excluded.payloads`

	// It counts one row if the event was there.
	deleteScheduled = `SELECT 1 WHERE {{schema}}.outbox_unschedule($1, $2)`

	moveDue = `SELECT moved, busy, more, next_due_ms FROM {{schema}}.outbox_move($1, $2, $3, $4)`
	// moveRows is the most that one transaction moves.
	moveRows = 200

	statementCancelled = "57014"
)

func (e Event) scheduledValues() []any {
	var (
		topics          []string
		headers, values [][]byte
	)
	for _, r := range e.Records {
		topics = append(topics, r.Topic)
		headers = append(headers, EncodeHeaders(r.Headers))
		values = append(values, r.Value)
	}
	return []any{e.aggregate(), e.ID(), e.Type(), e.correlationID(), e.afterEntry(), e.keySeconds(), topics, headers, values}
}

// Schedule stores e in tx under key, to fall due when it occurs. It returns ErrIDInUse if
// consumers would take it for a repeat of another.
func (s *Service) Schedule(ctx context.Context, tx Tx, key string, e Event) error {
	s.hasScheduled.Store(true)
	// As text, the time means the same to every driver and under every DateStyle.
	due := e.OccurredAt.UTC().Format(time.RFC3339Nano)
	changed, err := tx(ctx, s.store.schema.SQL(upsertScheduled), append(e.scheduledValues(), s.name, key, due)...)
	if err == nil && changed == 0 {
		return ErrIDInUse
	}
	return err
}

// Unschedule deletes in tx the event that is scheduled under key, and reports whether there was one.
// Move deletes the same row, so exactly one of the two gets it.
func (s *Service) Unschedule(ctx context.Context, tx Tx, key string) (bool, error) {
	deleted, err := tx(ctx, s.store.schema.SQL(deleteScheduled), s.name, key)
	return deleted > 0, err
}

// Moved is what one call of Move came to.
type Moved struct {
	Count int64
	// Busy are the aggregates whose due events were left, because another transaction has locked them.
	Busy []string
	// More says to call again at once.
	More bool
	// Next is the time until the next event falls due, and an hour at most.
	Next time.Duration
}

// Move puts a page of due events into the outbox, except those of the aggregates in passed.
// It waits for no lock.
func (s *Service) Move(ctx context.Context, passed []string) (Moved, error) {
	return s.move(ctx, append([]string{}, passed...), "")
}

// MoveBusy queues briefly for an aggregate that Move found busy, and moves its due events.
func (s *Service) MoveBusy(ctx context.Context, aggregate string) (Moved, error) {
	moved, err := s.move(ctx, []string{}, aggregate)
	if query.HasCode(err, statementCancelled) {
		// The role's statement_timeout is shorter than the wait, which comes to the same.
		return Moved{}, nil
	}
	return moved, err
}

func (s *Service) move(ctx context.Context, passed []string, awaited string) (Moved, error) {
	var (
		m      Moved
		nextMS int64
	)
	if err := s.scan(ctx, moveDue, []any{s.name, passed, awaited, moveRows}, &m.Count, &m.Busy, &m.More, &nextMS); err != nil {
		return Moved{}, err
	}
	m.Next = milliseconds(nextMS)
	return m, nil
}

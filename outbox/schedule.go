package outbox

import (
	"bytes"
	"cmp"
	"context"
	"database/sql"
	"errors"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/wire/names"
)

const (
	upsertScheduled = `
INSERT INTO {{schema}}.outbox_scheduled
    (service, key, due_at, aggregate_id, event_id, event_type, correlation_id, entry, stamp, key_seconds, topics, header_sets, payloads)
VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)
ON CONFLICT (key, service) DO UPDATE
SET id = DEFAULT, due_at = excluded.due_at, scheduled_at = excluded.scheduled_at, aggregate_id = excluded.aggregate_id,
    event_id = excluded.event_id, event_type = excluded.event_type, correlation_id = excluded.correlation_id,
    entry = excluded.entry, stamp = excluded.stamp, key_seconds = excluded.key_seconds,
    topics = excluded.topics, header_sets = excluded.header_sets, payloads = excluded.payloads`

	// It counts one row if the event was there.
	deleteScheduled = `SELECT 1 WHERE {{schema}}.outbox_unschedule($1, $2)`
)

// Schedule stores e in tx, to be published at a later time: a reminder, or the end of a ban.
// The key names it within the service, such as "reminder:booking:42". Scheduling the same key
// again replaces the event, and [Outbox.Unschedule] cancels it.
//
// When at has come by the database's clock, any running [Outbox.Relay] adds the event within
// a second; a time in the past is due at once. Only then does it take its place in its
// aggregate's order. It keeps its id and the correlation id, trace and baggage of ctx, and
// its OccurredAt is at.
//
// e is validated now, as [Outbox.Add] does. A bad event, key or time is refused with
// [ErrInvalid] before any SQL runs.
func (o *Outbox) Schedule(ctx context.Context, tx pgx.Tx, key string, at time.Time, e event.Any) error {
	return o.schedule(ctx, onPgx(tx), key, at, e)
}

// ScheduleSQL is [Outbox.Schedule] for a database/sql transaction.
func (o *Outbox) ScheduleSQL(ctx context.Context, tx *sql.Tx, key string, at time.Time, e event.Any) error {
	return o.schedule(ctx, onSQL(tx), key, at, e)
}

// Unschedule cancels the event that is scheduled under key, if tx commits. It reports whether
// it was in time: true means that the event will never be published, even if it is already
// due. False means that nothing is scheduled under the key, because nothing was or because
// the event has entered the outbox.
func (o *Outbox) Unschedule(ctx context.Context, tx pgx.Tx, key string) (cancelled bool, err error) {
	return o.unschedule(ctx, onPgx(tx), key)
}

// UnscheduleSQL is [Outbox.Unschedule] for a database/sql transaction.
func (o *Outbox) UnscheduleSQL(ctx context.Context, tx *sql.Tx, key string) (cancelled bool, err error) {
	return o.unschedule(ctx, onSQL(tx), key)
}

func (o *Outbox) schedule(ctx context.Context, exec executor, key string, at time.Time, e event.Any) (err error) {
	if exec == nil {
		return errNilTx
	}
	at = at.UTC()
	if err := cmp.Or(checkKey(key), checkTime(at)); err != nil {
		return invalidError{err}
	}
	encoded, err := o.encode(ctx, e, at)
	if err != nil {
		return err
	}
	defer func() { relay.EndSpan(encoded.span, relay.ErrorDatabase, err) }()
	var (
		topics          []string
		headers, values [][]byte
	)
	for _, r := range encoded.records {
		topics = append(topics, r.Topic)
		headers = append(headers, outboxdb.EncodeHeaders(r.Headers))
		values = append(values, r.Value)
	}
	// As text, the time means the same to every driver and under every DateStyle.
	_, err = exec(ctx, o.schema.SQL(upsertScheduled), o.config.Service, key, at.Format(time.RFC3339Nano),
		encoded.aggregate(), encoded.id(), encoded.eventType(), encoded.header(envelope.HeaderCorrelationID),
		encoded.afterEntry(), encoded.stamp().String(), encoded.keySeconds(), topics, headers, values)
	return o.explain(err, "scheduling "+encoded.eventType())
}

func (o *Outbox) unschedule(ctx context.Context, exec executor, key string) (bool, error) {
	if exec == nil {
		return false, errNilTx
	}
	if err := checkKey(key); err != nil {
		return false, invalidError{err}
	}
	deleted, err := exec(ctx, o.schema.SQL(deleteScheduled), o.config.Service, key)
	return deleted > 0, o.explain(err, "unscheduling")
}

func checkKey(key string) error {
	if key == "" {
		return errors.New("the schedule's key is empty")
	}
	if problem := names.Problem(key); problem != "" {
		return errors.New("the schedule's key " + problem)
	}
	return nil
}

func checkTime(at time.Time) error {
	switch {
	case at.IsZero():
		return errors.New("the schedule's time is not set")
	case at.Year() < 1 || at.Year() > 9999:
		return fmt.Errorf("the schedule's time is in the year %d, want 1 to 9999", at.Year())
	}
	return nil
}

// postpone makes e occur at another time. A document has that in its value too, as the
// first member of its name.
func (e *entry) postpone(at time.Time, document bool) {
	member := func(text string) []byte { return []byte(`"occurredAt":"` + text + `"`) }
	was, is := e.header(envelope.HeaderOccurredAt), at.Format(time.RFC3339Nano)
	e.occurredAt = at
	for i, r := range e.records {
		r.Headers[envelope.HeaderOccurredAt] = is
		if document {
			e.records[i].Value = bytes.Replace(r.Value, member(was), member(is), 1)
		}
	}
}

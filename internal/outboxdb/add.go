package outboxdb

import (
	"context"
	"errors"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// Event is a valid event, ready to be stored.
type Event struct {
	// Records has one for each schema, the highest version first.
	Records    []envelope.Record
	OccurredAt time.Time
	// KeyLife is how long to remember the event; zero if it has no idempotency key.
	KeyLife time.Duration
}

// Header returns a header of the event's first record.
func (e Event) Header(name string) string { return e.Records[0].Headers[name] }

// ID returns the event's id.
func (e Event) ID() string { return e.Header(envelope.HeaderEventID) }

// Type returns the event's type.
func (e Event) Type() string { return e.Header(envelope.HeaderEventType) }

func (e Event) aggregate() string     { return e.Header(envelope.HeaderAggregateID) }
func (e Event) correlationID() string { return e.Header(envelope.HeaderCorrelationID) }

// afterEntry is how later events of the aggregate will name e, after a separator.
func (e Event) afterEntry() string {
	return "&" + order.FormatAfter([]order.Entry{{Type: e.Type(), ID: e.ID(), Topic: e.Records[0].Topic}})
}

// sortableTime has the form of outbox_sortable_time, and the nanoseconds that Postgres would drop.
func (e Event) sortableTime() string { return e.OccurredAt.UTC().Format("20060102150405.000000000") }

// keySeconds rounds KeyLife up.
func (e Event) keySeconds() int64 {
	return int64(e.KeyLife/time.Second) + min(int64(e.KeyLife%time.Second), 1)
}

// Tx runs a statement in the caller's transaction, and returns how many rows it changed.
// No statement returns a value, so no setting for how values are printed matters.
type Tx func(ctx context.Context, sql string, args ...any) (changed int64, err error)

// ErrIDInUse says that nothing was stored, because an event with the same id is scheduled or was just added.
var ErrIDInUse = errors.New("the event's id is in use")

// Both statements count no row if one of the ids in their last argument is scheduled.
const (
	// addOne is outbox_append for the usual case of one record and no idempotency key, at about half the
	// cost. The row's id is drawn from the upsert's result, and so under the aggregate's lock. Within an
	// aggregate, the order of ids is therefore that of the commits, and any snapshot sees a prefix of its rows.
	addOne = `
WITH locked AS (
    INSERT INTO {{schema}}.outbox_aggregates AS a (service, aggregate_id, position, latest, recent_ids, latest_times)
    SELECT $1::text, $2::text, {{schema}}.outbox_position(0), $3::text, ARRAY[hashtext($5::text)], jsonb_build_object($6::text, $10::text)
    WHERE {{schema}}.outbox_commit_durably() AND ($12::text[] = '{}' OR NOT {{schema}}.outbox_is_scheduled($12, ''))
    ON CONFLICT (service, aggregate_id) DO UPDATE
    SET position = greatest(a.position + 1, excluded.position),
        added_at = excluded.added_at,
        previous = a.latest,
        latest = {{schema}}.outbox_next_latest(a.latest, $3, $11, {{schema}}.outbox_is_new(a.recent_ids, a.latest_times, $5, $6, $10)),
        recent_ids = excluded.recent_ids || a.recent_ids[:7],
        latest_times = {{schema}}.outbox_next_times(a.latest_times, $6, $10)
    RETURNING service, aggregate_id, position, previous
)
INSERT INTO {{schema}}.outbox (service, aggregate_id, position, after, topic, event_id, event_type, correlation_id, headers, value)
SELECT service, aggregate_id, position, previous, $4, $5, $6, $7, $8, $9 FROM locked`

	addMany = `
SELECT {{schema}}.outbox_append($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12)
WHERE $13::text[] = '{}' OR NOT {{schema}}.outbox_is_scheduled($13, '')`
)

// Add stores events in tx, with one statement. It returns ErrIDInUse if one that has no
// idempotency key is scheduled too: consumers would take the later of the two for a repeat.
func (s *Service) Add(ctx context.Context, tx Tx, events []Event) error {
	// An Event value does not leave its process. So until this one has scheduled any, we can spare the look.
	unscheduled := []string{}
	for _, e := range events {
		if e.KeyLife == 0 && s.hasScheduled.Load() {
			unscheduled = append(unscheduled, e.ID())
		}
	}
	sql, args := s.addStatement(events, unscheduled)
	changed, err := tx(ctx, sql, args...)
	if err == nil && changed == 0 {
		return ErrIDInUse
	}
	return err
}

// AddStatement is Add for a caller that runs the statement itself, and ignores its count of rows.
// It therefore does not look for scheduled events.
func (s *Service) AddStatement(events []Event) (sql string, args []any) {
	return s.addStatement(events, []string{})
}

func (s *Service) addStatement(events []Event, unscheduled []string) (sql string, args []any) {
	if e := events[0]; len(events) == 1 && len(e.Records) == 1 && e.KeyLife == 0 {
		r, entry := e.Records[0], e.afterEntry()
		label := entry[:strings.IndexByte(entry, '=')+1]
		return s.addOne, []any{
			s.name, e.aggregate(), entry, r.Topic, e.ID(), e.Type(), e.correlationID(),
			EncodeHeaders(r.Headers), r.Value, e.sortableTime(), label, unscheduled,
		}
	}

	// All callers lock aggregates in this order, so two single calls cannot deadlock.
	aggregates := make([]string, len(events))
	for i, e := range events {
		aggregates[i] = e.aggregate()
	}
	slices.Sort(aggregates)
	aggregates = slices.Compact(aggregates)

	var (
		slots, keySeconds                                     []int64
		afterEntries, times, topics, ids, types, correlations []string
		headers, values                                       [][]byte
	)
	for _, e := range events {
		slot, _ := slices.BinarySearch(aggregates, e.aggregate())
		afterEntry := e.afterEntry()
		for _, r := range e.Records {
			slots = append(slots, int64(slot)+1)
			afterEntries = append(afterEntries, afterEntry)
			keySeconds = append(keySeconds, e.keySeconds())
			times = append(times, e.sortableTime())
			topics = append(topics, r.Topic)
			ids = append(ids, e.ID())
			types = append(types, e.Type())
			correlations = append(correlations, e.correlationID())
			headers = append(headers, EncodeHeaders(r.Headers))
			values = append(values, r.Value)
			afterEntry = "" // marks the other schemas of one event
		}
	}
	return s.addMany, []any{
		s.name, aggregates, slots, afterEntries, times, keySeconds, topics, ids, types, correlations, headers, values, unscheduled,
	}
}

package eventtest

import (
	"context"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// Scheduled returns the event of type T that is scheduled under key, as a consumer would read
// it: its OccurredAt is when it falls due. Use it where a test cannot know the exact time.
// It fails the test if there is none. tx is the open transaction that scheduled it, or any later
// one, which so sees what a handler scheduled.
func Scheduled[T event.Payload](t testing.TB, tx pgx.Tx, key string) event.Event[T] {
	t.Helper()
	records := scheduledRecords(t, tx, key)
	events := decodeAll[T](t, records)
	if len(events) != 1 {
		t.Fatalf("eventtest: scheduled under %q is%s\nwant one %T", key, list(describeAll(records)), *new(T))
	}
	return events[0]
}

// AssertScheduled fails the test unless an event with this payload is scheduled under key for
// exactly that time. One that goes out in several versions has a payload for each, the highest
// first. tx is as for [Scheduled].
func AssertScheduled(t testing.TB, tx pgx.Tx, key string, at time.Time, want event.Payload, others ...event.Payload) {
	t.Helper()
	records := scheduledRecords(t, tx, key)
	assertPayloads(t, "scheduled under "+strconv.Quote(key)+" is", records, append([]event.Payload{want}, others...))
	if len(records) == 0 {
		return
	}
	e, _ := envelope.Read(records[0]) // Schedule has validated it
	if !e.OccurredAt.Equal(at) {
		t.Errorf("eventtest: %q is scheduled for %s, want %s", key, e.OccurredAt.Format(time.RFC3339Nano), at.UTC().Format(time.RFC3339Nano))
	}
}

// AssertUnscheduled fails the test if an event is scheduled under key, or if tx has called
// neither Schedule nor Unschedule. Call it before tx ends.
func AssertUnscheduled(t testing.TB, tx pgx.Tx, key string) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	if len(writtenSchemas(ctx, t, tx, "outbox_scheduled")) == 0 {
		t.Fatalf("eventtest: the transaction has called neither Schedule nor Unschedule")
	}
	assertPayloads(t, "scheduled under "+strconv.Quote(key)+" is", scheduledRecords(t, tx, key), nil)
}

func scheduledRecords(t testing.TB, tx pgx.Tx, key string) (records []envelope.Record) {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	schemas := writtenSchemas(ctx, t, tx, "outbox_scheduled")
	if len(schemas) == 0 {
		var err error
		schemas, err = outboxdb.VisibleSchemas(ctx, tx)
		must(t, err)
	}
	for _, n := range schemas {
		found, err := outboxdb.ScheduledRecords(ctx, tx, n, key)
		must(t, err)
		records = append(records, found...)
	}
	return records
}

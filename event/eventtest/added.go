package eventtest

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
)

// patience bounds each call. It is meant for busy machines.
const patience = 2 * time.Minute

// Added returns the events of type T that tx has added so far, in order, as a
// consumer would read them. Call it before tx ends; for code that commits by itself,
// see [Published].
func Added[T event.Payload](t testing.TB, tx pgx.Tx) []event.Event[T] {
	t.Helper()
	return decodeAll[T](t, addedRecords(t, tx))
}

// AssertAdded fails the test unless tx has added events with exactly these payloads,
// in this order. They are compared as they travel, so after masking. An event that
// goes out in several versions is listed once in each, the highest first.
func AssertAdded(t testing.TB, tx pgx.Tx, want ...event.Payload) {
	t.Helper()
	assertPayloads(t, "the transaction added", addedRecords(t, tx), want)
}

func assertPayloads(t testing.TB, what string, records []envelope.Record, want []event.Payload) {
	t.Helper()
	got, wanted := describeAll(records), make([]string, len(want))
	for i, p := range want {
		// Under the added event's envelope, equal payloads make equal documents.
		e := envelope.Envelope{ID: "none", CorrelationID: "none", OccurredAt: time.Now()}
		if i < len(records) {
			e, _ = envelope.Read(records[i]) // Add has validated it
			e.Type, e.SchemaVersion, e.AggregateID = "", "", ""
		}
		wanted[i] = describe(encode(t, event.Event[event.Payload]{Envelope: e, Payload: p})[0])
	}
	if !slices.Equal(got, wanted) {
		t.Errorf("eventtest: %s%s\nwant%s", what, list(got), list(wanted))
	}
}

func describeAll(records []envelope.Record) []string {
	lines := make([]string, len(records))
	for i, r := range records {
		lines[i] = describe(r)
	}
	return lines
}

func describe(r envelope.Record) string {
	return fmt.Sprintf("%s v%s %s", r.Header(envelope.HeaderEventType), r.Header(envelope.HeaderSchemaVersion), r.Value)
}

func list(lines []string) string {
	if len(lines) == 0 {
		return " nothing"
	}
	return "\n\t" + strings.Join(lines, "\n\t")
}

func addedRecords(t testing.TB, tx pgx.Tx) []envelope.Record {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	var records []envelope.Record
	for _, n := range writtenSchemas(ctx, t, tx, "outbox") {
		added, err := outboxdb.Added(ctx, tx, n)
		must(t, err)
		records = append(records, added...)
	}
	return records
}

// writtenSchemas returns the schemas in which tx has written to one of the outbox's tables.
func writtenSchemas(ctx context.Context, t testing.TB, tx pgx.Tx, table string) []schema.Name {
	t.Helper()
	schemas, err := outboxdb.WrittenSchemas(ctx, tx, table)
	must(t, err)
	return schemas
}

// decodeAll decodes the records of T's type and major version.
func decodeAll[T event.Payload](t testing.TB, records []envelope.Record) []event.Event[T] {
	t.Helper()
	spec, err := event.SpecOf[T]()
	must(t, err)
	wanted, _ := envelope.Major(spec.Version) // SpecOf has checked it
	var events []event.Event[T]
	for _, r := range records {
		e, err := event.Decode[T](r)
		if major, _ := envelope.Major(e.SchemaVersion); r.Topic == spec.Topic && e.Type == spec.Type && major == wanted {
			must(t, err)
			events = append(events, e)
		}
	}
	return events
}

// encode returns the records that e's publisher would send.
func encode(t testing.TB, e event.Any) []envelope.Record {
	t.Helper()
	_, spec, err := event.Describe(e)
	must(t, err)
	records, err := event.Encode(context.Background(), spec.Publisher, e)
	must(t, err)
	for _, r := range records {
		r.Headers[envelope.HeaderPublishedAt] = time.Now().UTC().Format(time.RFC3339Nano)
	}
	return records
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatalf("eventtest: %v", err)
	}
}

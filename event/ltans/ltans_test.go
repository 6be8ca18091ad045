package ltans_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/topics"
)

const sample = `{"eventId": "evt-test-001", "eventName": "EvidenceGenerated", "version": "1.0", "aggregateId": "arc-test-001",
 "correlationId": "corr-test-001", "idempotencyKey": "synthetic-test-001", "occurredAt": "2026-10-15T05:00:00Z",
 "state": "EVIDENCE_READY", "reference": "evidence:arc-test-001:1"}`

var sampleEvent = event.Event[ltans.EvidenceGenerated]{
	Envelope: envelope.Envelope{
		ID: "evt-test-001", Type: "EvidenceGenerated", SchemaVersion: "1.0", AggregateID: "arc-test-001", CorrelationID: "corr-test-001",
		IdempotencyKey: "synthetic-test-001", OccurredAt: time.Date(2026, 10, 15, 5, 0, 0, 0, time.UTC),
	},
	Payload: ltans.EvidenceGenerated{Aggregate: "arc-test-001", State: "EVIDENCE_READY", Reference: "evidence:arc-test-001:1"},
}

func Example() {
	e, err := event.Decode[ltans.EvidenceGenerated](envelope.Record{Value: []byte(sample)})
	fmt.Println(e.ID, e.Payload.Aggregate, e.Payload.State, err)
	// Output: evt-test-001 arc-test-001 EVIDENCE_READY <nil>
}

func TestTheSampleIsReadWithNoHeadersHoweverItWasSaved(t *testing.T) {
	t.Parallel()
	for _, value := range []string{
		sample,
		"\ufeff" + sample + "\r\n",
		strings.NewReplacer("{", "{\r\n\t", ", ", ",\r\n\t", "}", "\r\n}").Replace(sample),
		strings.Replace(sample, "05:00:00Z", "10:00:00.000+05:00", 1),
	} {
		got, err := event.Decode[ltans.EvidenceGenerated](envelope.Record{Value: []byte(value)})
		if got.TraceParent = ""; got != sampleEvent || err != nil {
			t.Errorf("%s: got %#v, %v", value, got, err)
		}
	}
}

func TestTheSampleIsWrittenAsItIsWithHeadersToo(t *testing.T) {
	t.Parallel()
	records, err := event.Encode(t.Context(), "evidence", sampleEvent)
	if err != nil {
		t.Fatal(err)
	}
	r := records[0]
	if string(r.Value) != strings.Join(strings.Fields(sample), "") || string(r.Key) != "arc-test-001" || r.Topic != "ltans.events" ||
		r.Headers["Event-Id"] != "evt-test-001" || r.Headers["Event-Type"] != "EvidenceGenerated" {
		t.Errorf("got %s %s %s %v", r.Topic, r.Key, r.Value, r.Headers)
	}
	if _, err := event.Encode(t.Context(), "evidence", event.New(ltans.EvidenceGenerated{})); !strings.Contains(fmt.Sprint(err), "AggregateID is empty") {
		t.Errorf("with no archive got %v", err)
	}
}

func TestNineteenEventsShareOneTopic(t *testing.T) {
	t.Parallel()
	want := map[string]string{
		"archive":      "ArchiveRequested ArchiveAccepted ArchiveRejected ExportRequested ExportCompleted TransferStarted TransferCompleted ",
		"evidence":     "EvidenceGenerationRequested EvidenceGenerated EvidenceGenerationFailed ",
		"verification": "VerificationRequested VerificationCompleted ",
		"renewal":      "RenewalDue RenewalStarted RenewalCompleted RenewalFailed ",
		"repository":   "DispositionRequested DispositionApproved DispositionCompleted ",
	}
	got := map[string]string{}
	for _, p := range ltans.Catalog.Payloads() {
		spec := p.Spec()
		got[spec.Publisher] += spec.Type + " "
		if fmt.Sprintf("%T", p) != "ltans."+spec.Type || spec.Version != "1.0" || !spec.Document || p.AggregateID() != "arc-test-001" {
			t.Errorf("%T has %+v", p, spec)
		}
	}
	if !maps.Equal(got, want) {
		t.Errorf("got %v", got)
	}
	if got := ltans.Catalog.Topics(); !slices.Equal(got, []topics.Topic{{Name: "ltans.events", Retention: 30 * 24 * time.Hour}}) {
		t.Errorf("got %v", got)
	}
}

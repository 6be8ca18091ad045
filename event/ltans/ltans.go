// Package ltans holds the events of long-term evidence archiving.
//
// They carry identifiers, metadata and references, never content. One archive
// passes through several publishers, so all of them share one topic, keyed by the
// archive. They travel in the document form, and are read with or without Kafka
// headers.
package ltans

import (
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/topics"
)

// Fields are the fields of every archive event. Each event is a type of its own
// with these fields, so one converts to another.
type Fields struct {
	// Aggregate identifies the archive. It is the document's aggregateId.
	Aggregate string `json:"aggregateId"`
	// State is the archive's state after the event, such as "EVIDENCE_READY". Optional.
	State string `json:"state,omitempty"`
	// Reference points to what the event produced. Optional.
	Reference string `json:"reference,omitempty"`
}

func spec(name, publisher, purpose string) event.Spec {
	return event.Spec{
		Type: name, Topic: topics.LTANSEvents, Version: "1.0", Publisher: publisher, Purpose: purpose,
		Retention: topics.Sensitive, Document: true,
	}
}

const example = "arc-test-001"

// Catalog lists the archive events.
var Catalog = event.MustCatalog(
	ArchiveRequested{Aggregate: example},
	ArchiveAccepted{Aggregate: example},
	ArchiveRejected{Aggregate: example},
	ExportRequested{Aggregate: example},
	ExportCompleted{Aggregate: example},
	TransferStarted{Aggregate: example},
	TransferCompleted{Aggregate: example},
	EvidenceGenerationRequested{Aggregate: example},
	EvidenceGenerated{Aggregate: example, State: "EVIDENCE_READY", Reference: "evidence:arc-test-001:1"},
	EvidenceGenerationFailed{Aggregate: example},
	VerificationRequested{Aggregate: example},
	VerificationCompleted{Aggregate: example},
	RenewalDue{Aggregate: example},
	RenewalStarted{Aggregate: example},
	RenewalCompleted{Aggregate: example},
	RenewalFailed{Aggregate: example},
	DispositionRequested{Aggregate: example},
	DispositionApproved{Aggregate: example},
	DispositionCompleted{Aggregate: example},
)

package ltans

import "github.com/kazmaps/eventkit/event"

// EvidenceGenerationRequested says that evidence for the archive was asked for.
type EvidenceGenerationRequested Fields

// Spec implements [event.Payload].
func (EvidenceGenerationRequested) Spec() event.Spec {
	return spec("EvidenceGenerationRequested", "evidence", "Evidence for the archive was asked for.")
}

// AggregateID implements [event.Payload].
func (p EvidenceGenerationRequested) AggregateID() string { return p.Aggregate }

// EvidenceGenerated says that the evidence is ready.
type EvidenceGenerated Fields

// Spec implements [event.Payload].
func (EvidenceGenerated) Spec() event.Spec {
	return spec("EvidenceGenerated", "evidence", "The evidence is ready.")
}

// AggregateID implements [event.Payload].
func (p EvidenceGenerated) AggregateID() string { return p.Aggregate }

// EvidenceGenerationFailed says that the evidence could not be generated.
type EvidenceGenerationFailed Fields

// Spec implements [event.Payload].
func (EvidenceGenerationFailed) Spec() event.Spec {
	return spec("EvidenceGenerationFailed", "evidence", "The evidence could not be generated.")
}

// AggregateID implements [event.Payload].
func (p EvidenceGenerationFailed) AggregateID() string { return p.Aggregate }

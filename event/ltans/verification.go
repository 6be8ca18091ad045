package ltans

import "github.com/kazmaps/eventkit/event"

// VerificationRequested says that a check of the archive's evidence was asked for.
type VerificationRequested Fields

// Spec implements [event.Payload].
func (VerificationRequested) Spec() event.Spec {
	return spec("VerificationRequested", "verification", "A check of the archive's evidence was asked for.")
}

// AggregateID implements [event.Payload].
func (p VerificationRequested) AggregateID() string { return p.Aggregate }

// VerificationCompleted says that the check of the evidence ended.
type VerificationCompleted Fields

// Spec implements [event.Payload].
func (VerificationCompleted) Spec() event.Spec {
	return spec("VerificationCompleted", "verification", "The check of the evidence ended.")
}

// AggregateID implements [event.Payload].
func (p VerificationCompleted) AggregateID() string { return p.Aggregate }

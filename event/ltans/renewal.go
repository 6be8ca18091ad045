package ltans

import "github.com/kazmaps/eventkit/event"

// RenewalDue says that the evidence is due for renewal.
type RenewalDue Fields

// Spec implements [event.Payload].
func (RenewalDue) Spec() event.Spec {
	return spec("RenewalDue", "renewal", "The evidence is due for renewal.")
}

// AggregateID implements [event.Payload].
func (p RenewalDue) AggregateID() string { return p.Aggregate }

// RenewalStarted says that a renewal of the evidence began.
type RenewalStarted Fields

// Spec implements [event.Payload].
func (RenewalStarted) Spec() event.Spec {
	return spec("RenewalStarted", "renewal", "A renewal of the evidence began.")
}

// AggregateID implements [event.Payload].
func (p RenewalStarted) AggregateID() string { return p.Aggregate }

// RenewalCompleted says that the evidence was renewed.
type RenewalCompleted Fields

// Spec implements [event.Payload].
func (RenewalCompleted) Spec() event.Spec {
	return spec("RenewalCompleted", "renewal", "The evidence was renewed.")
}

// AggregateID implements [event.Payload].
func (p RenewalCompleted) AggregateID() string { return p.Aggregate }

// RenewalFailed says that the evidence could not be renewed.
type RenewalFailed Fields

// Spec implements [event.Payload].
func (RenewalFailed) Spec() event.Spec {
	return spec("RenewalFailed", "renewal", "The evidence could not be renewed.")
}

// AggregateID implements [event.Payload].
func (p RenewalFailed) AggregateID() string { return p.Aggregate }

package ltans

import "github.com/kazmaps/eventkit/event"

// DispositionRequested says that disposal of the archive was asked for.
type DispositionRequested Fields

// Spec implements [event.Payload].
func (DispositionRequested) Spec() event.Spec {
	return spec("DispositionRequested", "repository", "Disposal of the archive was asked for.")
}

// AggregateID implements [event.Payload].
func (p DispositionRequested) AggregateID() string { return p.Aggregate }

// DispositionApproved says that the disposal was approved.
type DispositionApproved Fields

// Spec implements [event.Payload].
func (DispositionApproved) Spec() event.Spec {
	return spec("DispositionApproved", "repository", "The disposal was approved.")
}

// AggregateID implements [event.Payload].
func (p DispositionApproved) AggregateID() string { return p.Aggregate }

// DispositionCompleted says that the archive was disposed of.
type DispositionCompleted Fields

// Spec implements [event.Payload].
func (DispositionCompleted) Spec() event.Spec {
	return spec("DispositionCompleted", "repository", "The archive was disposed of.")
}

// AggregateID implements [event.Payload].
func (p DispositionCompleted) AggregateID() string { return p.Aggregate }

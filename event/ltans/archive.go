package ltans

import "github.com/kazmaps/eventkit/event"

// ArchiveRequested says that a client asked for an object to be archived.
type ArchiveRequested Fields

// Spec implements [event.Payload].
func (ArchiveRequested) Spec() event.Spec {
	return spec("ArchiveRequested", "archive", "A client asked for an object to be archived.")
}

// AggregateID implements [event.Payload].
func (p ArchiveRequested) AggregateID() string { return p.Aggregate }

// ArchiveAccepted says that the object was accepted for archiving.
type ArchiveAccepted Fields

// Spec implements [event.Payload].
func (ArchiveAccepted) Spec() event.Spec {
	return spec("ArchiveAccepted", "archive", "The object was accepted for archiving.")
}

// AggregateID implements [event.Payload].
func (p ArchiveAccepted) AggregateID() string { return p.Aggregate }

// ArchiveRejected says that the object was refused.
type ArchiveRejected Fields

// Spec implements [event.Payload].
func (ArchiveRejected) Spec() event.Spec {
	return spec("ArchiveRejected", "archive", "The object was refused.")
}

// AggregateID implements [event.Payload].
func (p ArchiveRejected) AggregateID() string { return p.Aggregate }

// ExportRequested says that an export of the archive was asked for.
type ExportRequested Fields

// Spec implements [event.Payload].
func (ExportRequested) Spec() event.Spec {
	return spec("ExportRequested", "archive", "An export of the archive was asked for.")
}

// AggregateID implements [event.Payload].
func (p ExportRequested) AggregateID() string { return p.Aggregate }

// ExportCompleted says that the export is ready.
type ExportCompleted Fields

// Spec implements [event.Payload].
func (ExportCompleted) Spec() event.Spec {
	return spec("ExportCompleted", "archive", "The export is ready.")
}

// AggregateID implements [event.Payload].
func (p ExportCompleted) AggregateID() string { return p.Aggregate }

// TransferStarted says that a transfer of the archive began.
type TransferStarted Fields

// Spec implements [event.Payload].
func (TransferStarted) Spec() event.Spec {
	return spec("TransferStarted", "archive", "A transfer of the archive began.")
}

// AggregateID implements [event.Payload].
func (p TransferStarted) AggregateID() string { return p.Aggregate }

// TransferCompleted says that the transfer ended.
type TransferCompleted Fields

// Spec implements [event.Payload].
func (TransferCompleted) Spec() event.Spec {
	return spec("TransferCompleted", "archive", "The transfer ended.")
}

// AggregateID implements [event.Payload].
func (p TransferCompleted) AggregateID() string { return p.Aggregate }

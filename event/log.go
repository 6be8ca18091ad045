package event

import "log/slog"

// LogValue logs an event's identity and never its payload, which may hold
// personal data or a secret.
func (e Event[T]) LogValue() slog.Value {
	return slog.GroupValue(
		slog.String("event_id", e.ID),
		slog.String("event_type", e.Type),
		slog.String("aggregate_id", e.AggregateID),
		slog.String("correlation_id", e.CorrelationID),
	)
}

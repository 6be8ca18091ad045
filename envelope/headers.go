package envelope

// Header names. They are written as spelled here, and read in any letter case.
const (
	HeaderEventID       = "Event-Id"
	HeaderEventType     = "Event-Type"
	HeaderSchemaVersion = "Schema-Version"
	// HeaderSchemaVersions lists all versions of an event that goes out in
	// several schemas, highest first and separated by commas: "2,1".
	HeaderSchemaVersions = "Schema-Versions"
	HeaderSource         = "Source-Service"
	HeaderAggregateID    = "Aggregate-Id"
	HeaderCorrelationID  = "Correlation-Id"
	HeaderCausationID    = "Causation-Id"
	HeaderIdempotencyKey = "Idempotency-Key"
	HeaderOccurredAt     = "Occurred-At"
	HeaderPublishedAt    = "Published-At"
	HeaderTraceParent    = "traceparent"
	HeaderTraceState     = "tracestate"
	HeaderBaggage        = "baggage"
	// HeaderPosition holds the event's place in its outbox.
	HeaderPosition = "Position"
	// HeaderAfter names the latest earlier event of each type in the aggregate.
	HeaderAfter = "After"
	// HeaderWatermillID repeats the event id where Watermill looks for it.
	HeaderWatermillID = "_watermill_message_uuid"
)

// Headers returns the envelope as Kafka headers, leaving out empty fields.
func (e Envelope) Headers() map[string]string {
	headers := make(map[string]string, 14)
	for _, h := range [...][2]string{
		{HeaderEventID, e.ID},
		{HeaderWatermillID, e.ID},
		{HeaderEventType, e.Type},
		{HeaderSchemaVersion, e.SchemaVersion},
		{HeaderSource, e.Source},
		{HeaderAggregateID, e.AggregateID},
		{HeaderCorrelationID, e.CorrelationID},
		{HeaderCausationID, e.CausationID},
		{HeaderIdempotencyKey, e.IdempotencyKey},
		{HeaderTraceParent, e.TraceParent},
		{HeaderTraceState, e.TraceState},
		{HeaderBaggage, e.Baggage},
	} {
		if h[1] != "" {
			headers[h[0]] = h[1]
		}
	}
	if !e.OccurredAt.IsZero() {
		headers[HeaderOccurredAt] = formatTime(e.OccurredAt)
	}
	if !e.PublishedAt.IsZero() {
		headers[HeaderPublishedAt] = formatTime(e.PublishedAt)
	}
	return headers
}

// Header returns the value of a header in any letter case, or "". If a record
// has several spellings, the one asked for wins, then the first in byte order.
func (r Record) Header(name string) string {
	if value, ok := r.Headers[name]; ok {
		return value
	}
	var found, value string
	for k, v := range r.Headers {
		if sameName(k, name) && (found == "" || k < found) {
			found, value = k, v
		}
	}
	return value
}

// sameName folds ASCII only: Unicode folding would match "K" with the Kelvin sign.
func sameName(a, b string) bool {
	if len(a) != len(b) {
		return false
	}
	for i := range len(a) {
		if lower(a[i]) != lower(b[i]) {
			return false
		}
	}
	return true
}

func lower(c byte) byte {
	if 'A' <= c && c <= 'Z' {
		return c + 'a' - 'A'
	}
	return c
}

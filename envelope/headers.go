package envelope

import (
	"cmp"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/kazmaps/eventkit/internal/wire/names"
)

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
func (r Record) Header(name string) string { return headerReader{all: r.Headers}.value(name) }

// headerReader looks up a record's headers.
type headerReader struct {
	all map[string]string
	// onlyOurs means that each has one of the names above, as it is spelled there. One that is
	// missing then needs no search for other spellings, which goes through them all.
	onlyOurs bool
}

func headersOf(r Record) headerReader {
	for name := range r.Headers {
		switch name {
		case HeaderEventID, HeaderEventType, HeaderSchemaVersion, HeaderSchemaVersions, HeaderSource, HeaderAggregateID,
			HeaderCorrelationID, HeaderCausationID, HeaderIdempotencyKey, HeaderOccurredAt, HeaderPublishedAt,
			HeaderTraceParent, HeaderTraceState, HeaderBaggage, HeaderPosition, HeaderAfter, HeaderWatermillID:
		default:
			return headerReader{all: r.Headers}
		}
	}
	return headerReader{all: r.Headers, onlyOurs: true}
}

func (h headerReader) value(name string) string {
	if value, ok := h.all[name]; ok || h.onlyOurs {
		return value
	}
	var found, value string
	for k, v := range h.all {
		if sameName(k, name) && (found == "" || k < found) {
			found, value = k, v
		}
	}
	return value
}

// word returns a header in which outer white space can mean nothing.
func (h headerReader) word(name string) string {
	return strings.TrimSpace(strings.TrimPrefix(h.value(name), byteOrderMark))
}

// list returns a header that is a list with commas. A record may spread it over several
// headers, also in different letter cases; the members then come in the order of those.
func (h headerReader) list(name string) string {
	if h.onlyOurs {
		return h.word(name)
	}
	var keys []string
	for key := range h.all {
		if len(key) < len(name) || !sameName(key[:len(name)], name) {
			continue
		}
		if rest := key[len(name):]; rest == "" || strings.HasPrefix(rest, names.RepeatSeparator) {
			keys = append(keys, key)
		}
	}
	slices.SortFunc(keys, func(a, b string) int { return cmp.Or(cmp.Compare(repeatIndex(a), repeatIndex(b)), cmp.Compare(a, b)) })
	values := make([]string, len(keys))
	for i, key := range keys {
		values[i] = h.word(key)
	}
	return strings.Join(values, ",")
}

// repeatIndex orders the keys of a repeated header. The plain name holds its last value.
func repeatIndex(key string) int {
	_, index, _ := strings.Cut(key, names.RepeatSeparator)
	if n, err := strconv.Atoi(index); err == nil {
		return n
	}
	return math.MaxInt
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

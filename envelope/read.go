package envelope

import (
	"cmp"
	"crypto/sha256"
	"fmt"
	"net/url"
	"strconv"
	"time"

	"github.com/oklog/ulid/v2"

	"github.com/kazmaps/eventkit/internal/wire/names"
)

const (
	maxHeaders    = 256
	byteOrderMark = "\xef\xbb\xbf"
)

// Record is a Kafka record. Any part of it may hold arbitrary bytes.
type Record struct {
	Topic     string
	Partition int32
	// Offset is -1 when unknown.
	Offset int64
	// Time is the record's timestamp, if known.
	Time time.Time
	// Value is nil for a tombstone.
	Key, Value []byte
	Headers    map[string]string
}

// Read returns a record's envelope, from its headers and, if its value is in the
// document form, from that. It returns the best envelope it can even with an
// error, so that an unreadable record still has an identity.
//
// ID is the first of: the document's eventId, Event-Id, Watermill's id,
// CloudEvents' ce_source with ce_id, Debezium's id with the topic, and the
// record's topic, partition and offset; with none of those, a new ULID.
//
// Every id is at most 255 bytes of UTF-8 without control characters: one that is
// not becomes "sha256:<hex>". A missing or broken correlation id or trace is
// replaced by one derived from ID, the same on every reading. Type,
// SchemaVersion and AggregateID are empty when absent. OccurredAt falls back to
// PublishedAt, then to the record's time.
func Read(r Record) (Envelope, error) {
	h := headersOf(r)
	e := Envelope{
		Type:           h.word(HeaderEventType),
		SchemaVersion:  h.word(HeaderSchemaVersion),
		AggregateID:    h.value(HeaderAggregateID),
		CorrelationID:  h.value(HeaderCorrelationID),
		CausationID:    storable(h.value(HeaderCausationID)),
		IdempotencyKey: h.value(HeaderIdempotencyKey),
		Baggage:        cleanBaggage(h.list(HeaderBaggage)),
		Source:         storable(h.word(HeaderSource)),
	}
	e.OccurredAt, _ = parseTime(h.word(HeaderOccurredAt))
	e.PublishedAt, _ = parseTime(h.word(HeaderPublishedAt))
	e.TraceParent, e.TraceState = cleanTrace(h.word(HeaderTraceParent), h.traceState())

	var err error
	if len(r.Headers) > maxHeaders {
		err = fmt.Errorf("record has %d headers, want at most %d", len(r.Headers), maxHeaders)
	}
	if mayBeDocument(r.Value) {
		_, docErr := e.readDocument(r.Value)
		err = cmp.Or(err, docErr)
	}
	if e.ID == "" {
		e.ID = r.identity()
	}
	err = cmp.Or(err, e.makeStorable())
	e.replaceMissing()
	if e.OccurredAt.IsZero() {
		e.OccurredAt = cmp.Or(e.PublishedAt, r.Time.UTC())
	}
	return e, err
}

// Aggregate returns the scope in which the record is ordered: the first of the
// envelope's aggregate, the decoded payload's, the key and the event id.
func (r Record) Aggregate(e Envelope, fromPayload string) string {
	if known := cmp.Or(e.AggregateID, fromPayload); known != "" {
		return storable(known)
	}
	return storable(cmp.Or(string(r.Key), e.ID))
}

// traceState joins the record's tracestate headers, as W3C asks. If each hop has appended a
// whole one of its own, their keys clash, and the last belongs to the traceparent that is read.
func (h headerReader) traceState() string {
	if joined := h.list(HeaderTraceState); validTraceState(joined) {
		return joined
	}
	return h.value(HeaderTraceState)
}

func (r Record) identity() string {
	if id := r.Header(HeaderEventID); id != "" {
		return id
	}
	if id := r.Header(HeaderWatermillID); id != "" {
		return id
	}
	if source, id := r.Header("ce_source"), r.Header("ce_id"); source != "" && id != "" {
		return url.QueryEscape(source) + "#" + id
	}
	if id := r.Header("id"); id != "" {
		return r.Topic + ":" + id
	}
	if r.Offset < 0 {
		return NewID()
	}
	return r.Topic + "/" + strconv.Itoa(int(r.Partition)) + "/" + strconv.FormatInt(r.Offset, 10)
}

// makeStorable puts stand-ins in place of unstorable text. That is harmless for
// an id, but a type or version that needs one cannot be understood.
func (e *Envelope) makeStorable() error {
	e.ID, e.AggregateID, e.IdempotencyKey = storable(e.ID), storable(e.AggregateID), storable(e.IdempotencyKey)
	if names.Problem(e.CorrelationID) != "" {
		e.CorrelationID = ""
	}
	err := checkTexts(text{"event type", e.Type, false}, text{"schema version", e.SchemaVersion, false})
	if err != nil {
		e.Type, e.SchemaVersion = storable(e.Type), storable(e.SchemaVersion)
	}
	return err
}

func (e *Envelope) replaceMissing() {
	if e.CorrelationID == "" {
		sum := sha256.Sum256([]byte(e.ID))
		e.CorrelationID = ulid.ULID(sum[16:]).String()
	}
	if e.TraceParent == "" {
		e.TraceParent = standInTrace(e.ID)
	}
}

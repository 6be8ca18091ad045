package dialect

import (
	"cmp"
	"maps"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// Reading is what a record says of itself.
type Reading struct {
	// Envelope is as much as could be read, as for envelope.Read.
	envelope.Envelope
	// FormerID is the id under which format 1 claims the record, if that is not ID.
	FormerID string
	// Record is the translation, from which further headers are to be read.
	Record envelope.Record
	// TypeIsCloudEvent means that the record has no Event-Type, and Type is a CloudEvent's own.
	TypeIsCloudEvent bool
}

// Read is envelope.Read for a record of any stack. idHeader is the Spec.IDHeader of the
// record's type, if it has one.
func Read(r envelope.Record, idHeader string) (Reading, error) {
	translated, changed := translate(r, idHeader)
	e, err := envelope.Read(translated)
	reading := Reading{Envelope: e, Record: translated}
	reading.TypeIsCloudEvent = changed && r.Header(envelope.HeaderEventType) == "" && translated.Header("ce_type") != ""
	if changed {
		// Format 1 knew no dialects, so its id is that of the record as it came.
		if former, _ := envelope.Read(r); former.ID != e.ID && r.Offset >= 0 {
			reading.FormerID = former.ID
		}
	}
	return reading, err
}

// isNative reports whether eventkit wrote the record. Then quotes and wrappers are the
// user's own data. A dead letter's copy and a redrive add only the ids.
func isNative(r envelope.Record) bool {
	id, version := r.Headers[envelope.HeaderEventID], r.Headers[envelope.HeaderSchemaVersion]
	return id != "" && id == r.Headers[envelope.HeaderWatermillID] && version != "" && version[0] != '"' &&
		r.Headers[envelope.HeaderEventType] != "" && r.Headers[envelope.HeaderSource] != ""
}

// translation is a record whose headers are copied when the first one changes.
type translation struct {
	envelope.Record
	copied bool
}

func (t *translation) set(name, value string) {
	if !t.copied {
		headers := make(map[string]string, len(t.Headers)+len(headerAliases))
		maps.Copy(headers, t.Headers)
		t.Headers = headers
		t.copied = true
	}
	t.Headers[name] = value
}

func translate(r envelope.Record, idHeader string) (_ envelope.Record, changed bool) {
	t := translation{Record: r}
	if !isNative(r) {
		t.unquoteHeaders()
		t.unwrapValue()
		t.aliasHeaders()
	}
	if idHeader != "" {
		// The topic qualifies the id, as it does Debezium's: two publishers may both count from 1.
		if id := t.Header(idHeader); strings.TrimSpace(id) != "" {
			t.set(envelope.HeaderEventID, r.Topic+":"+id)
		}
	}
	return t.Record, t.copied || len(t.Value) != len(r.Value)
}

// unquoteHeaders undoes Spring's header mapper, which writes a string as JSON.
func (t *translation) unquoteHeaders() {
	for name, value := range t.Headers {
		if value = strings.TrimSpace(value); !strings.HasPrefix(value, `"`) {
			continue
		}
		if text, ok := payload.Text([]byte(value)); ok {
			t.set(name, text)
		}
	}
}

// unwrapValue bares the value, which may be a document, and turns a structured CloudEvent
// into a binary one. What is wrong with the value is left for Decode to say, since a raw
// handler takes any.
func (t *translation) unwrapValue() {
	bare, _ := unwrap(t.Value, func(w wrapper, o object, _ []byte) bool {
		if w.name != cloudEvent.name {
			return true
		}
		// Without the binding's content type, the shape decides only if no header names a type.
		if !strings.HasPrefix(contentType(t.Record), cloudEventsType) && cmp.Or(t.Header(envelope.HeaderEventType), t.Header("ce_type")) != "" {
			return false
		}
		t.liftAttributes(o)
		return true
	})
	t.Value = bare
}

func (t *translation) liftAttributes(o object) {
	for _, alias := range headerAliases {
		if value := o.text(alias.attribute); value != "" {
			t.set("ce_"+alias.attribute, value)
		}
	}
	// As a document's does, the id in the value outranks any that a header gives the record.
	if source, id := o.text("source"), o.text("id"); source != "" && id != "" {
		binary, _ := envelope.Read(envelope.Record{Headers: map[string]string{"ce_source": source, "ce_id": id}})
		t.set(envelope.HeaderEventID, binary.ID)
	}
}

func (t *translation) aliasHeaders() {
	if t.Header("ce_type") == "" {
		return
	}
	for _, alias := range headerAliases {
		if value := t.Header("ce_" + alias.attribute); value != "" && t.Header(alias.header) == "" {
			t.set(alias.header, value)
		}
	}
}

// cloudEventsType begins the content type of every structured CloudEvent and batch of them.
const cloudEventsType = "application/cloudevents"

func contentType(r envelope.Record) string {
	media, _, _ := strings.Cut(r.Header("content-type"), ";")
	return strings.ToLower(strings.Trim(media, `" `))
}

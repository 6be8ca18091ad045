package envelope

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// Document returns the document form: one flat JSON object with eventId,
// eventName, version, aggregateId, correlationId (if there is one),
// idempotencyKey (the event id, if there is none) and occurredAt, then the
// fields of payload, a JSON object. Of those names, in any letter case, payload
// may use only aggregateId, with the envelope's value.
func (e Envelope) Document(payload []byte) ([]byte, error) {
	if err := cmp.Or(e.validateIdentity(), checkTexts(text{"CorrelationID", e.CorrelationID, false})); err != nil {
		return nil, err
	}
	hasAggregate, err := e.checkPayload(payload)
	if err != nil {
		return nil, err
	}
	payload = bytes.TrimSpace(bytes.TrimPrefix(payload, []byte(byteOrderMark)))
	fields := bytes.TrimSpace(payload[1 : len(payload)-1])

	// A leading aggregateId moves to its place in the head; any other stays put.
	aggregate := appendMember(nil, "aggregateId", e.AggregateID)
	if rest, leads := bytes.CutPrefix(fields, aggregate[:len(aggregate)-1]); leads {
		fields = bytes.TrimPrefix(bytes.TrimSpace(rest), []byte(","))
	} else if hasAggregate {
		aggregate = nil
	}

	doc := append(make([]byte, 0, 320+len(fields)), '{')
	doc = appendMember(doc, "eventId", e.ID)
	doc = appendMember(doc, "eventName", e.Type)
	doc = appendMember(doc, "version", e.SchemaVersion)
	doc = append(doc, aggregate...)
	if e.CorrelationID != "" {
		doc = appendMember(doc, "correlationId", e.CorrelationID)
	}
	doc = appendMember(doc, "idempotencyKey", cmp.Or(e.IdempotencyKey, e.ID))
	doc = appendMember(doc, "occurredAt", formatTime(e.OccurredAt))
	if len(fields) == 0 {
		doc = doc[:len(doc)-1]
	}
	return append(append(doc, fields...), '}'), nil
}

// MarshalJSON returns the document form with no payload.
func (e Envelope) MarshalJSON() ([]byte, error) { return e.Document([]byte("{}")) }

func (e Envelope) checkPayload(payload []byte) (hasAggregate bool, err error) {
	h, err := parseHead(payload)
	if err != nil {
		return false, fmt.Errorf("payload: %w", err)
	}
	if !utf8.Valid(payload) {
		return false, errors.New("payload is not valid UTF-8")
	}
	for _, m := range h.members() {
		switch {
		case m.count == 0:
		case m.name != "aggregateId":
			return false, fmt.Errorf("payload has a field %q, which the document form reserves: rename it", m.name)
		case m.count > 1 || m.kind != '"' || m.text != e.AggregateID:
			return false, errors.New("payload's aggregateId differs from the envelope's AggregateID")
		}
	}
	return h.AggregateID.count > 0, nil
}

// appendMember appends `"name":"value",`.
func appendMember(b []byte, name, value string) []byte {
	b = append(b, `"`+name+`":`...)
	b, _ = jsontext.AppendQuote(b, value) // the envelope's text has been checked
	return append(b, ',')
}

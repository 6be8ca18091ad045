package envelope

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// head is the envelope's part of a document.
type head struct {
	EventID        member `json:"eventId"`
	EventName      member `json:"eventName"`
	Version        member `json:"version"`
	AggregateID    member `json:"aggregateId"`
	CorrelationID  member `json:"correlationId"`
	IdempotencyKey member `json:"idempotencyKey"`
	OccurredAt     member `json:"occurredAt"`
}

// member is one field of a head. It notices repeats, of which encoding/json
// would silently keep the last.
type member struct {
	text  string
	kind  byte // '"' for a string, '0' for a number, 0 if absent or null, else the first byte
	count int
}

func (m *member) UnmarshalJSON(raw []byte) error {
	m.count++
	switch c := raw[0]; {
	case c == 'n':
	case c == '"':
		m.kind, m.text = c, unquote(raw)
	case c == '-' || '0' <= c && c <= '9':
		m.kind, m.text = '0', string(raw)
	default:
		m.kind = c
	}
	return nil
}

// unquote keeps broken text broken, and so distinct: encoding/json would turn
// different ids into the same replacement characters.
func unquote(raw []byte) string {
	if bytes.IndexByte(raw, '\\') < 0 {
		return string(raw[1 : len(raw)-1])
	}
	if text, ok := payload.Text(raw); ok {
		return text
	}
	return "\xff" + string(raw)
}

type namedMember struct {
	name string
	member
}

func (h *head) members() [7]namedMember {
	return [...]namedMember{
		{"eventId", h.EventID}, {"eventName", h.EventName}, {"version", h.Version}, {"aggregateId", h.AggregateID},
		{"correlationId", h.CorrelationID}, {"idempotencyKey", h.IdempotencyKey}, {"occurredAt", h.OccurredAt},
	}
}

// mayBeDocument spares ordinary payloads a JSON parse. A name can hide behind
// escapes, but only behind those of letters.
func mayBeDocument(value []byte) bool {
	if bytes.Contains(value, []byte(`"eventId"`)) || bytes.Contains(value, []byte(`"eventName"`)) {
		return true
	}
	return bytes.Contains(value, []byte(`\u00`)) &&
		(bytes.Contains(value, []byte(`\u004`)) || bytes.Contains(value, []byte(`\u006`)) || bytes.Contains(value, []byte(`\u007`)))
}

// parseHead never quotes the value in its errors.
func parseHead(value []byte) (*head, error) {
	if len(value) > payload.MaxSize {
		return nil, fmt.Errorf("value is %d bytes, want at most %d", len(value), payload.MaxSize)
	}
	h := new(head)
	value = bytes.TrimSpace(bytes.TrimPrefix(value, []byte(byteOrderMark)))
	err := json.Unmarshal(value, h)
	if _, ok := errors.AsType[*json.SyntaxError](err); ok {
		return nil, errors.New("value " + payload.SyntaxProblem(value))
	}
	if err != nil || value[0] != '{' {
		return nil, errors.New("value is not a JSON object")
	}
	return h, nil
}

// readDocument lays a document's fields over those from the headers, and reports
// whether value is a document.
func (e *Envelope) readDocument(value []byte) (bool, error) {
	h, err := parseHead(value)
	if err != nil {
		if e.Type != "" {
			return false, nil // the headers suffice, and the value is its decoder's business
		}
		return false, err
	}
	if h.EventID.kind == 0 || h.EventName.kind == 0 || e.Type != "" && e.Type != strings.TrimSpace(h.EventName.text) {
		return false, nil
	}
	e.ID = h.EventID.text
	e.Type = strings.TrimSpace(h.EventName.text)
	e.SchemaVersion = cmp.Or(strings.TrimSpace(h.Version.text), e.SchemaVersion)
	e.AggregateID = cmp.Or(h.AggregateID.text, e.AggregateID)
	e.CorrelationID = cmp.Or(h.CorrelationID.text, e.CorrelationID)
	e.IdempotencyKey = cmp.Or(h.IdempotencyKey.text, e.IdempotencyKey)
	occurredAt, timeOK := parseTime(h.OccurredAt.text)
	if timeOK {
		e.OccurredAt = occurredAt
	}
	if h.EventID.count > 1 {
		e.ID = "" // either might be another event's, whose copy this one would pass for
	}
	if err := h.check(); err != nil {
		return true, err
	}
	if !timeOK && h.OccurredAt.kind != 0 {
		return true, errors.New("document's occurredAt is not an RFC 3339 time with an offset, such as 2026-10-15T05:00:00Z")
	}
	return true, nil
}

func (h *head) check() error {
	for _, m := range h.members() {
		switch {
		case m.name == "correlationId": // replaced when broken, never fatal
		case m.count > 1:
			return fmt.Errorf("document's %s appears %d times", m.name, m.count)
		case m.kind != 0 && m.kind != '"' && (m.kind != '0' || m.name != "version"):
			return fmt.Errorf("document's %s is not a string", m.name)
		case m.text == "" && (m.name == "eventId" || m.name == "eventName"):
			return fmt.Errorf("document's %s is empty", m.name)
		}
	}
	return nil
}

// UnmarshalJSON reads the envelope's fields of a document, and ignores the rest.
// Unlike Read, it leaves absent fields empty.
func (e *Envelope) UnmarshalJSON(data []byte) error {
	if string(data) == "null" {
		return nil
	}
	var read Envelope
	isDocument, err := read.readDocument(data)
	if err == nil && !isDocument {
		err = errors.New("value is not an event document: it lacks eventId or eventName")
	}
	if err = cmp.Or(err, read.makeStorable()); err != nil {
		return err
	}
	*e = read
	return nil
}

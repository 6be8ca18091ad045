package webhook

import (
	"bytes"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

const aggregateField = "aggregateId"

// envelopeFields are the names that the document form takes for itself.
var envelopeFields = []string{"eventId", "eventName", "version", aggregateField, "correlationId", "idempotencyKey", "occurredAt"}

func among(names []string, name string) bool {
	return slices.ContainsFunc(names, func(n string) bool { return strings.EqualFold(n, name) })
}

// fitsDocument says why payloads of type t have no document form, if they have none.
func fitsDocument(t reflect.Type) error {
	fields, err := payload.Fields(t)
	for _, f := range fields {
		if among(envelopeFields, f.Name) && !strings.EqualFold(f.Name, aggregateField) {
			return fmt.Errorf("the payload has a field %q, which the document form reserves: rename it", f.Name)
		}
	}
	return err
}

// document returns a webhook's body. What the payload's type knows is written by
// that type, so that it masks what an older producer sent in the clear. What it does
// not know is copied from the record, so that a producer's new field need not wait
// for this service's next release.
func document(d handler.Delivery) ([]byte, error) {
	known, err := payload.Encode(d.Payload)
	if err != nil {
		return nil, err
	}
	// Another stack's wrapper would pass for unknown fields, with the payload in it unmasked.
	fields, _ := payload.FieldNames(reflect.TypeOf(d.Payload)) // Encode has checked the type
	original, err := dialect.Payload(d.Record, fields)
	if err != nil {
		return nil, err
	}
	original = bytes.TrimSpace(bytes.TrimPrefix(original, []byte("\xef\xbb\xbf")))
	if d.Envelope.OccurredAt.IsZero() {
		d.Envelope.OccurredAt = time.Now()
	}
	return d.Envelope.Document(restore(reflect.TypeOf(d.Payload), known, original, envelopeFields))
}

// restore returns known, the JSON of a t, with the fields of original that t has no
// place for, at any depth, except the top-level ones in omit.
func restore(t reflect.Type, known, original []byte, omit []string) []byte {
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	if len(original) == 0 || known[0] != original[0] || payload.ReadsItself(t) && payload.WritesItself(t) {
		return known
	}
	switch kind := t.Kind(); {
	case known[0] == '{' && kind == reflect.Struct:
		return restoreStruct(t, members(known), members(original), omit)
	case known[0] == '{' && kind == reflect.Map:
		entries, originals := members(known), map[string][]byte{}
		for _, m := range members(original) {
			originals[m.Name] = m.Value
		}
		for i, m := range entries {
			entries[i].Value = restore(t.Elem(), m.Value, originals[m.Name], nil)
		}
		return object(entries)
	case known[0] == '[' && (kind == reflect.Slice || kind == reflect.Array):
		var items, originals []json.RawMessage
		if json.Unmarshal(known, &items) != nil || json.Unmarshal(original, &originals) != nil || len(items) != len(originals) {
			return known
		}
		restored := make([][]byte, len(items))
		for i := range items {
			restored[i] = restore(t.Elem(), items[i], originals[i], nil)
		}
		return slices.Concat([]byte("["), bytes.Join(restored, []byte(",")), []byte("]"))
	}
	return known
}

func restoreStruct(t reflect.Type, known, original []member, omit []string) []byte {
	fields, _ := payload.Fields(t) // the catalog has checked t
	taken := slices.Clone(omit)
	for _, f := range fields {
		taken = append(taken, f.Name)
	}
	for i, m := range known {
		taken = append(taken, m.Name)
		field := slices.IndexFunc(fields, func(f payload.Field) bool { return f.Name == m.Name })
		// As in decoding, another letter case counts only without the exact name.
		from := slices.IndexFunc(original, func(o member) bool { return o.Name == m.Name })
		if from < 0 {
			from = slices.IndexFunc(original, func(o member) bool { return strings.EqualFold(o.Name, m.Name) })
		}
		if field >= 0 && from >= 0 {
			known[i].Value = restore(fields[field].Type, m.Value, original[from].Value, nil)
		}
	}
	unknown := slices.DeleteFunc(original, func(m member) bool { return among(taken, m.Name) })
	return object(append(known, unknown...))
}

type member = payload.Member

// members splits an object that is known to be well-formed.
func members(object []byte) []member {
	all, _ := payload.Members(object)
	return all
}

func object(members []member) []byte {
	out := bytes.NewBufferString("{")
	for i, m := range members {
		if i > 0 {
			out.WriteByte(',')
		}
		name, _ := json.Marshal(m.Name) // a string always has JSON
		out.Write(append(name, ':'))
		_ = json.Compact(out, m.Value) // the decoder has checked it
	}
	return append(out.Bytes(), '}')
}

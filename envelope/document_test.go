package envelope_test

import (
	"encoding/json"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/envelope"
)

const head = `{"eventId":"e1","eventName":"review.created","version":"1","aggregateId":"review:1",` +
	`"correlationId":"c1","idempotencyKey":"e1","occurredAt":"2026-10-15T12:00:00Z"`

func TestDocumentIsOneFlatObject(t *testing.T) {
	t.Parallel()
	for payload, want := range map[string]string{
		`{}`:                               head + `}`,
		"\ufeff { }\r\n":                   head + `}`,
		`{"a":{"version":2}}`:              head + `,"a":{"version":2}}`,
		`{"aggregateId":"review:1"}`:       head + `}`,
		`{"aggregateId":"review:1","a":1}`: head + `,"a":1}`,
		`{"a":1,"aggregateId":"review:1"}`: strings.Replace(head, `"aggregateId":"review:1",`, "", 1) + `,"a":1,"aggregateId":"review:1"}`,
	} {
		if got, err := valid().Document([]byte(payload)); string(got) != want {
			t.Errorf("%s:\ngot  %s, %v\nwant %s", payload, got, err, want)
		}
	}
}

func TestDocumentRefusesPayloadsThatWouldBeMisread(t *testing.T) {
	t.Parallel()
	for payload, want := range map[string]string{
		`{"version":2}`: `"version", which the document form reserves`, `{"EventID":null}`: `"eventId"`,
		`{"aggregateId":"other"}`: "aggregateId differs", `[]`: "not a JSON object", `null`: "not a JSON object",
		``: "not valid JSON", `{"a":`: "not valid JSON", "{\"a\":\"\xff\"}": "UTF-8",
	} {
		_, err := valid().Document([]byte(payload))
		wantError(t, err, want)
	}
}

func TestDocumentsAreReadAsOtherProducersWriteThem(t *testing.T) {
	t.Parallel()
	want := read(t, envelope.Record{Value: []byte(head + "}")})
	for _, change := range [][]string{
		{"{", "\ufeff{"},
		{",", " ,\r\n\t"},
		{`"eventId"`, `"e\u0076entId"`, `"eventName"`, `"event\u004eame"`},
		{`"e1"`, `"\u00651"`},
		{`"version":"1"`, `"version":1`},
		{"12:00:00Z", "17:00:00+05:00"},
		{"12:00:00Z", "17:00:00.000+0500"},
		{"T12:00:00Z", " 07:00:00-05"},
		{"T12:00:00Z", "t12:00z"},
	} {
		value := strings.NewReplacer(change...).Replace(head + "}")
		if got, err := envelope.Read(envelope.Record{Value: []byte(value)}); got != want || err != nil {
			t.Errorf("%s: got %#v, %v", value, got, err)
		}
	}
}

func TestAmbiguousDocumentsAreErrors(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ old, new, want string }{
		{`"version":"1"`, `"version":"1","version":"2"`, "version appears 2 times"},
		{`"eventId":"e1"`, `"eventId":"e1","eventId":"e2"`, "eventId appears 2 times"},
		{`"eventId":"e1"`, `"eventId":""`, "eventId is empty"},
		{`"eventId":"e1"`, `"eventId":{}`, "eventId is not a string"},
		{`"review:1"`, `[1]`, "aggregateId is not a string"},
		{"12:00:00Z", "12:00:00", "occurredAt is not an RFC 3339 time with an offset"},
		{`"2026-10-15T12:00:00Z"`, "1792065600", "occurredAt is not a string"},
	} {
		_, err := envelope.Read(envelope.Record{Value: []byte(strings.Replace(head, c.old, c.new, 1) + "}")})
		wantError(t, err, c.want)
	}
}

func TestAPayloadThatOnlyResemblesADocumentIsNone(t *testing.T) {
	t.Parallel()
	for _, value := range []string{
		`{"eventId":"concert-1","eventName":"Dimash in Astana"}`, `{"eventId":"concert-1"}`,
		`{"inner":{"eventId":"x","eventName":"review.created"}}`, `not JSON, "eventId"`,
	} {
		if got := read(t, envelope.Record{Value: []byte(value), Headers: valid().Headers()}); got != valid() {
			t.Errorf("%s: got %#v", value, got)
		}
	}
}

func FuzzDocument(f *testing.F) {
	for _, seed := range []string{
		head + "}", "\ufeff" + head + `,"a":[{}]}`, head, `{"eventId":"\ud800","eventName":"\u0000"}`,
		`{"eventId":1,"eventName":[]}`, `{"aggregateId":"review:1" , "a":1}`, `{}`, `null`, ``,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		checkStorable(t, envelope.Record{Value: value})
		doc, err := valid().Document(value)
		if err != nil {
			return
		}
		got := read(t, envelope.Record{Value: doc})
		if !json.Valid(doc) || got.ID != "e1" || got.AggregateID != "review:1" || !got.OccurredAt.Equal(noon) {
			t.Errorf("payload %q became %q, read as %#v", value, doc, got)
		}
	})
}

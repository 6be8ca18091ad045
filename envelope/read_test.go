package envelope_test

import (
	"strconv"
	"strings"
	"testing"
	"time"
	"unicode"
	"unicode/utf8"

	"github.com/kazmaps/eventkit/envelope"
)

func read(t *testing.T, r envelope.Record) envelope.Envelope {
	t.Helper()
	e, err := envelope.Read(r)
	if err != nil {
		t.Fatal(err)
	}
	return e
}

func TestIdentityIsTheFirstThatTheRecordHas(t *testing.T) {
	t.Parallel()
	r := envelope.Record{
		Topic: "t", Partition: 2, Offset: 9, Value: []byte(`{"eventId":"doc","eventName":"T"}`),
		Headers: map[string]string{
			"Event-Id": "header", "_watermill_message_uuid": "watermill", "ce_source": "/a#b", "ce_id": "7", "id": "8", "Correlation-Id": "c",
		},
	}
	for _, step := range []struct{ want, thenDrop string }{
		{"doc", ""}, {"header", "Event-Id"}, {"watermill", "_watermill_message_uuid"}, {"%2Fa%23b#7", "ce_source"}, {"t:8", "id"}, {"t/2/9", ""},
	} {
		if got := read(t, r).ID; got != step.want {
			t.Errorf("got id %q, want %q", got, step.want)
		}
		r.Value = nil
		if step.thenDrop != "" {
			r.Headers[step.thenDrop] = ""
		}
	}
	r.Offset = -1
	if a, b := read(t, r).ID, read(t, r).ID; a == b || len(a) != 26 {
		t.Errorf("with no offset got %q and %q, want two new ULIDs", a, b)
	}
}

func TestAggregateIsTheFirstThatTheRecordHas(t *testing.T) {
	t.Parallel()
	r := envelope.Record{
		Key: []byte("key"), Value: []byte(`{"eventId":"id","eventName":"T","aggregateId":"doc"}`),
		Headers: map[string]string{"Aggregate-Id": "header", "Event-Id": "id"},
	}
	fromPayload := "payload"
	for _, step := range []struct {
		want string
		then func()
	}{
		{"doc", func() { r.Value = nil }},
		{"header", func() { delete(r.Headers, "Aggregate-Id") }},
		{"payload", func() { fromPayload = "" }},
		{"key", func() { r.Key = nil }},
		{"id", func() {}},
	} {
		if got := r.Aggregate(read(t, r), fromPayload); got != step.want {
			t.Errorf("got aggregate %q, want %q", got, step.want)
		}
		step.then()
	}
}

func TestUnstorableIDsGetStableDistinctStandIns(t *testing.T) {
	t.Parallel()
	records := []envelope.Record{
		{Value: []byte(`{"eventId":"a\ud800","eventName":"T"}`)},
		{Value: []byte(`{"eventId":"a\ud801","eventName":"T"}`)},
		{Value: []byte("{\"eventId\":\"b\xfe\",\"eventName\":\"T\"}")},
		{Value: []byte("{\"eventId\":\"b\xff\",\"eventName\":\"T\"}")},
	}
	for _, id := range []string{"a\x00", "a\n", "\xff", strings.Repeat("x", 256), strings.Repeat("x", 257)} {
		records = append(records, envelope.Record{Headers: map[string]string{"Event-Id": id}})
	}
	seen := map[string]bool{}
	for _, r := range records {
		id := read(t, r).ID
		if !strings.HasPrefix(id, "sha256:") || id != read(t, r).ID || seen[id] {
			t.Errorf("%q %q has the id %q, want a stable stand-in of its own", r.Value, r.Headers, id)
		}
		seen[id] = true
	}
}

func TestBrokenCorrelationAndTraceAreReplacedTheSameWayEachTime(t *testing.T) {
	t.Parallel()
	r := envelope.Record{Time: noon, Headers: valid().Headers()}
	r.Headers["Correlation-Id"], r.Headers["traceparent"], r.Headers["tracestate"] = "a\x00", "nonsense", "a=b"
	e := read(t, r)
	if err := e.Validate(); err != nil || e != read(t, r) || e.TraceState != "" || e.CorrelationID == e.ID {
		t.Errorf("got %#v (%v), want stable and valid replacements", e, err)
	}
}

func TestOccurredAtFallsBack(t *testing.T) {
	t.Parallel()
	r := envelope.Record{Time: noon, Headers: map[string]string{"Occurred-At": "yesterday", "Published-At": "2026-10-15T18:00:00+05:00"}}
	if got := read(t, r).OccurredAt; !got.Equal(noon.Add(time.Hour)) {
		t.Errorf("got %s, want Published-At", got)
	}
	delete(r.Headers, "Published-At")
	if got := read(t, r).OccurredAt; !got.Equal(noon) {
		t.Errorf("got %s, want the record's time", got)
	}
}

func TestSeveralSpellingsOfAHeaderAreReadDeterministically(t *testing.T) {
	t.Parallel()
	r := envelope.Record{Headers: map[string]string{"event-id": "lower", "EVENT-ID": "upper", "eVENT-iD": "mixed"}}
	for range 50 {
		if got := r.Header("Event-Id") + " " + r.Header("event-id"); got != "upper lower" {
			t.Fatalf("got %q", got)
		}
	}
}

func TestUnreadableRecordsKeepTheirIdentity(t *testing.T) {
	t.Parallel()
	many := map[string]string{}
	for i := range 256 {
		many[strconv.Itoa(i)] = ""
	}
	read(t, envelope.Record{Headers: many})
	for want, r := range map[string]envelope.Record{
		"257 headers, want at most 256":      {Headers: many},
		"event type contains a control":      {Headers: map[string]string{"Event-Type": "a\x00b"}},
		"schema version is 300 bytes":        {Headers: map[string]string{"Schema-Version": strings.Repeat("1", 300)}},
		"not valid JSON":                     {Headers: map[string]string{}, Value: []byte(`{"eventId":"x","eventName":`)},
		"8388617 bytes, want at most 838860": {Headers: map[string]string{}, Value: []byte(`"eventId"` + strings.Repeat(" ", 8<<20))},
	} {
		r.Headers["Event-Id"] = "e1"
		e, err := envelope.Read(r)
		wantError(t, err, want)
		if e.ID != "e1" {
			t.Errorf("%s: got id %q", want, e.ID)
		}
	}
}

func checkStorable(t *testing.T, r envelope.Record) envelope.Envelope {
	t.Helper()
	e, _ := envelope.Read(r)
	if again, _ := envelope.Read(r); again != e {
		t.Errorf("read %#v, then %#v", e, again)
	}
	for _, s := range []string{e.ID, e.Type, e.SchemaVersion, e.AggregateID, e.CorrelationID, e.CausationID, e.IdempotencyKey, e.Source, r.Aggregate(e, "")} {
		if len(s) > 255 || !utf8.ValidString(s) || strings.ContainsFunc(s, unicode.IsControl) {
			t.Errorf("%q cannot be stored", s)
		}
	}
	// What an event added by this record's handler would inherit must be valid.
	next := valid()
	next.CausationID, next.CorrelationID, next.TraceParent, next.TraceState = e.ID, e.CorrelationID, e.TraceParent, e.TraceState
	if err := next.Validate(); err != nil || e.ID == "" {
		t.Errorf("read %#v: %v", e, err)
	}
	return e
}

func FuzzHeaders(f *testing.F) {
	for name, value := range valid().Headers() {
		f.Add(name, value, []byte("key"))
		f.Add(name, "\x00\xff", []byte{0})
		f.Add(name, "", []byte(nil))
	}
	f.Add("tracestate", "a=1, b=2,,", []byte(nil))
	f.Add("traceparent", "cc"+traceParent[2:]+"-more", []byte(nil))
	f.Fuzz(func(t *testing.T, name, value string, key []byte) {
		checkStorable(t, envelope.Record{Key: key, Headers: map[string]string{name: value}})
		headers := valid().Headers()
		headers[name] = value
		checkStorable(t, envelope.Record{Key: key, Headers: headers})
	})
}

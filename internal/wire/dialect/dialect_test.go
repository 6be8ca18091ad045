package dialect_test

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/dialect"
	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

const (
	bare       = `{"parcel_id":5}`
	framed     = "\x00\x00\x00\x00\x2a"
	structured = `{"specversion":"1.0","id":"7","source":"/courier","type":"delivered",`
	document   = `{"eventId":"e","eventName":"delivered","parcel_id":5}`
)

// parcel has only optional fields, so it would take any object for zeros.
type parcel struct {
	ParcelID int64  `json:"parcel_id,omitempty"`
	Data     string `json:"data,omitempty"`
}

func record(value string, headers ...string) envelope.Record {
	r := envelope.Record{Topic: "t", Offset: 3, Value: []byte(value), Headers: map[string]string{}}
	for pair := range slices.Chunk(headers, 2) {
		r.Headers[pair[0]] = pair[1]
	}
	return r
}

func connect(content string) string { return `{"schema":{"type":"struct"},"payload":` + content + `}` }

var readable = map[string]struct {
	envelope.Record
	idHeader, id, formerID, eventType string
}{
	"bare":                        {Record: record(bare), id: "t/0/3"},
	"Spring":                      {record(bare, "Event-Type", `"delivered"`, "event-id", `"a\u0062"`), "", "ab", `"a\u0062"`, "delivered"},
	"Spring, with no id":          {record(bare, "Event-Type", ` "delivered"`), "", "t/0/3", "", "delivered"},
	"Spring, with a broken id":    {record(bare, "Event-Id", `"\ud800"`), "", `"\ud800"`, "", ""},
	"binary CloudEvent":           {record(bare, "ce_type", "delivered", "ce_source", "/courier", "ce_id", "7"), "", "%2Fcourier#7", "", "delivered"},
	"Event-Type beside ce_type":   {record(bare, "ce_type", "theirs", "Event-Type", "delivered"), "", "t/0/3", "", "delivered"},
	"structured CloudEvent":       {record(structured+`"data":`+bare+`}`, "Content-Type", "application/cloudevents+json; charset=UTF-8"), "", "%2Fcourier#7", "t/0/3", "delivered"},
	"with no content type":        {record(structured + `"data":` + bare + `}`), "", "%2Fcourier#7", "t/0/3", "delivered"},
	"in base64":                   {record(structured + `"data_base64":"eyJwYXJjZWxfaWQiOjV9"}`), "", "%2Fcourier#7", "t/0/3", "delivered"},
	"through a bridge":            {record(structured+`"data":`+bare+`}`, "_watermill_message_uuid", "fresh"), "", "%2Fcourier#7", "fresh", "delivered"},
	"Connect":                     {Record: record(connect(bare)), id: "t/0/3"},
	"Connect, with no schema":     {Record: record(`{"payload":` + bare + `, "schema":null}`), id: "t/0/3"},
	"Debezium's outbox router":    {Record: record(connect(`"{\"parcel_id\":5}"`), "id", "7"), id: "t:7"},
	"the same, with no schemas":   {Record: record(`"{\"parcel_id\":5}"`, "id", "7"), id: "t:7"},
	"the same, pretty and framed": {Record: record(framed+`"\n{\"parcel_id\": 5}\n"`+"\r\n", "id", "7"), id: "t:7"},
	"a document in a string":      {record(strconv.Quote(document)), "", "e", "t/0/3", "delivered"},
	"Confluent's GUID":            {Record: record("\x01{123456789abcdef" + bare), id: "t/0/3"},
	"a CloudEvent in Connect":     {record(connect(structured + `"data":` + bare + `}`)), "", "%2Fcourier#7", "t/0/3", "delivered"},
	"Confluent's registry":        {Record: record(framed + bare), id: "t/0/3"},
	"a schema id that is a '{'":   {Record: record("\x00\x00\x00\x00{" + bare), id: "t/0/3"},
	"Apicurio's registry":         {Record: record("\x00\x00\x00\x00" + framed + bare), id: "t/0/3"},
	"Glue's registry":             {Record: record("\x03\x000123456789abcdef" + bare), id: "t/0/3"},
	"a framed document":           {record(framed + document), "", "e", "t/0/3", "delivered"},
	"a document in Connect":       {record(connect(document)), "", "e", "t/0/3", "delivered"},
	"an id header":                {record(bare, "message-ID", `"7"`), "Message-Id", "t:7", "t/0/3", ""},
	"an id header above another":  {record(bare, "Message-Id", "7", "Event-Id", "fresh"), "Message-Id", "t:7", "fresh", ""},
	"an id header that is blank":  {record(bare, "Message-Id", " "), "Message-Id", "t/0/3", "", ""},
}

func TestARecordIsReadAsItsProducerMeantIt(t *testing.T) {
	t.Parallel()
	for name, c := range readable {
		before := maps.Clone(c.Headers)
		read, err := dialect.Read(c.Record, c.idHeader)
		if err != nil || read.ID != c.id || read.FormerID != c.formerID || read.Type != c.eventType {
			t.Errorf("%s: got id %q, formerly %q, type %q, error %v", name, read.ID, read.FormerID, read.Type, err)
		}
		var p parcel
		if err := dialect.Decode(c.Record, &p); err != nil || p != (parcel{ParcelID: 5}) {
			t.Errorf("%s: got %+v, error %v", name, p, err)
		}
		if !maps.Equal(before, c.Headers) {
			t.Errorf("%s: the record's headers were changed", name)
		}
	}
}

var refused = map[string]envelope.Record{
	"such as Avro or Protobuf":            record(framed + "\x0a"),
	"framed by a schema registry":         record("\x010123456789abcdef\x0a"),
	"payload is a string, want an object": record(`"delivered"`),
	"compressed with gzip":                record("\x1f\x8b\x08\x00"),
	"a serialized Java object":            record("\xac\xed\x00\x05"),
	"UTF-16":                              record("\x00{\x00\"\x00{\x00\"\x00:\x001\x00}"),
	"no JSON object as its payload":       record(connect("null")),
	"payload appears twice":               record(connect(bare + `,"payload":{"parcel_id":6}`)),
	"no JSON object as its data":          record(structured + `"data":"<parcel/>"}`),
	"data_base64 does not hold":           record(structured + `"data_base64":"AAEC"}`),
	"a batch of CloudEvents":              record("["+structured+`"data":{}}]`, "content-type", "application/cloudevents-batch+json"),
	`content type "application/avro"`:     record("\x0a", "ce_type", "delivered", "content-type", "application/avro"),
	"a Debezium change event":             record(connect(`{"before":null,"after":` + bare + `,"op":"c","source":{}}`)),
	"has it one level down":               record(`{"messageId":"7","message":` + bare + `}`),
	`spells it "parcelId"`:                record(`{"parcelId":5}`),
	"NaN or Infinity":                     record(`{"parcel_id":5,"kg":-Infinity}`),
	"a trailing comma":                    record(framed + `{"parcel_id":5,}`),
	"single quotes, as Python's str":      record(`{'parcel_id': 5}`),
	"parcel_id is a string, want an int":  record(connect(`{"parcel_id":"5"}`)),
}

func TestWhatCannotBeReadIsNamedAndLeftToRawHandlers(t *testing.T) {
	t.Parallel()
	for cause, r := range refused {
		if err := dialect.Decode(r, new(parcel)); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("%q: got error %v, want %q", r.Value, err, cause)
		}
		if _, err := dialect.Read(r, ""); err != nil {
			t.Errorf("%q: a raw handler would not get it: %v", r.Value, err)
		}
	}
}

func TestCloudEventsAttributesFillTheEnvelopeInBothModes(t *testing.T) {
	t.Parallel()
	const parent = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
	want := envelope.Envelope{
		ID: "%2Fcourier#7", Type: "delivered", Source: "/courier", CorrelationID: "request", TraceParent: parent,
		OccurredAt: time.Date(2026, time.October, 15, 5, 0, 0, 0, time.UTC),
	}
	for _, r := range []envelope.Record{
		record(bare, "ce_id", "7", "ce_source", "/courier", "ce_type", "delivered", "ce_time", "2026-10-15T10:00:00+05:00",
			"ce_traceparent", parent, "ce_correlationid", "request"),
		record(structured + `"time":"2026-10-15T05:00:00Z","traceparent":"` + parent + `","correlationid":"request","data":{}}`),
	} {
		if read, err := dialect.Read(r, ""); err != nil || read.Envelope != want {
			t.Errorf("got %+v, error %v", read.Envelope, err)
		}
	}
}

func TestOurOwnQuotesAndWrappersAreData(t *testing.T) {
	t.Parallel()
	own := envelope.Envelope{ID: `"id"`, Type: "a", SchemaVersion: "1", Source: "s", AggregateID: `"quoted"`}
	r := envelope.Record{Headers: own.Headers(), Value: []byte(structured + `"data":{}}`)}
	r.Headers["content-type"] = "application/cloudevents+json"
	if read, err := dialect.Read(r, ""); err != nil || read.ID != own.ID || read.AggregateID != own.AggregateID || read.FormerID != "" {
		t.Errorf("got %+v, error %v", read, err)
	}
}

func TestATypeThatDescribesTheWrapperGetsIt(t *testing.T) {
	t.Parallel()
	var (
		inConnect struct{ Payload parcel }
		both      struct{ Schema, Payload json.RawMessage }
		cloud     struct {
			ID   string
			Data parcel
		}
		change struct {
			Op    string
			After parcel
		}
	)
	for value, into := range map[string]any{
		connect(bare):                       &inConnect,
		connect(connect(bare)):              &both,
		structured + `"data":` + bare + `}`: &cloud,
		connect(`{"before":null,"after":` + bare + `,"op":"c","source":{}}`): &change,
	} {
		if err := dialect.Decode(record(value), into); err != nil {
			t.Errorf("%s: %v", value, err)
		}
	}
	if inConnect.Payload.ParcelID != 5 || string(both.Payload) != connect(bare) || cloud.Data.ParcelID != 5 || change.After.ParcelID != 5 {
		t.Errorf("got %+v, %s, %+v and %+v", inConnect, both, cloud, change)
	}
}

// decodeAs returns the error of reading a value as a T.
func decodeAs[T any](value string) error { return dialect.Decode(record(value), new(T)) }

func TestAConnectDecimalIsReadOnlyAsBytes(t *testing.T) {
	t.Parallel()
	const decimal = `"type":"bytes","name":"org.apache.kafka.connect.data.Decimal","parameters":{"scale":"2"}`
	field := func(name, schema, value string) string {
		return fmt.Sprintf(`{"schema":{"type":"struct","fields":[{"field":%q,%s}]},"payload":{%[1]q:%[3]s}}`, name, schema, value)
	}
	price := field("price", decimal, `"MDk="`)
	lines := field("lines", `"type":"array","items":{"type":"struct","fields":[{"field":"price",`+decimal+`}]}`, `[{"price":null},{"price":"MDk="}]`)
	prices := field("prices", `"type":"map","values":{`+decimal+`}`, `{"SECRET":"MDk="}`)
	cloud := strings.Replace(field("data", `"type":"struct","fields":[{"field":"price",`+decimal+`}]`, `{"price":"MDk="}`), `"payload":{`, `"payload":`+structured, 1)
	type priced struct{ Price *string }
	for _, c := range []struct {
		err  error
		path string
	}{
		{decodeAs[struct{ Price string }](price), "price"},
		{decodeAs[priced](framed + price), "price"},
		{decodeAs[priced](cloud), "price"},
		{decodeAs[struct{ Price any }](price), "price"},
		{decodeAs[struct{ Price json.Number }](field("price", decimal, `"1234"`)), "price"},
		{decodeAs[struct{ Payload priced }](price), "payload.price"},
		{decodeAs[struct{ Lines []priced }](lines), "lines[1].price"},
		{decodeAs[struct{ Lines any }](lines), "lines[1].price"},
		{decodeAs[struct{ Prices map[string]string }](prices), "prices[…]"},
	} {
		if c.err == nil || !strings.HasPrefix(c.err.Error(), c.path+" is a Kafka Connect Decimal") {
			t.Errorf("got error %v, want one for %s", c.err, c.path)
		}
	}
	if err := errors.Join(
		decodeAs[struct{ Price []byte }](price),
		decodeAs[struct{ Lines []struct{ Price *[]byte } }](lines),
		decodeAs[struct{ Lines []struct{} }](lines),
		decodeAs[struct{ Price float64 }](field("price", decimal, "123.45")),
		decodeAs[priced](field("price", decimal, "null")),
	); err != nil {
		t.Error(err)
	}
}

func TestABrokenDocumentSaysWhy(t *testing.T) {
	t.Parallel()
	for cause, value := range map[string]string{"a trailing comma": strings.Replace(document, "}", ",}", 1), "a comment": "// sent by hand\n" + document} {
		if _, err := dialect.Read(record(value), ""); err == nil || !strings.Contains(err.Error(), cause) {
			t.Errorf("got error %v, want %q", err, cause)
		}
	}
}

func FuzzRead(f *testing.F) {
	for _, c := range readable {
		f.Add(c.Value, c.Header("Event-Type"), c.Header("Event-Id"), c.Header("Message-Id"), c.Header("Content-Type"))
	}
	f.Fuzz(func(t *testing.T, value []byte, eventType, id, messageID, contentType string) {
		r := record(string(value), "Event-Type", eventType, "Event-Id", id, "Message-Id", messageID, "content-type", contentType)
		read, _ := dialect.Read(r, "Message-Id")
		again, _ := dialect.Read(r, "Message-Id")
		released, _ := envelope.Read(r)
		switch {
		case read.ID == "" || names.Problem(read.ID) != "" || names.Problem(read.Type) != "":
			t.Errorf("id %q or type %q cannot be stored", read.ID, read.Type)
		case read.Envelope != again.Envelope:
			t.Errorf("read %+v, then %+v", read.Envelope, again.Envelope)
		case read.FormerID == read.ID, released.ID != read.ID && released.ID != read.FormerID:
			t.Errorf("format 1 claims %q, but the ids are %q and %q", released.ID, read.ID, read.FormerID)
		case !bytes.Equal(r.Value, value) || len(r.Headers) != 4:
			t.Error("the record was changed")
		}
	})
}

func FuzzDecode(f *testing.F) {
	for _, c := range readable {
		f.Add(c.Value)
	}
	for _, r := range refused {
		f.Add(r.Value)
	}
	f.Fuzz(func(t *testing.T, value []byte) {
		var plain, got parcel
		err := dialect.Decode(record(string(value)), &got)
		// A payload that has its own field and no wrapper's must be the same in every wrapper.
		if payload.Decode(value, &plain) != nil || plain.ParcelID == 0 || !json.Valid(value) || bytes.Count(value, []byte("["))+bytes.Count(value, []byte("{")) > 32 ||
			bytes.Contains(value, []byte("specversion")) || bytes.Contains(value, []byte("before")) {
			return
		}
		if err != nil || got != plain {
			t.Errorf("bare: got %+v, error %v, want %+v", got, err, plain)
		}
		for _, wrapped := range []string{framed + string(value), connect(string(value)), structured + `"data":` + string(value) + `}`} {
			got = parcel{}
			if err := dialect.Decode(record(wrapped), &got); err != nil || got != plain {
				t.Errorf("%q: got %+v, error %v, want %+v", wrapped, got, err, plain)
			}
		}
	})
}

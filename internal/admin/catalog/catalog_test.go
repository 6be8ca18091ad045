package catalog_test

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/event/contract"
	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/internal/admin/catalog"
	"github.com/kazmaps/eventkit/topics"
)

type delivered struct {
	Depot  string `json:"depot"`
	Parcel int64  `json:"parcel_id"`
	Count  int8   `json:"count,omitempty"`
	Door   string `json:"door,omitempty" jsonschema:"enum=front,enum=back"`
}

func (delivered) Spec() event.Spec {
	return event.Spec{
		Type: "delivered", Topic: "parcels", Version: "2.1", Publisher: "courier", Consumers: []string{"billing", "shop"}, Purpose: "It came.",
		Retention: topics.Sensitive, External: true, IDHeader: "Message-Id",
	}
}
func (p delivered) AggregateID() string { return fmt.Sprint(p.Depot, "/parcel:", p.Parcel) }

// These two make their ids in ways that no template says.
type (
	padded struct{ delivered }
	folded struct{ delivered }
)

func (p padded) AggregateID() string { return fmt.Sprintf("parcel:%05d", p.Parcel) }
func (p folded) AggregateID() string { return strings.ToLower(p.Depot) }

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func export(t testing.TB, payloads ...event.Payload) []byte {
	t.Helper()
	document, err := contract.Contract{Title: "Courier", Catalog: event.MustCatalog(payloads...)}.AsyncAPI()
	check(t, err)
	return document
}

func load(t *testing.T, document []byte) (catalog.Catalog, error) {
	t.Helper()
	path := filepath.Join(t.TempDir(), "asyncapi.json")
	check(t, os.WriteFile(path, document, 0o600))
	return catalog.Load(path)
}

func TestAnExportedCatalogKeepsEverySpec(t *testing.T) {
	t.Parallel()
	payloads := slices.Concat([]event.Payload{delivered{}}, event.KazMaps.Payloads(), ltans.Catalog.Payloads())
	c, err := load(t, append([]byte("\ufeff"), export(t, payloads...)...))
	check(t, err)
	want := event.MustCatalog(payloads...)
	for _, spec := range want.Specs() {
		slices.Sort(spec.Consumers)
		if e, err := c.Find(spec.Type, 0); err != nil || !reflect.DeepEqual(e.Spec, spec) {
			t.Errorf("got %+v (%v), want %+v", e.Spec, err, spec)
		}
	}
	if got := c.Topics(); len(got) != len(want.Topics()) || !slices.Contains(got, topics.Topic{Name: "parcels", Retention: topics.Sensitive}) {
		t.Errorf("the topics are %v", got)
	}
}

func TestARecordIsReadAsItsConsumerWouldWithoutTheGoType(t *testing.T) {
	t.Parallel()
	r := envelope.Record{
		Topic: "parcels", Key: []byte("key"), Headers: map[string]string{"Message-Id": "7"},
		Value: []byte(`{"schema":{},"payload":{"depot":"North","parcel_id":501}}`),
	}
	for p, want := range map[event.Payload]string{delivered{}: "North/parcel:501", padded{}: "key", folded{}: "key"} {
		c, err := load(t, export(t, p))
		check(t, err)
		if e, err := c.Read(r); err != nil || e.ID != "parcels:7" || e.Type != "delivered" || e.AggregateID != want {
			t.Errorf("%T: got %+v, error %v", p, e, err)
		}
	}
}

func TestAPayloadIsCheckedAndABuiltInOneMasked(t *testing.T) {
	t.Parallel()
	c, err := load(t, export(t, delivered{}, ltans.ArchiveAccepted{}, event.UserRegistered{}))
	check(t, err)
	builtIn, err := catalog.Load("kazmaps")
	check(t, err)
	for _, p := range []struct{ eventType, data, want string }{
		{"delivered", "{\"depot\": \"n\",\r\n \"parcel_id\": 5}", `{"depot":"n","parcel_id":5} n/parcel:5 <nil>`},
		{"delivered", `{"depot":"n"}`, "parcel_id is missing"},
		{"delivered", `{"depot":"n","parcel_id":"5"}`, "parcel_id is a string, want an integer"},
		{"delivered", `{"depot":"n","parcel_id":5,"parcel_id":6}`, "parcel_id appears 2 times"},
		{"delivered", `{"depot":"n","parcel_id":5,"door":"side"}`, "/door"},
		{"delivered", `{"depot":"n","parcel_id":5,"dor":"back"}`, `no field "dor"`},
		{"delivered", `{"depot":"n","parcel_id":5,}`, "a trailing comma"},
		{"ArchiveAccepted", `{"aggregateId":"arc","state":"NEW"}`, `{"aggregateId":"arc","state":"NEW"} arc <nil>`},
		{"user.registered", `{"user_id":5,"name":"N","email":"anna@example.com"}`, `"a***@example.com"} user:5 <nil>`},
		{"review.created", `{"review_id":1,"place_id":1,"user_id":1,"rating":9}`, "rating is 9"},
	} {
		e, err := c.With(builtIn).Find(p.eventType, 0)
		check(t, err)
		value, aggregate, err := e.Payload([]byte(p.data))
		if got := fmt.Sprintf("%s %s %v", value, aggregate, err); !strings.Contains(got, p.want) {
			t.Errorf("%s: got %s, want %s", p.data, got, p.want)
		}
	}
}

// booked has a field of each kind that a schema can describe.
type booked struct {
	ID     int64     `json:"id"`
	At     time.Time `json:"at"`
	Guests []struct {
		Age  uint8   `json:"age"`
		Name *string `json:"name"`
	} `json:"guests"`
	Note   string               `json:"note,omitempty"`
	Paid   *bool                `json:"paid,omitempty"`
	Price  float64              `json:"price,omitempty"`
	Photo  []byte               `json:"photo,omitempty"`
	Visits map[string]time.Time `json:"visits,omitempty"`
	Extra  any                  `json:"extra,omitempty"`
}

func (booked) Spec() event.Spec      { return event.Spec{Type: "booked", Publisher: "booking"} }
func (p booked) AggregateID() string { return fmt.Sprint("booking:", p.ID) }

func TestAFileReadsAPayloadAsTheGoTypeDoes(t *testing.T) {
	t.Parallel()
	c, err := load(t, export(t, booked{}))
	check(t, err)
	fromFile, err := c.Find("booked", 0)
	check(t, err)
	fromType := fromFile
	fromType.GoType = reflect.TypeFor[booked]()
	const clean = `{"id":5,"at":"2026-10-15T05:00:00Z","guests":[{"age":30,"name":null}]}`
	for _, c := range []struct {
		old, new string
		refused  bool
	}{
		{old: `:5`, new: `:5.0`}, {old: `:5`, new: `:5e0`}, {old: `"id"`, new: `"ID"`}, {old: `:30`, new: `:3e1`},
		{old: `00Z`, new: `00+0000`}, {old: `T05:00:00Z`, new: ` 10:00:00+05`}, {old: `{"id"`, new: "\ufeff{\r\n\"id\""},
		{old: `:5`, new: `:5,"note":null,"paid":null,"price":null,"photo":null,"visits":null,"extra":null`},
		{old: `:5`, new: `:5,"note":"n","paid":false,"price":1.5,"photo":"AA==","extra":[9007199254740993]`},
		{old: `:5`, new: `:5,"visits":{"a":"2026-10-15 05:00:00+0000"}`},
		{old: `[{"age":30,"name":null}]`, new: `null`}, {old: `,"name":null`, new: ``},
		{`:5`, `:5.5`, true}, {`:5`, `:null`, true}, {`:5`, `:1e18`, true}, {`:5`, `:9223372036854775808`, true},
		{`:30`, `:256`, true}, {`:30`, `:30,"age":31`, true}, {`00Z`, `00`, true}, {`:5`, `:5,"note":"\ud83d"`, true},
		{`:5`, `:5,"price":"1"`, true}, {`:5`, `:5,"photo":"!"`, true},
	} {
		data := []byte(strings.Replace(clean, c.old, c.new, 1))
		want, _, typeErr := fromType.Payload(data)
		got, aggregate, err := fromFile.Payload(data)
		if (err != nil) != c.refused || (typeErr != nil) != c.refused {
			t.Errorf("%s: got error %v, and by the Go type %v", data, err, typeErr)
		}
		if !c.refused && (string(got) != string(want) || aggregate != "booking:5" || fromFile.AggregateOf(data) != aggregate) {
			t.Errorf("%s: got %s of %q, want %s", data, got, aggregate, want)
		}
	}
}

func TestAFileThatIsNoExportSaysWhy(t *testing.T) {
	t.Parallel()
	good := string(export(t, delivered{}))
	for want, document := range map[string]string{
		"is not valid JSON":        "asyncapi: 3.0.0",
		"not an AsyncAPI 3":        `{"asyncapi":"2.6.0"}`,
		"no channel":               `{"asyncapi":"3.1.0"}`,
		"lacks x-schema-version":   strings.ReplaceAll(good, "x-schema-version", "x"),
		"no positive retention.ms": strings.ReplaceAll(good, "retention.ms", "x"),
		"contains ' '":             strings.ReplaceAll(good, `"address": "parcels"`, `"address": "par cels"`),
		"a null":                   strings.Replace(good, `"depot": {`, `"depot": null, "x": {`, 1),
	} {
		if _, err := load(t, []byte(document)); err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "asyncapi.json") {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func FuzzLoad(f *testing.F) {
	f.Add(export(f, delivered{}))
	f.Fuzz(func(t *testing.T, document []byte) {
		c, _ := load(t, document)
		for _, topic := range c.Topics() {
			if e, _ := c.Read(envelope.Record{Topic: topic.Name, Value: []byte(`{"parcel_id":5}`)}); topics.Validate(topic.Name) != nil || topic.Retention <= 0 || e.AggregateID == "" {
				t.Errorf("topic %+v gives %+v", topic, e)
			}
		}
	})
}

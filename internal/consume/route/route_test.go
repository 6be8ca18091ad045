package route_test

import (
	"slices"
	"strings"
	"testing"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

var (
	one      = route.Key{Topic: "t", Type: "a", Major: 1}
	three    = route.Key{Topic: "t.v3", Type: "a", Major: 3}
	external = route.Key{Topic: "x", Type: "ext", Major: 1}
	set      = route.NewSet("group", 1, []route.Handler{
		{Key: one}, {Key: three}, {Key: route.Raw("raw")},
		{Key: route.Key{Topic: "x", Type: "ext", Major: 2}, External: true}, {Key: external, External: true},
		{Key: route.Key{Topic: "y", Type: "p", Major: 1}, External: true}, {Key: route.Key{Topic: "y", Type: "q", Major: 1}, External: true},
	})
)

func TestRoute(t *testing.T) {
	for name, c := range map[string]struct {
		topic, eventType, version, listed string
		skip                              bool
		handler, better                   route.Key
		cause                             string
	}{
		"a minor version":                {topic: "t", eventType: "a", version: "1.3", handler: one},
		"another type":                   {topic: "t", eventType: "b", version: "nonsense", skip: true},
		"the raw type's name":            {topic: "t", eventType: "*", version: "0", skip: true},
		"no type":                        {topic: "t", cause: "no type"},
		"an unknown version":             {topic: "t", eventType: "a", version: "2", cause: "no handler for version 2"},
		"a broken version":               {topic: "t", eventType: "a", version: "one", cause: "version"},
		"the wrong topic":                {topic: "x", eventType: "a", version: "1", cause: "not on topic x"},
		"a copy that is too new":         {topic: "t", eventType: "a", version: "2", listed: "2,1", skip: true},
		"the best copy":                  {topic: "t", eventType: "a", version: "1", listed: "2,1", handler: one},
		"a copy with a better one":       {topic: "t", eventType: "a", version: "1", listed: "3, 1", handler: one, better: three},
		"no listed version is handled":   {topic: "t", eventType: "a", version: "2", listed: "4,2", cause: "no handler for version 2"},
		"external, with nothing":         {topic: "x", handler: external},
		"external, with only a type":     {topic: "x", eventType: "ext", handler: external},
		"external, but which of the two": {topic: "y", cause: "no type"},
		"external, of an unknown type":   {topic: "x", eventType: "lost", cause: `type "lost", but group group expects ext`},
		"quoted by Spring":               {topic: "t", eventType: `"a"`, version: `"1"`, listed: `"3,1"`, handler: one, better: three},
		"raw, with nothing":              {topic: "raw", handler: route.Raw("raw")},
		"raw, with a type from afar":     {topic: "raw", eventType: "a", version: "1", handler: route.Raw("raw")},
	} {
		got := set.Route(envelope.Record{Topic: c.topic, Value: []byte("{}"), Headers: map[string]string{
			"Event-Type": c.eventType, "Schema-Version": c.version, "Schema-Versions": c.listed,
		}})
		if got.Skip != c.skip || got.Handler != c.handler || got.Better != c.better ||
			(got.Err != nil) != (c.cause != "") || got.Err != nil && !strings.Contains(got.Err.Error(), c.cause) {
			t.Errorf("%s: got skip %t, handler %v, better %v, error %v", name, got.Skip, got.Handler, got.Better, got.Err)
		}
	}
}

func TestACloudEventOfAnUnknownTypeIsNotSkipped(t *testing.T) {
	const dapr = `{"specversion":"1.0","id":"7","source":"shop","type":"com.dapr.event.sent","data":{"n":1}}`
	for name, r := range map[string]envelope.Record{
		"structured":            {Value: []byte(dapr)},
		"with its content type": {Value: []byte(dapr), Headers: map[string]string{"content-type": "application/cloudevents+json"}},
		"in Connect's envelope": {Value: []byte(`{"schema":null,"payload":` + dapr + `}`)},
		"binary":                {Value: []byte("{}"), Headers: map[string]string{"ce_type": "com.dapr.event.sent", "Schema-Version": "1"}},
	} {
		r.Topic = "t"
		if got := set.Route(r); got.Skip || got.Err == nil || !strings.Contains(got.Err.Error(), `Event-Type is missing, and group group does not handle its CloudEvents type "com.dapr`) {
			t.Errorf("%s: got skip %t, error %v", name, got.Skip, got.Err)
		}
		r.Headers = map[string]string{"Event-Type": "b", "ce_type": "com.dapr.event.sent"}
		if got := set.Route(r); !got.Skip {
			t.Errorf("%s, with an Event-Type that the group does not handle: got error %v", name, got.Err)
		}
	}
}

func TestAnOutboxMayShareAnExternalTopic(t *testing.T) {
	if got := set.Route(envelope.Record{Topic: "x", Headers: map[string]string{"Event-Type": "ours", "Position": "box:1"}}); !got.Skip {
		t.Errorf("got handler %v, error %v", got.Handler, got.Err)
	}
}

func TestAnIDHeaderCountsForItsOwnTypeAndTopic(t *testing.T) {
	set := route.NewSet("group", 1, []route.Handler{
		{Key: external, External: true, IDHeader: "Message-Id"}, {Key: route.Key{Topic: "x", Type: "a", Major: 1}}, {Key: route.Raw("raw")},
	})
	for from, want := range map[[2]string][2]string{
		{"x", ""}: {"x:7", "x/0/0"}, {"x", "ext"}: {"x:7", "x/0/0"}, {"x", "unknown"}: {"x:7", "x/0/0"},
		{"x", "a"}: {"x/0/0", ""}, {"raw", "ext"}: {"raw/0/0", ""},
	} {
		got := set.Route(envelope.Record{Topic: from[0], Headers: map[string]string{"Event-Type": from[1], "Message-Id": "7"}})
		if [2]string{got.Envelope.ID, got.FormerID} != want {
			t.Errorf("%q: got id %q, formerly %q", from, got.Envelope.ID, got.FormerID)
		}
	}
}

func TestAPredecessorMayComeFromEveryTopicOfItsType(t *testing.T) {
	for entry, want := range map[order.Entry][]string{
		{Type: "a", Topic: "t"}:   {"t", "t.v3"},
		{Type: "b", Topic: "raw"}: {"raw"},
		{Type: "b", Topic: "t"}:   nil,
		{Type: "*", Topic: "t"}:   nil,
	} {
		if got := set.Sources(entry); !slices.Equal(got, want) || set.Handles(entry) != (want != nil) {
			t.Errorf("%v: handled is %t, from %v; want %v", entry, set.Handles(entry), got, want)
		}
	}
}

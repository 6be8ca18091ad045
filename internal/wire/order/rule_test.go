package order_test

import (
	"reflect"
	"testing"

	"github.com/kazmaps/eventkit/internal/wire/order"
)

func at(outbox string, row int64, topic string, offset int64) order.Place {
	return order.Place{Position: order.Position{Outbox: outbox, Row: row}, Topic: topic, Offset: offset}
}

func TestWaitingRule(t *testing.T) {
	e := at("A", 10, "t", 50)
	waits := func(id string) order.Decision { return order.Decision{WaitsFor: id} }
	for name, c := range map[string]struct {
		after  []order.Predecessor
		parked []order.Parked
		want   order.Decision
	}{
		"nothing in the way":                {},
		"a lower position":                  {parked: []order.Parked{{ID: "p", Place: at("A", 9, "u", 99)}}, want: waits("p")},
		"position outranks offset, failure": {parked: []order.Parked{{ID: "p", Place: at("A", 11, "t", 1), Failed: true}}},
		"a lower offset":                    {parked: []order.Parked{{ID: "p", Place: at("B", 99, "t", 49)}}, want: waits("p")},
		"offset outranks failure":           {parked: []order.Parked{{ID: "p", Place: at("", 0, "t", 51), Failed: true}}},
		"an unrelated failure":              {parked: []order.Parked{{ID: "p", Place: at("B", 1, "u", 1), Failed: true}}, want: waits("p")},
		"an unrelated waiter":               {parked: []order.Parked{{ID: "p", Place: at("B", 1, "u", 1)}}},
		"no partition, so no offset":        {parked: []order.Parked{{ID: "p", Place: at("", 0, "t", -1)}}},
		"a position used twice":             {parked: []order.Parked{{ID: "p", Place: at("A", 10, "t", 3)}}, want: waits("p")},
		"the nearest of a chain": {
			parked: []order.Parked{{ID: "far", Place: at("A", 1, "t", 1), Failed: true}, {ID: "near", Place: at("A", 8, "u", 1)}, {ID: "mid", Place: at("A", 4, "t", 2)}},
			want:   waits("near"),
		},
		"an unseen predecessor": {
			after: []order.Predecessor{{"u", order.Unseen}}, parked: []order.Parked{{ID: "p", Place: at("A", 9, "t", 1)}}, want: waits("u"),
		},
		"behind the event that already awaits it": {
			after: []order.Predecessor{{"u", order.Awaited}}, parked: []order.Parked{{ID: "p", Place: at("A", 9, "t", 1)}}, want: waits("p"),
		},
		"awaited, with nobody to queue behind": {after: []order.Predecessor{{"u", order.Awaited}}, want: waits("u")},
		"the latest of the unseen":             {after: []order.Predecessor{{"u1", order.Unseen}, {"u3", order.Unseen}, {"u2", order.Unseen}}, want: waits("u3")},
		"parked without a position":            {after: []order.Predecessor{{"p", order.Pending}}, want: waits("p")},
		"gone":                                 {after: []order.Predecessor{{"g", order.Gone}}, want: order.Decision{Absent: []string{"g"}}},
		"one gone, one to come":                {after: []order.Predecessor{{"g", order.Gone}, {"u", order.Unseen}}, want: waits("u")},
		"After names a later event": {
			after: []order.Predecessor{{"p", order.Pending}}, parked: []order.Parked{{ID: "p", Place: at("A", 11, "u", 1)}}, want: order.Decision{Cyclic: true},
		},
	} {
		if got := order.Decide(e, c.after, c.parked); !reflect.DeepEqual(got, c.want) {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
	}
}

package reconcile

import (
	"testing"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/catalog"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

var adopted = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)

func handler(topic, eventType string, began map[int32]int64) admin.Handler {
	key := route.Key{Topic: topic, Type: eventType, Major: 1}
	return admin.Handler{Registration: inboxdb.Registration{Handler: route.Handler{Key: key}, Began: began}, RegisteredAt: adopted}
}

func routed(r envelope.Record, handlers ...admin.Handler) admin.Routed {
	var routes []route.Handler
	for _, h := range handlers {
		routes = append(routes, h.Handler)
	}
	return admin.Routed{Record: r, Route: route.NewSet("g", 0, routes).Route(r)}
}

func TestOffsetsOfAnOlderLogDoNotExcuseANewRecord(t *testing.T) {
	t.Parallel()
	h := handler("t", "first", map[int32]int64{0: 10})
	j := classifier{[]admin.Handler{h}, map[transport.Partition]position.Standing{{Topic: "t"}: {Resume: 5}}}
	for age, want := range map[time.Duration]class{time.Hour: beforeAdoption, -time.Hour: missing} {
		r := routed(envelope.Record{Topic: "t", Time: adopted.Add(-age)}, h)
		if r.Rewritten = true; j.unclaimed(r) != want {
			t.Errorf("%s old: got class %d", age, j.unclaimed(r))
		}
	}
}

func TestARecordWithoutAClaimIsClassedByWhereItLies(t *testing.T) {
	t.Parallel()
	j := classifier{handlers: []admin.Handler{
		handler("t", "first", map[int32]int64{0: 10}), handler("t", "added", map[int32]int64{0: 50}), handler("t", "untold", nil),
	}}
	j.standings = map[transport.Partition]position.Standing{{Topic: "t", ID: 0}: {Resume: 100}, {Topic: "t", ID: 1}: {Resume: 100}}
	for _, c := range []struct {
		eventType string
		partition int32
		offset    int64
		age       time.Duration // before the handlers were registered
		want      class
	}{
		{"first", 0, 9, 0, beforeAdoption},
		{"first", 0, 10, time.Hour, missing},
		{"first", 0, 99, 0, missing},
		{"first", 0, 100, 0, notReached},
		{"first", 1, 0, 0, missing},    // a partition that began does not list
		{"first", 2, 0, 0, notReached}, // one with no commit
		{"added", 0, 49, 0, beforeAdoption},
		{"added", 0, 50, 0, missing},
		{"untold", 0, 99, time.Second, beforeAdoption},
		{"untold", 0, 0, 0, missing},
		{"", 0, 9, time.Hour, beforeAdoption}, // unreadable
		{"", 0, 10, time.Hour, missing},
		{"foreign", 0, 20, 0, skipped},
	} {
		r := envelope.Record{Topic: "t", Partition: c.partition, Offset: c.offset, Time: adopted.Add(-c.age), Headers: map[string]string{
			envelope.HeaderEventType: c.eventType, envelope.HeaderSchemaVersion: "1",
		}}
		if got := j.unclaimed(routed(r, j.handlers...)); got != c.want {
			t.Errorf("%+v: got class %d", c, got)
		}
	}
}

func TestOnlyAFinalClaimOrAParkedRowAccountsForAnEvent(t *testing.T) {
	t.Parallel()
	for status, want := range map[admit.Status][2]class{
		admit.Unknown: {missing, forgotten}, admit.Absent: {missing, forgotten}, admit.Admitted: {parked, parked},
		admit.Handled: {handled, handled}, admit.Skipped: {claimedSkipped, claimedSkipped}, admit.Discarded: {discarded, discarded},
	} {
		if got := [2]class{withStatus(missing, status, false), withStatus(missing, status, true)}; got != want {
			t.Errorf("%q: got %v, want %v", status, got, want)
		}
	}
}

func TestALegacyRecordIsRepairedUnderItsPayloadsAggregate(t *testing.T) {
	t.Parallel()
	builtIn, err := catalog.Load("kazmaps")
	if err != nil {
		t.Fatal(err)
	}
	repair := run{Options: Options{Catalog: builtIn}}
	h := handler(topics.UserPushTokenCreated, topics.UserPushTokenCreated, nil)
	for value, want := range map[string]string{
		`{"user_id":7,"token":"t","platform":"ios"}`: event.UserPushTokenCreated{UserID: 7}.AggregateID(),
		`{"user_id":`: "key",
	} {
		r := envelope.Record{Topic: topics.UserPushTokenCreated, Key: []byte("key"), Value: []byte(value), Headers: map[string]string{
			envelope.HeaderEventType: topics.UserPushTokenCreated, envelope.HeaderSchemaVersion: "1",
		}}
		if got := repair.file(routed(r, h)).Aggregate; got != want {
			t.Errorf("%s: got %q, want %q", value, got, want)
		}
	}
}

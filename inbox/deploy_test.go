package inbox_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

const redesignedTopic = "kazmaps.doors.door.opened.v2"

type (
	// painted shares its topic with opened.
	painted struct{ step }
	// openedV2 is the next schema of opened, on the same topic.
	openedV2 struct{ step }
	// redesigned is the next schema of opened, on a topic of its own.
	redesigned struct{ step }
)

func (painted) Spec() event.Spec {
	return event.Spec{Type: "door.painted", Topic: openedTopic, Version: "1", Publisher: "doors"}
}

func (openedV2) Spec() event.Spec {
	return event.Spec{Type: openedTopic, Version: "2", Publisher: "doors"}
}

func (redesigned) Spec() event.Spec {
	return event.Spec{Type: openedTopic, Topic: redesignedTopic, Version: "2", Publisher: "doors"}
}

func (o openedV2) label() string   { return o.Name + "-v2" }
func (r redesigned) label() string { return r.Name + "-v2" }

func TestAnOldReplicaStoresANewTypeForANewReplica(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	upgraded := func() *inbox.Consumer {
		c := r.doors(inbox.Config{}, nil)
		inbox.Handle(c, recording[painted](nil))
		return c
	}
	r.run(r.doors(inbox.Config{}, nil))
	r.add(opening("a1"), event.New(painted{step{"b1"}}))
	r.worked(openedTopic)

	r.run(upgraded())() // registers the type and leaves, so the old replica reads the next events
	r.add(event.New(painted{step{"a2"}}), closing("a3"))
	r.consumed(openedTopic, closedTopic)
	r.expect(storedSQL, "waiting/0 waiting/0")
	r.expect(`SELECT event_type || began FROM handlers WHERE topic = 'door.opened' ORDER BY 1`, `door.opened{} door.painted{"0": 2}`)

	r.run(upgraded())
	r.await(effectsSQL, "a1 a2 a3")
	r.expect(storedSQL, "")
}

// migrate takes a group through a whole change of schema, from opened to T.
func migrate[T labelled](t *testing.T, next func(name string) T) {
	t.Helper()
	nextTopic := next("a").Spec().Topic
	if nextTopic == "" {
		nextTopic = openedTopic
	}
	r := newRig(t, openedTopic, closedTopic, redesignedTopic)
	both := func(name string) event.Any { return event.New(opened{step{name}}, event.AlsoAs(next(name))) }
	upgraded := func(keepOld bool) *inbox.Consumer {
		c := r.consumer(inbox.Config{})
		inbox.Handle(c, recording[closed](nil))
		inbox.Handle(c, recording[T](nil))
		if keepOld {
			inbox.Handle(c, recording[opened](nil))
		}
		return c
	}

	stopOld := r.run(r.doors(inbox.Config{}, nil))
	r.add(opening("a1"), both("a2"), closing("a3"))
	r.await(effectsSQL, "a1 a2 a3")
	r.consumed(openedTopic)

	// Halfway, with only an old replica running: it leaves the event to a new one.
	r.run(upgraded(true))()
	r.add(both("a4"), closing("a5"))
	r.consumed(openedTopic, closedTopic)
	r.expect(storedSQL, "waiting/0 waiting/0")

	// Side by side.
	stopNew := r.run(upgraded(true))
	r.add(both("a6"), opening("a7"), both("a8"))
	const halfway = "a1 a2 a3 a4-v2 a5 a6-v2 a7 a8-v2"
	r.await(effectsSQL, halfway)
	r.consumed(openedTopic, nextTopic)
	stopOld()
	stopNew()

	// The old handler goes, and then the old schema.
	r.run(upgraded(false))
	r.add(both("a9"), event.New(next("aX")), closing("aY"))
	r.await(effectsSQL, halfway+" a9-v2 aX-v2 aY")
	r.consumed(nextTopic)
	r.expect(storedSQL, "")
	r.expect(`SELECT DISTINCT outcome FROM inbox`, "handled")
	if n := r.size(openedTopic+".dlq") + r.size(redesignedTopic+".dlq"); n != 0 {
		t.Errorf("the migration made %d dead letters", n)
	}
}

func TestAMigrationToANewSchemaHasOneEffectPerEvent(t *testing.T) {
	t.Parallel()
	migrate(t, func(name string) openedV2 { return openedV2{step{name}} })
}

func TestAMigrationToANewTopicHasOneEffectPerEvent(t *testing.T) {
	t.Parallel()
	migrate(t, func(name string) redesigned { return redesigned{step{name}} })
}

func TestALowerVersionRunsOnlyIfTheHigherNeverComes(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	a, b := r.encode(event.New(opened{step{"a1"}}, event.AlsoAs(openedV2{step{"a1"}}))), r.encode(event.New(opened{step{"b1"}}, event.AlsoAs(openedV2{step{"b1"}})))
	r.send(a[1], a[0], b[1])
	c := r.doors(inbox.Config{}, nil)
	inbox.Handle(c, recording[openedV2](nil))
	r.run(c)
	r.await(effectsSQL, "a1-v2 b1")
	r.expect(storedSQL, "")
}

func TestARolledBackVersionFallsBackToTheLowerCopy(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	copies := func(name string) []envelope.Record {
		return r.encode(event.New(opened{step{name}}, event.AlsoAs(openedV2{step{name}})))
	}
	// The new version's handler is faulty, and sees its copy first for a, and second for b.
	a, b := copies("a1"), copies("b1")
	r.send(a[0], a[1], b[1], b[0])
	faulty := r.doors(inbox.Config{Retry: oneAttempt}, nil)
	inbox.Handle(faulty, recording[openedV2](func(context.Context, pgx.Tx, string) error { return errors.New("faulty") }))
	stop := r.run(faulty)
	r.worked(openedTopic)
	stop()

	r.run(r.doors(inbox.Config{}, nil))
	r.add(event.New(opened{step{"c1"}}, event.AlsoAs(openedV2{step{"c1"}})), closing("c2"))
	r.consumed(openedTopic, closedTopic)
	r.expect(storedSQL, "dead/1 dead/1 waiting/0 waiting/0")

	r.unregister(openedTopic, 2)
	r.await(effectsSQL, "c1 c2")
	for id := range strings.FieldsSeq(r.query(`SELECT event_id FROM stored_events`)) {
		r.replay(id)
	}
	r.await(effectsSQL, "a1 b1 c1 c2")
	r.expect(storedSQL, "")
}

func TestVersionOneRunsItsBacklogWhenVersionTwoStartsLater(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	both := func(name string, age time.Duration) event.Any {
		e := event.New(opened{step{name}}, event.AlsoAs(openedV2{step{name}}))
		e.OccurredAt = e.OccurredAt.Add(-age)
		return e
	}
	r.add(both("a1", time.Hour), closing("a2"), both("a3", 0))
	c := r.doors(inbox.Config{}, nil)
	inbox.Handle(c, recording[openedV2](nil), inbox.StartAt(time.Now().Add(-time.Minute)))
	r.run(c)
	r.await(effectsSQL, "a1 a2 a3-v2")
	r.expect(`SELECT DISTINCT outcome FROM inbox`, "handled")
}

func TestKeylessRecordsOfAnUnknownVersionAreReplayedInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	first, second := event.New(openedV2{step{"a1"}}), event.New(openedV2{step{"a2"}})
	r.send(r.legacy(first), r.legacy(second))
	stop := r.run(r.doors(inbox.Config{}, nil))
	r.await(storedSQL, "dead/0 dead/0")
	stop()

	upgraded := r.doors(inbox.Config{}, nil)
	inbox.Handle(upgraded, recording[openedV2](nil))
	r.run(upgraded)
	r.replay(second.ID)
	r.await(`SELECT waits_for FROM stored_events WHERE waits_for IS NOT NULL`, first.ID)
	r.replay(first.ID)
	r.await(effectsSQL, "a1-v2 a2-v2")
}

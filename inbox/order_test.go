package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// doors makes a replica that handles both types, and fails for the label in broken, if any.
func (r *rig) doors(config inbox.Config, broken *atomic.Value, opts ...inbox.Option) *inbox.Consumer {
	fail := func(_ context.Context, _ pgx.Tx, label string) error {
		if broken != nil && broken.Load() == label {
			return errors.New("broken")
		}
		return nil
	}
	c := r.consumer(config)
	inbox.Handle(c, recording[opened](fail), opts...)
	inbox.Handle(c, recording[closed](fail), opts...)
	return c
}

func breaking(label string) *atomic.Value {
	var broken atomic.Value
	broken.Store(label)
	return &broken
}

func TestADeletedPushTokenDoesNotOvertakeItsCreation(t *testing.T) {
	t.Parallel()
	const created, deleted = "user.push_token.created", "user.push_token.deleted"
	r := newRig(t, created, deleted)
	users := r.outboxOf("user")
	r.addTo(users, event.New(event.UserPushTokenCreated{UserID: 7, Token: "t", Platform: "android"}))
	r.addTo(users, event.New(event.UserPushTokenDeleted{UserID: 7, Token: "t", Platform: "android"}))
	replica := func() *inbox.Consumer {
		c := r.consumer(inbox.Config{})
		inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, _ event.Event[event.UserPushTokenCreated]) error {
			return effect(ctx, tx, "lights", "token-created")
		})
		inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, _ event.Event[event.UserPushTokenDeleted]) error {
			return effect(ctx, tx, "lights", "token-deleted")
		})
		return c
	}
	release := r.broker.hold(created)
	stop := r.run(replica())
	r.consumed(deleted)
	r.expect(storedSQL, "waiting/0")
	stop()

	release()
	r.run(replica())
	r.await(effectsSQL, "token-created token-deleted")
	r.expect(storedSQL, "")
	r.expect(`SELECT DISTINCT outcome FROM inbox`, "handled")
}

func TestADeadEventHoldsBackOnlyItsAggregateInItsGroup(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	broken := breaking("a1")
	r.run(r.doors(inbox.Config{}, broken))
	other := r.consumer(inbox.Config{Group: "alarm"})
	inbox.Handle(other, func(ctx context.Context, tx pgx.Tx, e event.Event[opened]) error {
		return effect(ctx, tx, "alarm", e.Payload.Name)
	})
	r.run(other)

	dead := opening("a1")
	r.add(dead, closing("a2"), opening("a3"), opening("b1"), closing("b2"))
	r.consumed(openedTopic, closedTopic)
	r.await(storedSQL, "dead/3 waiting/0 waiting/0")
	r.await(`SELECT label FROM effects WHERE grp = 'alarm' ORDER BY label`, "a1 a3 b1")
	r.await(effectsSQL, "b1 b2")

	broken.Store("")
	r.replay(dead.ID)
	r.await(effectsSQL, "a1 a2 a3 b1 b2")
	r.expect(storedSQL, "")
	r.expect(`SELECT count(*)::text FROM effects WHERE grp = 'alarm'`, "3")
}

func TestADiscardReleasesSuccessorsAndDropsCopies(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	broken := breaking("a1")
	r.run(r.doors(inbox.Config{Retry: oneAttempt}, broken))
	dead := opening("a1")
	r.add(dead, closing("a2"))
	r.await(storedSQL, "dead/1 waiting/0")
	broken.Store("")
	r.send(r.forge(dead))
	r.consumed(openedTopic)
	r.discard(dead.ID)
	r.send(r.forge(dead), r.forge(opening("a3")))
	r.await(`SELECT label FROM effects ORDER BY label`, "a2 a3")
	r.expect(storedSQL, "")
}

func TestForeignRecordsQueueBehindAFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	broken := breaking("a1")
	r.run(r.doors(inbox.Config{Retry: oneAttempt}, broken))
	dead := opening("a1")
	r.send(r.legacy(dead))
	r.await(storedSQL, "dead/1")
	r.send(r.legacy(closing("a2")), r.legacy(closing("a3")), r.legacy(closing("b1")), r.legacy(closing("a4")))
	r.worked(closedTopic)
	r.expect(effectsSQL, "b1")
	broken.Store("")
	r.replay(dead.ID)
	r.await(effectsSQL, "a1 a2 a3 a4 b1")
}

func TestAPredecessorThatTurnsUpAfterItWasTakenForAbsentIsADeadLetter(t *testing.T) {
	t.Parallel()
	for name, positions := range map[string][2]string{"from an outbox": {"box:1", "box:2"}, "with no Position": {"", ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic) // the predecessor's topic does not even exist
			r.run(r.doors(inbox.Config{}, nil))
			lost := closing("a1")
			r.send(r.forge(opening("a2"), "Position", positions[1], "After", closedTopic+"="+lost.ID+"&door.painted=unhandled"))
			r.await(effectsSQL, "a2")
			r.expect(`SELECT event_id FROM inbox WHERE outcome = 'absent'`, lost.ID)

			r.createTopics(1, closedTopic)
			r.send(r.forge(lost, "Position", positions[0]), r.forge(lost, "Position", positions[0]))
			r.worked(closedTopic)
			r.expect(storedSQL, "dead/0")
			r.expectError("a", "came late")
			r.send(r.forge(opening("a3"), "After", closedTopic+"="+lost.ID))
			r.await(effectsSQL, "a2 a3")
			r.replay(lost.ID)
			r.await(effectsSQL, "a2 a3 a1")
			r.expect(`SELECT DISTINCT outcome FROM inbox`, "handled")
		})
	}
}

func TestAHandlerThatIsAddedLaterRunsNoEventAfterItsSuccessor(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.add(opening("a1"), closing("a2"), opening("b1"), closing("c1"), opening("c2"))
	c := r.consumer(inbox.Config{})
	handle[closed](c, inTransaction, nil)
	stop := r.run(c)
	r.await(effectsSQL, "a2 c1")
	stop()

	r.run(r.doors(inbox.Config{}, nil))
	r.add(opening("a3"))
	r.await(effectsSQL, "a2 a3 b1 c1 c2")
	r.expect(storedSQL, "dead/0")
	r.expectError("a", "came late")
	if got := r.read(openedTopic+".dlq", 1)[0]; string(got.Key) != "a" {
		t.Errorf("the copy of the dead letter has the key %q", got.Key)
	}
}

func TestARedrivenEventIsNeverLate(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.run(r.doors(inbox.Config{}, nil))
	r.send(r.forge(opening("a2"), "Position", "box:2"))
	r.await(effectsSQL, "a2")
	r.send(r.forge(opening("a1"), "Position", "box:1", "Redrive-Group", "lights"))
	r.await(effectsSQL, "a2 a1")
}

func TestTwoEventsWithOneIDAreToldFromACopy(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.run(r.doors(inbox.Config{}, nil))
	first := r.forge(opening("a1"), "Event-Id", "7")
	otherAggregate, otherType := r.forge(opening("b1"), "Event-Id", "7"), r.forge(closing("a2"), "Event-Id", "7")
	keyless := r.legacy(opening("a1"))
	keyless.Headers["Event-Id"] = "7"
	r.send(first, otherAggregate, first, otherAggregate, keyless)
	r.worked(openedTopic)
	r.send(otherType, r.forge(opening("b2")))
	r.worked(openedTopic, closedTopic)
	r.expect(effectsSQL, "a1 b2")
	r.expect(storedSQL, "dead/0 dead/0")
	r.expectError("b", `id clash: "7"`)

	for id := range strings.FieldsSeq(r.query(`SELECT event_id FROM stored_events`)) {
		r.replay(id)
	}
	r.await(effectsSQL, "a1 a2 b2 b1")
	r.send(otherAggregate, otherType)
	r.worked(openedTopic, closedTopic)
	r.expect(effectsSQL, "a1 a2 b2 b1")
	r.expect(storedSQL, "")
}

func TestPredecessorsOnTwoTopicsAreBothFoundAbsent(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.run(r.doors(inbox.Config{}, nil))
	r.run(r.doors(inbox.Config{}, nil))
	r.send(r.forge(opening("a3"), "Position", "box:3", "After", openedTopic+"=a1&"+closedTopic+"=a2"))
	r.await(effectsSQL, "a3")
	r.expect(`SELECT event_id FROM inbox WHERE outcome = 'absent' ORDER BY 1`, "a1 a2")
}

func TestAPredecessorThatIsOnlyLateIsNotTakenForAbsent(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.add(opening("a1"), closing("a2"))
	release := r.broker.hold(openedTopic)
	r.run(r.doors(inbox.Config{AbsentAfter: time.Nanosecond}, nil))
	r.consumed(closedTopic)
	// Once a predecessor that really is absent has been found, the late one has been looked for too.
	r.send(r.forge(closing("b2"), "Position", "box:2", "After", closedTopic+"=gone"))
	r.await(effectsSQL, "b2")
	release()
	r.await(effectsSQL, "a1 a2 b2")
}

func TestAPredecessorOfAnotherAggregateHasOnlyToArrive(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	dead := opening("a1")
	r.send(r.forge(dead, "Position", "box:1"), r.forge(closing("b1"), "Position", "box:3", "After", openedTopic+"="+dead.ID))
	release := r.broker.hold(openedTopic)
	r.run(r.doors(inbox.Config{Retry: oneAttempt}, breaking("a1")))
	r.await(storedSQL, "waiting/0")
	release()
	r.await(effectsSQL, "b1")
	r.await(storedSQL, "dead/1")
	r.expect(`SELECT event_id FROM inbox WHERE outcome = 'absent'`, "")
}

// plain hides that a broker's subscribers can seek, as the stock one cannot.
type plain struct {
	inbox.Broker
	inbox.Progress
}

func TestAPlainSubscriberGoesByTheGroupsCommits(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.add(opening("a1"), closing("a2"), opening("a3"))
	r.send(r.forge(closing("b2"), "Position", "box:2", "After", openedTopic+"=gone"))
	c := r.doors(inbox.Config{}, nil)
	testenv.Go(t, func(ctx context.Context) error { return c.Run(ctx, plain{r.broker, r.broker}) })
	r.await(effectsSQL, "a1 a2 a3 b2")
	r.consumed(openedTopic, closedTopic)
	r.expect(`SELECT topic FROM positions`, "")
}

// blind hides a broker's ability to report progress.
type blind struct{ inbox.Broker }

func TestABrokerWithoutProgressNeedsATimeLimit(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	mentions(t, r.doors(inbox.Config{}, nil).Run(t.Context(), blind{r.broker}), "Config.AbsentAfter")
	c := r.doors(inbox.Config{AbsentAfter: time.Millisecond}, nil)
	testenv.Go(t, func(ctx context.Context) error { return c.Run(ctx, blind{r.broker}) })
	r.send(r.forge(opening("a2"), "Position", "box:2", "After", closedTopic+"=gone"))
	r.await(effectsSQL, "a2")
}

func TestEventsThatAreAfterEachOtherAllRun(t *testing.T) {
	t.Parallel()
	// Each event of a ring is After the next, and they arrive in the order given.
	for name, ring := range map[string]struct{ labels, positions []string }{
		"two without positions":     {[]string{"a1", "a2"}, []string{"", ""}},
		"three without positions":   {[]string{"a1", "a2", "a3"}, []string{"", "", ""}},
		"across aggregates":         {[]string{"a1", "b1", "c1"}, []string{"x:1", "x:2", "x:3"}},
		"the liar first":            {[]string{"a1", "a3", "a2"}, []string{"x:1", "x:3", "x:2"}},
		"the liar last":             {[]string{"a3", "a2", "a1"}, []string{"x:3", "x:2", "x:1"}},
		"the liar in the middle":    {[]string{"a2", "a1", "a3"}, []string{"x:2", "x:1", "x:3"}},
		"closed by an honest event": {[]string{"a1", "a9", "a3", "a2"}, []string{"x:1", "", "x:3", "x:2"}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic, closedTopic)
			for i, label := range ring.labels {
				next := ring.labels[(i+1)%len(ring.labels)]
				r.send(r.forge(opening(label), "Event-Id", label, "Position", ring.positions[i], "After", openedTopic+"="+next))
			}
			r.run(r.doors(inbox.Config{}, nil))
			r.await(`SELECT count(*)::text FROM effects`, fmt.Sprint(len(ring.labels)))
			r.expect(storedSQL, "")
		})
	}
}

func TestAReplayedUnreadableEventWaitsItsTurn(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	broken := breaking("a1")
	r.run(r.doors(inbox.Config{Retry: oneAttempt}, broken))
	first, second := opening("a1"), opening("a2")
	r.send(r.forge(first, "Position", "x:1"), r.forge(second, "Position", "x:2", "Schema-Version", "2"), r.forge(opening("a3"), "Position", "x:3"))
	r.await(storedSQL, "dead/1 dead/0 waiting/0")

	upgraded := r.doors(inbox.Config{Retry: oneAttempt}, broken)
	inbox.Handle(upgraded, recording[openedV2](nil))
	r.run(upgraded)
	r.replay(second.ID)
	r.await(`SELECT waits_for FROM stored_events WHERE outbox_row > 1 AND waits_for IS NOT NULL ORDER BY outbox_row`, first.ID+" "+first.ID)
	r.expect(storedSQL, "dead/1 waiting/0 waiting/0")
	broken.Store("")
	r.replay(first.ID)
	r.await(effectsSQL, "a1 a2-v2 a3")
}

func TestAnUnorderedHandlerDoesNotWait(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.run(r.doors(inbox.Config{Retry: oneAttempt}, breaking("a1"), inbox.Unordered()))
	r.add(opening("a1"), closing("a2"), opening("a3"))
	r.await(`SELECT label FROM effects ORDER BY label`, "a2 a3")
	r.await(storedSQL, "dead/1")
}

func TestEventsBeforeStartAtCountAsFinished(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	old := opening("a1")
	old.OccurredAt = old.OccurredAt.Add(-2 * time.Hour)
	r.add(old, closing("a2"))
	r.run(r.doors(inbox.Config{}, nil, inbox.StartAt(time.Now().Add(-time.Hour))))
	r.await(effectsSQL, "a2")
	r.expect(`SELECT outcome FROM inbox ORDER BY outcome`, "handled skipped")
}

func TestARawHandlerWaitsAcrossTopics(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	r.add(opening("a1"), closing("a2"))
	release := r.broker.hold(openedTopic)
	c := r.consumer(inbox.Config{})
	inbox.HandleRaw(c, []string{openedTopic, closedTopic}, func(ctx context.Context, tx pgx.Tx, e inbox.Raw) error {
		return effect(ctx, tx, "lights", e.Envelope.Type)
	})
	r.run(c)
	r.await(storedSQL, "waiting/0")
	release()
	r.await(effectsSQL, openedTopic+" "+closedTopic)
}

func TestALongChainInTheWorstOrderDrainsInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	want := labels("a", 0, 200)
	var events []event.Any
	for i, name := range want {
		if i%5 == 0 {
			events = append(events, opening(name))
		} else {
			events = append(events, closing(name))
		}
	}
	r.add(events...)
	release := r.broker.hold(openedTopic)
	r.run(r.doors(inbox.Config{}, nil))
	r.consumed(closedTopic)
	r.expect(`SELECT admission || count(*) FROM events GROUP BY admission`, "blocked160")
	r.run(r.doors(inbox.Config{}, nil))
	release()
	r.await(effectsSQL, strings.Join(want, " "))
	r.expect(storedSQL, "")
}

func TestAJobsEndDoesNotLetItsSuccessorPassAnEarlierDeadLetter(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	wait, open := gate(t)
	c := r.consumer(patient)
	handle[opened](c, asJob, func(ctx context.Context, label string) error {
		if label == "a1" {
			return errors.New("broken")
		}
		return wait(ctx, label)
	}, inbox.Unordered())
	handle[closed](c, inTransaction, nil)
	r.run(c)
	first := opening("a1")
	r.add(first)
	r.await(storedSQL, "dead/1")
	r.add(opening("a2"))
	r.await(storedSQL, "dead/1 running/0")
	r.add(closing("a3"))
	r.await(storedSQL, "dead/1 running/0 waiting/0")
	open()
	r.await(effectsSQL, "a2")
	r.worked()
	r.expect(`SELECT waits_for FROM stored_events WHERE state = 'waiting'`, first.ID)
	r.discard(first.ID)
	r.await(effectsSQL, "a2 a3")
}

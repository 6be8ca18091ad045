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
	r.expect(parkedSQL, "waiting/0")
	stop()

	release()
	r.run(replica())
	r.await(effectsSQL, "token-created token-deleted")
	r.expect(parkedSQL, "")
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
	r.await(parkedSQL, "dead/3 waiting/0 waiting/0")
	r.await(`SELECT label FROM effects WHERE grp = 'alarm' ORDER BY label`, "a1 a3 b1")
	r.expect(effectsSQL, "b1 b2")

	broken.Store("")
	r.replay(dead.ID)
	r.await(effectsSQL, "a1 a2 a3 b1 b2")
	r.expect(parkedSQL, "")
	r.expect(`SELECT count(*)::text FROM effects WHERE grp = 'alarm'`, "3")
}

func TestADiscardReleasesSuccessorsAndDropsCopies(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	broken := breaking("a1")
	r.run(r.doors(inbox.Config{Retry: oneAttempt}, broken))
	dead := opening("a1")
	r.add(dead, closing("a2"))
	r.await(parkedSQL, "dead/1 waiting/0")
	broken.Store("")
	r.send(r.forge(dead))
	r.consumed(openedTopic)
	r.discard(dead.ID)
	r.send(r.forge(dead), r.forge(opening("a3")))
	r.await(`SELECT label FROM effects ORDER BY label`, "a2 a3")
	r.expect(parkedSQL, "")
}

func TestForeignRecordsQueueBehindAFailure(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	broken := breaking("a1")
	r.run(r.doors(inbox.Config{Retry: oneAttempt}, broken))
	dead := opening("a1")
	r.send(r.legacy(dead))
	r.await(parkedSQL, "dead/1")
	r.send(r.legacy(closing("a2")), r.legacy(closing("a3")), r.legacy(closing("b1")), r.legacy(closing("a4")))
	r.consumed(closedTopic)
	r.expect(effectsSQL, "b1")
	broken.Store("")
	r.replay(dead.ID)
	r.await(effectsSQL, "a1 a2 a3 a4 b1")
}

func TestAnAbsentPredecessorIsRecordedAndStillHandledIfItComes(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic) // the predecessor's topic does not even exist
	r.run(r.doors(inbox.Config{}, nil))
	lost := closing("a1")
	r.send(r.forge(opening("a2"), "Position", "box:2", "After", closedTopic+"="+lost.ID+"&door.painted=unhandled"))
	r.await(effectsSQL, "a2")
	r.expect(`SELECT event_id FROM inbox WHERE outcome = 'absent'`, lost.ID)

	r.createTopics(1, closedTopic)
	r.send(r.forge(lost, "Position", "box:1"), r.forge(lost, "Position", "box:1"))
	r.consumed(closedTopic)
	r.expect(effectsSQL, "a2 a1")
	r.expect(`SELECT DISTINCT outcome FROM inbox`, "handled")
}

func TestTwoAbsentPredecessorsAreFoundEvenIfAPeerAlwaysReleasesOneFirst(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	c := r.doors(inbox.Config{}, nil)
	// The peer is so quick that this replica never sees an event wait on closedTopic.
	r.exec(`CREATE FUNCTION release() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			NEW.awaited_topic := NULL; NEW.due_at := now(); RETURN NEW; END $$;
		CREATE TRIGGER peer BEFORE INSERT OR UPDATE ON parked FOR EACH ROW
			WHEN (NEW.awaited_topic = '` + closedTopic + `') EXECUTE FUNCTION release()`)
	r.run(c)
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

func TestAnEventWhosePredecessorHasComeAndIsParkedNeedsNoSecondLook(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	broken := breaking("a1")
	c := r.doors(inbox.Config{Retry: oneAttempt}, broken)
	r.exec(`CREATE TABLE made_due (event_id text);
		CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
			INSERT INTO made_due VALUES (NEW.event_id); RETURN NEW; END $$;
		CREATE TRIGGER due BEFORE UPDATE ON parked FOR EACH ROW WHEN (NEW.due_at IS NOT NULL) EXECUTE FUNCTION note()`)
	dead, stranger := opening("a1"), closing("b1")
	r.send(r.forge(dead, "Position", "box:1"),
		r.forge(closing("a2"), "Position", "box:2", "After", openedTopic+"="+dead.ID),
		r.forge(stranger, "Position", "box:3", "After", openedTopic+"="+dead.ID))
	release := r.broker.hold(openedTopic)
	r.run(c)
	r.await(parkedSQL, "waiting/0 waiting/0")
	release()
	r.await(`SELECT count(*)::text FROM parked WHERE aggregate_id = 'a' AND awaited_topic IS NULL`, "2")
	// The predecessor's end is not sure to wake an event of another aggregate.
	r.await(`SELECT DISTINCT event_id FROM made_due`, stranger.ID)
	broken.Store("")
	r.replay(dead.ID)
	r.await(effectsSQL, "a1 a2 b1")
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

func TestACycleMakesOneDeadLetterThatAReplayRuns(t *testing.T) {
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
			r.await(`SELECT DISTINCT cause FROM parked WHERE state = 'dead'`, "header After is cyclic: the event would wait for itself")
			testenv.Eventually(t, "replays to finish the ring", func() bool {
				for id := range strings.FieldsSeq(r.query(`SELECT event_id FROM parked WHERE state = 'dead'`)) {
					r.replay(id)
				}
				return r.query(`SELECT count(*)::text FROM effects`) == fmt.Sprint(len(ring.labels))
			})
			r.expect(parkedSQL, "")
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
	r.await(parkedSQL, "dead/1 dead/0 waiting/0")

	upgraded := r.doors(inbox.Config{Retry: oneAttempt}, broken)
	inbox.Handle(upgraded, recording[openedV2](nil))
	r.run(upgraded)
	r.replay(second.ID)
	r.await(`SELECT waits_for FROM parked WHERE outbox_row > 1 AND waits_for IS NOT NULL ORDER BY outbox_row`, first.ID+" "+second.ID)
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
	r.await(parkedSQL, "dead/1")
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
	r.await(parkedSQL, "waiting/0")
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
	r.expect(`SELECT DISTINCT count(*)::text FROM parked GROUP BY waits_for`, "1")
	r.run(r.doors(inbox.Config{}, nil))
	release()
	r.await(effectsSQL, strings.Join(want, " "))
	r.expect(parkedSQL, "")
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
	r.await(parkedSQL, "dead/1")
	r.add(opening("a2"))
	r.await(parkedSQL, "dead/1 retrying/0")
	r.add(closing("a3"))
	r.await(parkedSQL, "dead/1 retrying/0 waiting/0")
	open()
	r.await(`SELECT coalesce(waits_for, '') FROM parked WHERE state = 'waiting'`, first.ID)
	r.expect(effectsSQL, "a2")
}

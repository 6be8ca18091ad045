package inbox_test

import (
	"context"
	"errors"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

var errDown = errors.New("the provider is down")

func TestThroughAProvidersOutageNothingDiesAndOneProbeGoesAtATime(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		const events = 200
		r := newRig(t, closedTopic)
		r.createTopics(4, openedTopic)
		var (
			all, probes provider
			up, wasHeld atomic.Bool
			lastProbe   atomic.Value
		)
		send := func(ctx context.Context, label string) error {
			switch {
			case up.Load():
				return nil
			case !wasHeld.Load():
				return dlq.Unavailable(errDown, 0)
			}
			if lastProbe.Swap(label) == label {
				t.Errorf("%s was the probe twice in a row, though others waited", label)
			}
			return probes.serve(func(context.Context, string) error {
				time.Sleep(50 * time.Millisecond)
				return dlq.Unavailable(errDown, 100*time.Millisecond)
			})(ctx, label)
		}
		for range 2 {
			c := r.consumer(patient)
			handle[opened](c, k, all.serve(send))
			handle[closed](c, inTransaction, nil)
			r.run(c)
		}
		r.add(spread(events, "a", opening)...)
		// What began before the hold has ended once all is stored, and a probe has failed.
		r.consumed(openedTopic)
		r.await(`SELECT handler || ': ' || reason FROM holds WHERE failures > 0`, openedTopic+": "+errDown.Error())
		wasHeld.Store(true)
		r.add(spread(20, "b", closing)...)
		r.awaitEffects("b", 20)
		testenv.Eventually(t, "ten probes", func() bool { return probes.begun() >= 10 })
		if _, _, most := probes.count(); most != 1 || all.begun() > events/2+probes.begun() {
			t.Errorf("the provider saw %d calls, and %d probes at once", all.begun(), most)
		}
		r.expect(`SELECT count(*) || ' with ' || sum(attempts) FROM stored_events`, "200 with 0")

		up.Store(true)
		r.awaitEffects("a", events)
		r.expect(`SELECT kind FROM holds`, "")
	})
}

func TestAnEventThatAloneIsUnavailableDoesNotHoldTheRest(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		c := r.consumer(inbox.Config{})
		handle[opened](c, k, func(_ context.Context, label string) error {
			if label == "x/1" {
				return dlq.Unavailable(errDown, 0)
			}
			return nil
		})
		r.run(c)
		r.add(opening("x/1"))
		// With nothing else to try, it cannot be told from an outage.
		r.await(`SELECT (failures > 0)::text FROM holds`, "true")
		r.await(storedSQL, "retrying/0")
		r.add(spread(20, "a", opening)...)
		r.awaitEffects("a", 20)
		r.await(storedSQL, "dead/3")
		r.expect(`SELECT kind FROM holds`, "")
	})
}

func TestAnUnavailableThatNamesAWaitNeverSpendsAnAttempt(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		var calls atomic.Int64
		c := r.consumer(patient)
		// As a partner that takes a few, and answers 429 to the rest.
		handle[opened](c, k, func(context.Context, string) error {
			if calls.Add(1)%3 != 0 {
				return dlq.Unavailable(errDown, 10*time.Millisecond)
			}
			return nil
		})
		r.run(c)
		r.add(spread(40, "a", opening)...)
		r.awaitEffects("a", 40)
	})
}

func TestEventsThatAreAlwaysUnavailableDoNotHoldThoseThatFollow(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		c := r.consumer(inbox.Config{Retry: dlq.Retry{Attempts: 1000}})
		handle[opened](c, k, func(_ context.Context, label string) error {
			if label[0] == 'x' {
				return dlq.Unavailable(errDown, 0)
			}
			return nil
		})
		r.run(c)
		r.add(spread(10, "x", opening)...)
		r.await(`SELECT (failures > 0)::text FROM holds`, "true")
		r.add(spread(100, "a", opening)...)
		r.awaitEffects("a", 100)
	})
}

func TestTheNextProbeDoesNotWaitForALongJob(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.exec(`INSERT INTO holds (group_name, kind, handler, until, reason) VALUES ('lights', 'outage', $1, now(), 'down')`, openedTopic)
	var p provider
	c := r.consumer(patient)
	handle[opened](c, asJob, p.serve(func(ctx context.Context, label string) error {
		if label == "long/1" {
			return hang(ctx, label)
		}
		return nil
	}))
	r.run(c)
	r.add(opening("long/1"))
	p.awaitRunning(t, 1)
	r.add(spread(10, "a", opening)...)
	r.awaitEffects("a", 10)
	r.expect(`SELECT kind FROM holds`, "")
}

func TestAnOutageMakesNoDeadLetterHoweverItsHoldEnds(t *testing.T) {
	t.Parallel()
	for name, first := range map[string]error{"lapsed": dlq.Unavailable(errDown, 0), "only words": errors.New("unavailable: said a plain error")} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic)
			var p provider
			c := r.consumer(inbox.Config{Retry: dlq.Retry{Attempts: 2, Initial: time.Millisecond}})
			handle[opened](c, asJob, p.serve(func(context.Context, string) error {
				if p.begun() == 1 {
					return first
				}
				return dlq.Unavailable(errDown, 0)
			}))
			r.run(c)
			r.add(opening("a1"))
			for calls := 2; calls <= 5; calls++ {
				testenv.Eventually(t, "another call", func() bool { return p.begun() >= calls })
				r.await(`WITH lapsed AS (DELETE FROM holds RETURNING kind) TABLE lapsed`, "outage")
			}
			r.expect(`SELECT (attempts < 2 AND state <> 'dead')::text FROM failures`, "true")
		})
	}
}

func TestASnoozeSpendsNoAttemptAndHoldsBackItsAggregate(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		const naps, nap = 4, 100 * time.Millisecond
		r := newRig(t, openedTopic)
		var p provider
		c := r.consumer(patient)
		c.OnFailure(func(_ context.Context, f inbox.Failure) { t.Errorf("OnFailure heard of %v", f.Err) })
		handle[opened](c, k, func(ctx context.Context, label string) error {
			switch label {
			case "b1":
				return dlq.Snooze(time.Hour)
			case "a1":
				if _ = p.serve(nil)(ctx, label); p.begun() <= naps && inbox.Attempt(ctx) == 1 {
					return dlq.Snooze(nap)
				}
			}
			return nil
		})
		r.run(c)
		r.add(opening("a1"), opening("a2"), opening("b1"), opening("b2"), opening("c1"))
		r.await(effectsSQL, "a1 a2 c1")
		r.await(storedSQL, "snoozed/0 waiting/0")
		if p.expectCalls(t, naps+1); p.began[len(p.began)-1].Sub(p.began[0]) < naps*nap {
			t.Errorf("the calls came at %v", p.began)
		}
	})
}

func TestAPauseHoldsOnAllReplicasAndAcrossRestartsAndKeepsOrder(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t)
		r.createTopics(4, openedTopic, closedTopic)
		var p provider
		start := func() (stop func()) {
			c := r.consumer(inbox.Config{Retry: oneAttempt})
			handle[opened](c, k, p.serve(nil))
			handle[closed](c, inTransaction, nil)
			return r.run(c)
		}
		stop := start()
		start()
		resume := r.pause(openedTopic)
		r.add(spread(20, "a", opening)...)
		r.add(closing("b/1"), opening("b/2"), closing("b/3"), opening("b/4"))
		r.consumed(openedTopic, closedTopic)
		r.awaitEffects("b", 1)
		stop()
		start()
		r.add(spread(20, "c", opening)...)
		r.consumed(openedTopic)

		resumeGroup := r.pause("")
		r.add(closing("d/1"))
		r.consumed(closedTopic)
		r.expect(effectsSQL, "b/1")
		resumeGroup()
		r.awaitEffects("d", 1)
		p.expectCalls(t, 0)
		resume()
		r.awaitEffects("", 45)
	})
}

func TestASuccessDoesNotLiftAPause(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var p provider
	wait, open := gate(t)
	c := r.consumer(patient)
	handle[opened](c, asJob, p.serve(func(ctx context.Context, label string) error {
		if p.begun() == 1 {
			return dlq.Unavailable(errDown, time.Millisecond)
		}
		return wait(ctx, label)
	}))
	r.run(c)
	r.add(opening("a1"))
	testenv.Eventually(t, "a probe", func() bool { return p.begun() == 2 })
	r.pause(openedTopic)
	open()
	r.await(`SELECT kind FROM holds`, "pause")
	r.add(opening("b1"))
	r.consumed(openedTopic)
	r.await(effectsSQL, "a1")
	p.expectCalls(t, 2)
}

func TestAProbeThatSaysNothingOfTheProviderDoesNotProlongItsOutage(t *testing.T) {
	t.Parallel()
	for name, answer := range map[string]error{
		"snoozed": dlq.Snooze(time.Hour), "refused": dlq.Permanent(errors.New("no such number")), "failed": errors.New("no luck"),
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			r := newRig(t, openedTopic)
			// A long outage has just ended, so another failed probe would cost half a minute.
			r.exec(`INSERT INTO holds (group_name, kind, handler, until, reason, failures) VALUES ('lights', 'outage', $1, now(), 'down', 20)`, openedTopic)
			var p provider
			c := r.consumer(patient)
			handle[opened](c, asJob, p.serve(func(context.Context, string) error {
				if p.begun() <= 5 {
					return answer
				}
				return nil
			}))
			r.run(c)
			r.add(spread(10, "a", opening)...)
			r.awaitEffects("a", 5)
			r.await(`SELECT kind FROM holds`, "")
		})
	}
}

func TestAnOutageThatNothingProbesLapses(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	r.exec(`INSERT INTO holds (group_name, kind, handler, until, reason) VALUES
		('lights', 'outage', 'removed', now() - interval '6 minutes', ''), ('lights', 'outage', 'recent', now(), '')`)
	c := r.consumer(inbox.Config{})
	handle[opened](c, asJob, nil)
	r.run(c)
	r.await(`SELECT handler FROM holds`, "recent")
}

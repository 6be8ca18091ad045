package inbox_test

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
)

// window is far more events than a handler has in memory.
const window = 1200

// knocked shares its topic with opened.
type knocked struct{ step }

func (knocked) Spec() event.Spec {
	return event.Spec{Type: "door.knocked", Topic: openedTopic, Version: "1", Publisher: "doors"}
}

func knocking(name string) event.Event[knocked] { return event.New(knocked{step{name}}) }

func TestAHangingHandlerStarvesNoOther(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic, closedTopic)
		wait, open := gate(t)
		var p provider
		c := r.consumerOn(r.poolOf(4), patient)
		handle[opened](c, k, p.serve(wait))
		handle[closed](c, inTransaction, nil)
		handle[knocked](c, inTransaction, nil)
		r.run(c)
		r.flood(openedTopic, spread(window, "a", opening))
		r.add(spread(20, "b", closing)...)
		r.add(spread(20, "c", knocking)...)
		r.awaitEffects("b", 20)
		r.awaitEffects("c", 20)
		open()
		r.awaitEffects("a", window)
		p.expectCalls(t, window)
	})
}

func TestTransactionsThatHangLeaveAConnectionForComplete(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	var p provider
	c := r.consumerOn(r.poolOf(4), patient)
	handle[opened](c, inTransaction, p.serve(hang))
	handle[closed](c, asJob, nil)
	r.run(c)
	r.add(spread(10, "a", opening)...)
	p.awaitRunning(t, 2)
	r.add(spread(10, "b", closing)...)
	r.awaitEffects("b", 10)
}

func TestAHotAggregateDoesNotBlockItsPartition(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		hurry := make(chan struct{})
		c := r.consumer(patient)
		handle[opened](c, k, func(_ context.Context, label string) error {
			if label[0] == 'h' {
				select {
				case <-hurry:
				case <-time.After(time.Second):
				}
			}
			return nil
		})
		r.run(c)
		r.flood(openedTopic, chain(window, "hot", opening))
		r.add(spread(20, "b", opening)...)
		r.awaitEffects("b", 20)
		close(hurry)
		r.awaitEffects("hot", window)
	})
}

func TestAHandlersOptionsAreItsOwn(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic, closedTopic)
		var p provider
		c := r.consumer(inbox.Config{})
		handle[opened](c, k, p.serve(hang),
			inbox.Timeout(300*time.Millisecond), inbox.Retry(dlq.Retry{Attempts: 2, Initial: time.Millisecond}), inbox.Concurrency(2))
		handle[closed](c, k, func(context.Context, string) error { return errors.New("no luck") })
		r.run(c)
		r.add(opening("a"), opening("b"), opening("c"), opening("d"), closing("e"))
		r.await(storedSQL, "dead/2 dead/2 dead/2 dead/2 dead/3")
		r.expectError("a", "timed out after 300ms")
		if _, _, most := p.count(); most > 2 {
			t.Errorf("%d calls ran at once", most)
		}
	})
}

func TestARateIsTheWholeGroups(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		const events, n, per = 24, 6, time.Second
		r := newRig(t)
		r.createTopics(4, openedTopic)
		var p provider
		for range 2 {
			c := r.consumer(patient)
			handle[opened](c, k, nil, inbox.RateLimit(n, per))
			c.Use(p.wrapper)
			r.run(c)
		}
		r.add(spread(events, "a", opening)...)
		r.awaitEffects("a", events)
		p.expectCalls(t, events)
		for i := range p.began[n:] {
			if span := p.began[i+n].Sub(p.began[i]); span < per {
				t.Errorf("calls %d to %d began within %s", i, i+n, span)
			}
		}
	})
}

func TestWaitingForARateHoldsNothingAndOutlastsARestart(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		start := func() (stop func()) {
			config := patient
			config.Concurrency, config.StopTimeout = 1, time.Minute
			c := r.consumerOn(r.poolOf(2), config)
			handle[opened](c, k, nil, inbox.RateLimit(3, time.Hour))
			inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[knocked]) error {
				return effect(ctx, tx, "lights", e.Payload.Name)
			})
			return r.run(c)
		}
		stop := start()
		r.add(spread(50, "a", opening)...)
		r.add(knocking("b/1"))
		r.awaitEffects("b", 1)
		r.consumed(openedTopic)
		r.awaitEffects("a", 3)
		stop()
		start()
		r.add(opening("a99/1"), knocking("b/2"))
		r.consumed(openedTopic)
		r.awaitEffects("b", 2)
		r.expect(`SELECT count(*) || ' with ' || sum(attempts) FROM stored_events`, "48 with 0")
	})
}

func TestAChangedRateHoldsAtOnce(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	start := func(per time.Duration) (stop func()) {
		c := r.consumer(patient)
		handle[opened](c, asJob, nil, inbox.RateLimit(2, per))
		return r.run(c)
	}
	stop := start(time.Hour)
	r.add(spread(6, "a", opening)...)
	r.awaitEffects("a", 2)
	stop()
	start(time.Second)
	r.awaitEffects("a", 6)
}

func TestALongBacklogStaysInKafkaUnlessItsHandlerIsPaused(t *testing.T) {
	t.Parallel()
	const events = 20_000
	r := newRig(t, openedTopic)
	backlog := make([]event.Any, events)
	for i := range backlog {
		backlog[i] = opening(fmt.Sprintf("a%d/%05d", i%1000, i))
	}
	r.flood(openedTopic, backlog)
	c := r.consumer(patient)
	handle[opened](c, asJob, hang)
	r.run(c)
	const storedEvents = `SELECT count(*)::text FROM events`
	r.await(`SELECT (count(*) >= 10000)::text FROM events`, "true")
	// Several heartbeats later, reading has stopped.
	r.await(`SELECT (seen_at > (SELECT max(stored_at) + interval '3 s' FROM events))::text FROM replicas`, "true")
	if stored, _ := strconv.Atoi(r.query(storedEvents)); stored > 15_000 {
		t.Errorf("%d events are stored", stored)
	}
	r.pause(openedTopic)
	r.await(storedEvents, fmt.Sprint(events))
}

func TestEventsBehindAHangingHandlersDoNotHideTheRestOfTheirTopic(t *testing.T) {
	t.Parallel()
	const aggregates = 200
	r := newRig(t, openedTopic, closedTopic)
	wait, open := gate(t)
	var p provider
	c := r.consumerOn(r.poolOf(4), patient)
	handle[opened](c, inTransaction, p.serve(wait))
	handle[closed](c, inTransaction, nil)
	r.add(spread(aggregates, "a", opening)...)
	r.run(c)
	p.awaitRunning(t, 2)
	var later []event.Any
	for n := range window {
		later = append(later, closing(fmt.Sprintf("a%d/%d", n%aggregates, 2+n/aggregates)))
	}
	r.add(later...)
	r.add(spread(20, "b", closing)...)
	r.awaitEffects("b", 20)
	open()
	r.awaitEffects("a", aggregates+window)
}

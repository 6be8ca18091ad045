package inbox_test

import (
	"context"
	"strings"
	"testing"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestAStopStartsNothingAndLetsRunningHandlersCommit(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		var p provider
		wait, open := gate(t)
		config := patient
		config.StopTimeout = time.Hour
		c := r.consumer(config)
		handle[opened](c, k, p.serve(wait), inbox.Concurrency(2))
		stop := r.run(c)
		r.add(opening("a1"), opening("b1"), opening("a2"), opening("c1"))
		p.awaitRunning(t, 2)
		go stop()
		testenv.Eventually(t, "the stop to begin", func() bool {
			err := c.Health(t.Context())
			return err != nil && strings.Contains(err.Error(), "stopping")
		})
		open()
		stop()
		p.expectCalls(t, 2)
		r.expect(`SELECT count(*)::text FROM effects`, "2")

		r.run(c)
		r.await(effectsSQL, "a1 a2 b1 c1")
		p.expectCalls(t, 4)
	})
}

func TestWhatAStopCancelsSpendsNoAttemptAndIsFreeAtOnce(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		r := newRig(t, openedTopic)
		var p provider
		config := patient
		config.StopTimeout = 50 * time.Millisecond
		// More often than an event may crash.
		for range 4 {
			c := r.consumer(config)
			handle[opened](c, k, p.serve(hang))
			stop := r.run(c)
			if p.begun() == 0 {
				r.add(opening("a1"), opening("a2"), opening("b1"))
			}
			p.awaitRunning(t, 2)
			stop()
			r.expect(`SELECT event_id FROM failures UNION ALL SELECT state FROM queues WHERE state <> 'ready' UNION ALL SELECT replica_id FROM replicas`, "")
		}
		c := r.consumer(config)
		handle[opened](c, k, nil)
		r.run(c)
		r.await(effectsSQL, "a1 a2 b1")
	})
}

func TestRebalancesInterruptNoHandler(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		const events = 16
		r := newRig(t)
		r.createTopics(8, openedTopic)
		var p provider
		wait, open := gate(t)
		config := patient
		config.Concurrency = 2 * events
		c := r.consumerOn(r.poolOf(events+2), config)
		handle[opened](c, k, p.serve(wait))
		r.run(c)
		r.add(spread(events, "a", opening)...)
		p.awaitRunning(t, events)
		for range 3 {
			peer := r.consumer(patient)
			handle[opened](peer, k, p.serve(nil))
			stop := r.run(peer)
			testenv.Eventually(t, "the peer to have partitions", func() bool { return r.sharing() == 2 })
			stop()
		}
		open()
		r.awaitEffects("a", events)
		r.consumed(openedTopic)
		p.expectCalls(t, events)
	})
}

func TestARollingDeployCallsEachHandlerOnce(t *testing.T) {
	forEachKind(t, func(t *testing.T, k kind) {
		const rounds, perRound = 3, 100
		r := newRig(t)
		r.createTopics(6, openedTopic)
		var p provider
		start := func() (stop func()) {
			c := r.consumer(inbox.Config{Retry: oneAttempt, StopTimeout: time.Minute})
			handle[opened](c, k, p.serve(func(ctx context.Context, _ string) error {
				time.Sleep(150 * time.Millisecond)
				return ctx.Err()
			}), inbox.Concurrency(4))
			return r.run(c)
		}
		stopOld := start()
		for round := range rounds {
			r.add(spread(perRound, string(rune('a'+round)), opening)...)
			testenv.Eventually(t, "calls under way", func() bool { return p.begun() > round*perRound/4 })
			stopNew := start()
			testenv.Eventually(t, "the new replica to have partitions", func() bool { return r.sharing() == 2 })
			stopOld()
			stopOld = stopNew
		}
		r.awaitEffects("", rounds*perRound)
		p.expectCalls(t, rounds*perRound)
	})
}

// sharing counts the group's members that have partitions.
func (r *rig) sharing() (n int) {
	r.t.Helper()
	client, err := kgo.NewClient(kgo.SeedBrokers(testenv.Kafka(r.t)...))
	testenv.Check(r.t, err)
	defer client.Close()
	groups, _ := kadm.NewClient(client).DescribeGroups(r.t.Context(), r.broker.prefix+"lights")
	for _, member := range groups[r.broker.prefix+"lights"].Members {
		if assigned, ok := member.Assigned.AsConsumer(); ok && len(assigned.Topics) > 0 {
			n++
		}
	}
	return n
}

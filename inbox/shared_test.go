package inbox_test

import (
	"context"
	"fmt"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// sharers starts two groups. Each has a job for both types, and all four get the option.
func (r *rig) sharers(do work, shared inbox.Option) {
	for _, group := range []string{"lights", "alarm"} {
		config := patient
		config.Group = group
		c := r.consumer(config)
		handle[opened](c, asJob, do, shared)
		handle[closed](c, asJob, do, shared)
		r.run(c)
	}
}

func TestSharedHandlersHaveOneRateAcrossGroups(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	var p provider
	r.sharers(p.serve(nil), inbox.Shared("sms", inbox.RateLimit(5, time.Hour)))
	r.add(append(spread(10, "a", opening), spread(10, "b", closing)...)...)
	r.await(`SELECT count(*)::text FROM effects`, "5")
	r.await(`SELECT count(*)::text FROM events`, "35")
	r.heartbeats()
	p.expectCalls(t, 5)
}

func TestSharedHandlersHaveOneConcurrencyInAProcess(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	var p provider
	wait, open := gate(t)
	r.sharers(p.serve(wait), inbox.Shared("sms", inbox.Concurrency(3)))
	r.add(append(spread(10, "a", opening), spread(10, "b", closing)...)...)
	r.await(`SELECT count(*)::text FROM events`, "40")
	p.awaitRunning(t, 3)
	open()
	r.await(`SELECT count(*)::text FROM effects`, "40")
	if _, _, most := p.count(); most != 3 {
		t.Errorf("%d calls ran at once", most)
	}
}

func TestSharedHandlersHaveOneOutage(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	var (
		p  provider
		up atomic.Bool
	)
	r.sharers(p.serve(func(context.Context, string) error {
		if up.Load() {
			return nil
		}
		return dlq.Unavailable(errDown, time.Hour)
	}), inbox.Shared("sms"))
	r.add(opening("a/1"))
	r.await(`SELECT group_name || ':' || handler FROM holds`, ":sms")
	r.heartbeats()
	calls := p.begun()
	r.add(spread(10, "b", closing)...)
	r.await(`SELECT count(*)::text FROM events`, "22")
	r.heartbeats()
	p.expectCalls(t, calls)

	up.Store(true)
	r.exec(`UPDATE holds SET until = now()`)
	r.await(`SELECT count(*)::text FROM effects`, "22")
	r.expect(`SELECT kind FROM holds`, "")
}

func TestTwoDefinitionsOfASharedNameInAProcessAreRefused(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	sms := func(calls int) inbox.Option { return inbox.Shared("sms", inbox.RateLimit(calls, time.Hour)) }
	one := r.consumer(patient)
	handle[opened](one, asJob, nil, sms(1))
	handle[closed](one, asJob, nil, sms(2))
	mentions(t, one.Run(t.Context(), r.broker), `Shared("sms") has two definitions`)

	group := func(name string, calls int) *inbox.Consumer {
		c := r.consumer(inbox.Config{Group: name})
		handle[opened](c, asJob, nil, sms(calls))
		return c
	}
	stop := r.run(group("lights", 1))
	mentions(t, group("alarm", 2).Run(t.Context(), r.broker), `Shared("sms") has two definitions`)
	r.expect(`SELECT calls::text FROM rates`, "1")

	// As in a deploy, the latest holds once the other has gone.
	stop()
	r.run(group("lights", 2))
	r.expect(`SELECT calls::text FROM rates`, "2")
}

func TestMistakesWithSharedAreNamed(t *testing.T) {
	t.Parallel()
	r := newRig(t)
	rate := inbox.RateLimit(1, time.Second)
	for i, mistake := range []struct {
		opts []inbox.Option
		want string
	}{
		{[]inbox.Option{inbox.Shared("")}, "the name given to Shared is empty"},
		{[]inbox.Option{rate, inbox.Shared("a")}, "put it inside Shared"},
		{[]inbox.Option{inbox.Shared("a"), rate}, "put it inside Shared"},
		{[]inbox.Option{inbox.Shared("a"), inbox.Shared("b")}, "want one"},
		{[]inbox.Option{inbox.Shared("a", inbox.Shared("b"))}, "want one"},
		{[]inbox.Option{inbox.Linger(time.Second)}, "Linger is an option of HandleJobBatch and HandleBatch only"},
	} {
		c := r.consumer(inbox.Config{Group: fmt.Sprint("group", i)})
		handle[opened](c, asJob, nil, mistake.opts...)
		ctx, cancel := context.WithTimeout(t.Context(), testenv.Patience)
		mentions(t, c.Run(ctx, nil), mistake.want)
		cancel()
	}
}

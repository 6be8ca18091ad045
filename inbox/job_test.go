package inbox_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestTwentyFiveJobsRunAtOnceOnAPoolOfTwo(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var p provider
	wait, open := gate(t)
	c := r.consumerOn(r.poolOf(2), patient)
	handle[opened](c, asJob, p.serve(wait))
	r.run(c)
	r.add(spread(40, "a", opening)...)
	p.awaitRunning(t, 25)
	r.consumed(openedTopic)
	r.expect(`SELECT count(*)::text FROM running_jobs`, "25")
	testenv.Check(t, c.Health(t.Context()))
	open()
	r.awaitEffects("a", 40)
	if begun, _, most := p.count(); begun != 40 || most != 25 {
		t.Errorf("there were %d calls, and %d at once", begun, most)
	}
	r.expect(`SELECT event_id FROM events UNION ALL SELECT event_id FROM failures`, "")
}

func TestAJobHoldsBackItsAggregateDiesAndIsReplayedWithItsSteps(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	var (
		uploads, calls atomic.Int64
		mended         atomic.Bool
	)
	c := r.consumer(inbox.Config{})
	inbox.HandleJob(c, func(ctx context.Context, _ event.Event[opened]) error {
		n, err := inbox.Step(ctx, "upload", func(context.Context) (int64, error) { return uploads.Add(1), nil })
		if want := int(calls.Add(1)-1)%3 + 1; err != nil || n != 1 || inbox.Attempt(ctx) != want {
			t.Errorf("attempt %d, want %d: the step gave %d, %v", inbox.Attempt(ctx), want, n, err)
		}
		_, err = inbox.Step(ctx, "notify", func(context.Context) (struct{}, error) {
			if !mended.Load() {
				return struct{}{}, errors.New("no luck")
			}
			return struct{}{}, nil
		})
		return err
	})
	handle[closed](c, inTransaction, nil)
	r.run(c)
	first := opening("a1")
	first.ID = "first"
	r.add(first, closing("a2"), closing("b1"))
	r.await(storedSQL, "dead/3 waiting/0")
	r.await(effectsSQL, "b1")
	r.expect(`SELECT cause FROM stored_events WHERE state = 'dead'`, "step notify: no luck")

	mended.Store(true)
	r.replay("first")
	r.await(effectsSQL, "a2 b1")
	r.expect(`SELECT outcome FROM inbox WHERE event_id = 'first'`, "handled")
	r.expect(`SELECT event_id FROM steps`, "")
}

func TestCompleteCommitsWritesAndEventsWithTheClaimOrNotAtAll(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	c := r.consumer(inbox.Config{})
	var calls atomic.Int64
	inbox.HandleJob(c, func(ctx context.Context, _ event.Event[opened]) error {
		calls.Add(1)
		err := inbox.Complete(ctx, func(tx pgx.Tx) error {
			if err := errors.Join(effect(ctx, tx, "lights", "a1"), r.box.Add(ctx, tx, closing("a2"))); err != nil || inbox.Attempt(ctx) > 1 {
				return err
			}
			return errors.New("not yet")
		})
		if err != nil {
			return err
		}
		if err := completeWith(ctx, "again"); err == nil || !strings.Contains(err.Error(), "must come last") {
			t.Errorf("a second Complete gave %v", err)
		}
		return errors.New("too late to matter")
	})
	inbox.Handle(c, func(ctx context.Context, tx pgx.Tx, e event.Event[closed]) error {
		return effect(ctx, tx, "lights", "a2 after "+e.CausationID)
	})
	r.run(c)
	first := opening("a1")
	first.ID = "first"
	r.add(first)
	r.await(effectsSQL, "a1 a2 after first")
	r.expect(storedSQL, "")
	if calls.Load() != 2 || r.size(closedTopic) != 1 {
		t.Errorf("%d calls published %d events", calls.Load(), r.size(closedTopic))
	}
}

func TestStepAndCompleteNameTheirMisuse(t *testing.T) {
	t.Parallel()
	refuse := func(context.Context) (int, error) { t.Error("the step ran"); return 0, nil }
	_, stepErr := inbox.Step(t.Context(), "outside", refuse)
	for _, err := range []error{stepErr, inbox.Complete(t.Context(), func(pgx.Tx) error { t.Error("write ran"); return nil })} {
		if err == nil || !strings.Contains(err.Error(), "HandleJob") {
			t.Errorf("outside a job, the error is %v", err)
		}
	}

	step := func(name string, result func() (string, error)) work {
		return func(ctx context.Context, _ string) error {
			_, err := inbox.Step(ctx, name, func(context.Context) (string, error) { return result() })
			return err
		}
	}
	huge := func() (string, error) { return strings.Repeat("x", 1<<20), nil }
	text := func() (string, error) { return "text", nil }
	ways := map[string]struct {
		do    work
		cause string
	}{
		"a": {step("", huge), "the name has 0 bytes"},
		"b": {step("huge", huge), "want at most 1048576"},
		"c": {func(ctx context.Context, _ string) error {
			_, err := inbox.Step(ctx, "channel", func(context.Context) (chan int, error) { return nil, nil }) //nolint:nilnil // a result that JSON lacks
			return err
		}, "cannot be stored"},
		"d": {func(ctx context.Context, label string) error {
			if inbox.Attempt(ctx) == 1 {
				return errors.Join(step("odd \x00\xff", text)(ctx, label), errors.New("again"))
			}
			_, err := inbox.Step(ctx, "odd \x00\xff", refuse)
			return err
		}, "give the step a new name"},
		// It is a dead letter even if the job ignores the error.
		"f": {func(ctx context.Context, label string) error {
			for range 3 {
				_ = step("notify", text)(ctx, label)
			}
			return nil
		}, `step "notify" is used twice`},
		"g": {func(ctx context.Context, label string) error {
			_, _ = step("notify", text)(ctx, label), step("notify", text)(ctx, label)
			return completeWith(ctx, label)
		}, `step "notify" is used twice`},
	}
	r := newRig(t, openedTopic, closedTopic)
	c := r.consumer(inbox.Config{})
	handle[opened](c, asJob, func(ctx context.Context, label string) error { return ways[label].do(ctx, label) })
	handle[closed](c, inTransaction, completeWith)
	r.run(c)
	r.add(opening("a"), opening("b"), opening("c"), opening("d"), closing("e"), opening("f"), opening("g"))
	r.await(storedSQL, "dead/1 dead/1 dead/1 dead/2 dead/1 dead/1 dead/1")
	for label, way := range ways {
		r.expectError(label, way.cause)
	}
	r.expectError("e", "HandleJob")
}

func TestAStepThatFailedMayBeTriedAgainInTheSameCall(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(patient)
	handle[opened](c, asJob, func(ctx context.Context, _ string) (err error) {
		for _, answer := range []error{errDown, nil} {
			_, err = inbox.Step(ctx, "send", func(context.Context) (int, error) { return 1, answer })
		}
		return err
	})
	r.run(c)
	r.add(opening("a1"))
	r.await(effectsSQL, "a1")
}

func TestAJobThatIgnoresAFailedCompleteHasFailed(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	c := r.consumer(inbox.Config{})
	inbox.HandleJob(c, func(ctx context.Context, e event.Event[opened]) error {
		_ = inbox.Complete(ctx, func(pgx.Tx) error { return errors.New("no luck") })
		if e.Payload.Name == "b1" {
			return completeWith(ctx, "b1")
		}
		return nil
	})
	r.run(c)
	r.add(opening("a1"), opening("b1"))
	r.await(storedSQL, "dead/3")
	r.expectError("a", "its Complete had failed: no luck")
	r.expect(effectsSQL, "b1")
}

func TestAJobThatIgnoresItsTimeoutKeepsItsLeaseUntilItReturns(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var p provider
	wait, open := gate(t)
	c := r.consumer(inbox.Config{})
	inbox.HandleJob(c, func(ctx context.Context, e event.Event[opened]) error {
		return p.serve(func(ctx context.Context, label string) error {
			if label == "a1" && inbox.Attempt(ctx) == 1 {
				return errors.Join(wait(context.WithoutCancel(ctx), label), errDown)
			}
			_, err := r.pool.Exec(context.WithoutCancel(ctx), `INSERT INTO effects (grp, label) VALUES ('lights', $1)`, label)
			return err
		})(ctx, e.Payload.Name)
	}, inbox.Timeout(100*time.Millisecond))
	r.run(c)
	r.add(opening("a1"), opening("a2"))
	r.await(`SELECT (timeout_at < now() - interval '3 s')::text FROM running_jobs`, "true")
	p.expectCalls(t, 1)
	open()
	r.await(effectsSQL, "a1 a2")
	if _, _, most := p.count(); most != 1 {
		t.Errorf("%d calls ran at once", most)
	}
}

func TestARawJobGetsEveryTopicOfItsPatternInOrder(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic, closedTopic)
	c := r.consumerOn(r.poolOf(2), inbox.Config{})
	inbox.HandleRawJob(c, []string{"door.*"}, func(ctx context.Context, e inbox.Raw) error {
		topic, err := inbox.Step(ctx, "topic", func(context.Context) (string, error) { return e.Record.Topic, nil })
		if err != nil || inbox.Attempt(ctx) == 1 {
			return errors.Join(err, errDown)
		}
		return completeWith(ctx, topic)
	})
	r.run(c)
	r.add(closing("a1"), opening("a2"), closing("a3"))
	r.await(effectsSQL, "door.closed door.opened door.closed")
}

// expectError checks the last error of an aggregate's only failed event.
func (r *rig) expectError(aggregate, want string) {
	r.t.Helper()
	got := r.query(`SELECT encode(errors[cardinality(errors)], 'escape') FROM stored_events WHERE cardinality(errors) > 0 AND aggregate_id = '` + aggregate + `'`)
	if !strings.Contains(got, want) {
		r.t.Errorf("%s failed with %q, want %q", aggregate, got, want)
	}
}

func TestAJobThatLosesItsLeaseIsCancelledAndRecordsNothing(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var p provider
	late := make(chan error, 2)
	c := r.consumer(patient)
	inbox.HandleJob(c, func(ctx context.Context, _ event.Event[opened]) error {
		return p.serve(func(ctx context.Context, label string) error {
			if p.begun() > 1 {
				return completeWith(ctx, "second")
			}
			<-ctx.Done()
			ctx = context.WithoutCancel(ctx)
			_, err := inbox.Step(ctx, "late", func(context.Context) (int, error) { return 1, nil })
			late <- err
			late <- completeWith(ctx, label)
			return dlq.Permanent(errors.New("too late to matter"))
		})(ctx, "first")
	}, inbox.Concurrency(1))
	r.run(c)
	r.add(opening("a1"))
	p.awaitRunning(t, 1)
	r.exec(`SELECT inbox_release(replica_id, ARRAY[lease]) FROM queues`)
	r.await(effectsSQL, "second")
	for range 2 {
		if err := <-late; err == nil || !strings.Contains(err.Error(), "lost its lease") {
			t.Errorf("a write without the lease gave %v", err)
		}
	}
}

func TestARunningJobRefusesAReplayAndEndsBeforeItsDiscard(t *testing.T) {
	t.Parallel()
	r := newRig(t, openedTopic)
	var p provider
	c := r.consumer(patient)
	handle[opened](c, asJob, func(ctx context.Context, label string) error {
		if label == "a1" {
			return p.serve(hang)(ctx, label)
		}
		if _, running, _ := p.count(); running > 0 {
			t.Error("a successor runs beside the discarded job")
		}
		return nil
	})
	r.run(c)
	first := opening("a1")
	first.ID = "first"
	r.add(first, opening("a2"))
	p.awaitRunning(t, 1)
	if err := r.deadLetters().Replay(t.Context(), byOperator, "first"); err == nil || !strings.Contains(err.Error(), "running") {
		t.Errorf("the replay of a running job gave %v", err)
	}
	r.discard("first")
	r.await(effectsSQL, "a2")
	p.expectCalls(t, 1)
}

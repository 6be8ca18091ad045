package inbox_test

import (
	"context"
	"errors"
	"strings"
	"sync/atomic"
	"testing"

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
	r.expect(`SELECT event_id FROM parked UNION ALL SELECT event_id FROM starts`, "")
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
	r.await(parkedSQL, "dead/3 waiting/0")
	r.await(effectsSQL, "b1")
	r.expect(`SELECT cause FROM parked WHERE state = 'dead'`, "step notify: no luck")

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
	r.expect(parkedSQL, "")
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
			stored := step("twice \x00\xff", func() (string, error) { return "text", nil })(ctx, label)
			_, err := inbox.Step(ctx, "twice \x00\xff", refuse)
			return errors.Join(stored, err)
		}, "give the step a new name"},
	}
	r := newRig(t, openedTopic, closedTopic)
	c := r.consumer(inbox.Config{})
	handle[opened](c, asJob, func(ctx context.Context, label string) error { return ways[label].do(ctx, label) })
	handle[closed](c, inTransaction, completeWith)
	r.run(c)
	r.add(opening("a"), opening("b"), opening("c"), opening("d"), closing("e"))
	r.await(parkedSQL, "dead/1 dead/1 dead/1 dead/1 dead/1")
	for label, way := range ways {
		r.expectError(label, way.cause)
	}
	r.expectError("e", "HandleJob")
}

// expectError checks the last error of an aggregate's only failed event.
func (r *rig) expectError(aggregate, want string) {
	r.t.Helper()
	got := r.query(`SELECT encode(errors[cardinality(errors)], 'escape') FROM parked WHERE cardinality(errors) > 0 AND aggregate_id = '` + aggregate + `'`)
	if !strings.Contains(got, want) {
		r.t.Errorf("%s failed with %q, want %q", aggregate, got, want)
	}
}

// A released replica or eventctl knows no lease, and just changes the row.
func TestAJobWhoseRowIsChangedIsCancelledAndRecordsNothing(t *testing.T) {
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
	})
	r.run(c)
	r.add(opening("a1"))
	p.awaitRunning(t, 1)
	r.exec(`UPDATE parked SET due_at = now()`)
	r.await(effectsSQL, "second")
	for range 2 {
		if err := <-late; err == nil || !strings.Contains(err.Error(), "lost its lease") {
			t.Errorf("a write without the lease gave %v", err)
		}
	}
	if _, _, most := p.count(); most != 1 {
		t.Errorf("the job ran %d times at once", most)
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

package outbox_test

import (
	"errors"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	internal "github.com/kazmaps/eventkit/internal/relay"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func tick(at time.Time) event.Any {
	return event.New(placed{Order: "clock", Note: at.Format(time.RFC3339Nano)})
}

// ticking returns another replica, which has a recurring event named "tick".
func (f *fixture) ticking(cron string) *outbox.Outbox {
	box := f.replica(f.pool)
	check(f.t, box.Every("tick", cron, nil, tick))
	return box
}

// pass does all that a replica's relay would now do for its recurring events.
func (f *fixture) pass(box *outbox.Outbox) {
	f.t.Helper()
	for next := time.Duration(0); next == 0; {
		var err error
		next, err = internal.RecurringOf(box).Pass(f.t.Context())
		check(f.t, err)
	}
}

func (f *fixture) listed() []outboxdb.Scheduled {
	f.t.Helper()
	all, err := f.ops.ListScheduled(f.t.Context(), outboxdb.ScheduledFilter{Key: "tick"})
	check(f.t, err)
	return all
}

// ticks sends all that is due, and returns it.
func (f *fixture) ticks() []sent {
	f.exec("SELECT outbox_move('shop', '{}', '', 100)")
	return f.drain()
}

func (s sent) occurred(t testing.TB) time.Time {
	at, err := time.Parse(time.RFC3339Nano, s.headers[envelope.HeaderOccurredAt])
	check(t, err)
	return at
}

func TestEachTimeHasOneEventOfItsOwnHoweverManyReplicasRun(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	// The active relay has no recurring events. The others give the same Event each time.
	relay(t, f.Outbox, batching{b})
	check(t, awaitHealth(t, f.Outbox, true))
	same := place("clock", 0, event.WithIdempotencyKey("constant"))
	for range 3 {
		box := f.replica(f.pool)
		check(t, box.Every("tick", "@every 1s", nil, func(time.Time) event.Any { return same }))
		relay(t, box, batching{b})
	}
	b.await(t, 4)
	log, seen := b.all(), map[string]bool{}
	for i, s := range log {
		if i > 0 && s.occurred(t).Sub(log[i-1].occurred(t)) < time.Second {
			t.Errorf("event %d occurred at %s, after one at %s", i, s.occurred(t), log[i-1].occurred(t))
		}
		for _, own := range []string{s.id, s.headers[envelope.HeaderCorrelationID], s.headers[envelope.HeaderTraceParent][3:35]} {
			if seen[own] {
				t.Errorf("event %d shares %s with another", i, own)
			}
			seen[own] = true
		}
	}
}

func TestAfterDowntimeTheLatestMissedTimeComesOnce(t *testing.T) {
	t.Parallel()
	for name, cron := range map[string]string{"the same expression": "@yearly", "a changed one": "0 0 1 jan *"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			f.pass(f.ticking("@yearly"))
			next := f.listed()[0].DueAt.UTC()
			const rewind = "UPDATE outbox_recurring SET due_at = due_at - interval '5 years'"
			f.exec(rewind)
			if s := f.status(); s.Overdue < time.Hour {
				t.Errorf("got %+v while the service is down", s)
			}

			f.pass(f.ticking(cron))
			f.pass(f.ticking(cron))
			log := f.ticks()
			missed := next.AddDate(-1, 0, 0)
			if len(log) != 1 || !log[0].occurred(t).Equal(missed) || log[0].Note != missed.Format(time.RFC3339) {
				t.Fatalf("got %+v, want one event at %s", log, missed)
			}
			if got := f.listed()[0]; !got.DueAt.Equal(next) || got.EventType != "order.placed" {
				t.Errorf("got %+v, want the next at %s", got, next)
			}

			// A database that has gone back in time comes to the same event.
			f.exec(rewind)
			f.pass(f.ticking(cron))
			if again := f.ticks(); len(again) != 1 || again[0].id != log[0].id {
				t.Errorf("got %+v, want the id %s", again, log[0].id)
			}
		})
	}
}

func TestARunningReplicaLeavesOutNoTimeThatItIsLateFor(t *testing.T) {
	t.Parallel()
	f := setup(t)
	box := f.ticking("@every 1h")
	f.pass(box)
	internal.RecurringOf(box).Advance(3 * time.Hour)
	f.pass(box)
	distinct := map[string]bool{}
	for _, s := range f.ticks() {
		distinct[s.id] = true
	}
	if len(distinct) != 3 {
		t.Errorf("got %d events, want 3", len(distinct))
	}
}

func TestInADeployTheLatestExpressionHoldsForAsLongAsItsReplicaRuns(t *testing.T) {
	t.Parallel()
	f := setup(t)
	old, changed := f.ticking("@every 24h"), f.ticking("@every 2h")
	want := func(every string, within time.Duration) {
		t.Helper()
		if got := f.listed(); len(got) != 1 || got[0].Every != every || time.Until(got[0].DueAt).Round(time.Hour) != within {
			t.Fatalf("got %+v, want %s", got, every)
		}
	}
	f.pass(old)
	want("@every 24h0m0s", 24*time.Hour)
	f.pass(changed)
	f.exec("UPDATE outbox_recurring SET expires_at = now() + interval '1 hour'") // however slow the machine is
	f.pass(old)
	want("@every 2h0m0s", 2*time.Hour)

	f.exec("UPDATE outbox_recurring SET expires_at = now()") // the deploy was rolled back
	f.pass(old)
	want("@every 24h0m0s", 24*time.Hour)
	if log := f.ticks(); len(log) > 0 {
		t.Errorf("got %+v", log)
	}
}

func TestARemovedRecurringEventStopsAndLeavesTheListing(t *testing.T) {
	t.Parallel()
	f, b := setup(t), &broker{}
	f.pass(f.ticking("@daily"))
	f.exec("UPDATE outbox_recurring SET due_at = now() - interval '1 hour'")
	relay(t, f.Outbox, batching{b})
	testenv.Eventually(t, "an empty listing", func() bool { return len(f.listed()) == 0 })
	if s := f.status(); s.Overdue != 0 || b.count() > 0 {
		t.Errorf("got %+v, and %d events", s, b.count())
	}
}

func TestABuildThatFailsIsLoggedAndOverdueAndStopsNothing(t *testing.T) {
	t.Parallel()
	logs, b := &logBook{}, &broker{}
	f := setup(t, logs.attach)
	var mended atomic.Bool
	unless := func(broken func() event.Any) func(time.Time) event.Any {
		return func(at time.Time) event.Any {
			if mended.Load() {
				return tick(at)
			}
			return broken()
		}
	}
	check(t, errors.Join(
		f.Every("panics", "@every 1s", nil, unless(func() event.Any { panic("a bug") })),
		f.Every("invalid", "@every 1s", nil, unless(func() event.Any { return place("a", -1) })),
		f.Every("nil", "@every 1s", nil, unless(func() event.Any { return nil })),
		f.Every("fine", "@every 1s", nil, func(time.Time) event.Any { return pay("b", 0) })))
	relay(t, f.Outbox, batching{b})
	b.await(t, 2)
	for _, want := range []string{"name=panics", "a bug", "name=invalid", "n is -1", "name=nil", "event is nil"} {
		if !strings.Contains(logs.String(), want) {
			t.Errorf("no %q in:\n%s", want, logs)
		}
	}
	if s := f.status(); s.Overdue < time.Second {
		t.Errorf("got %+v", s)
	}
	mended.Store(true)
	testenv.Eventually(t, "all to be made", func() bool { return value[int](f, "SELECT count(*) FROM outbox_recurring WHERE event_type = ''") == 0 })
}

func TestABadCallOfEveryIsRefused(t *testing.T) {
	t.Parallel()
	box := setup(t).ticking("@daily")
	wantError(t, box.Every("tick", "@hourly", nil, tick), `"tick"`, "given before")
	wantError(t, box.Every("", "@hourly", nil, tick), "name is empty")
	wantError(t, box.Every("other", "@hourly", nil, nil), "build is nil")
	wantError(t, box.Every("other", "0 25 * * *", nil, tick), `"0 25 * * *"`, "above maximum")
}

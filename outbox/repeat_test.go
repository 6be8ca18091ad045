package outbox_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// named returns the ids that a record's After has for a type.
func (s sent) named(t testing.TB, eventType string) (ids []string) {
	entries, err := order.ParseAfter(s.after())
	check(t, err)
	for _, e := range entries {
		if e.Type == eventType {
			ids = append(ids, e.ID)
		}
	}
	return ids
}

func TestARepeatDoesNotTakeANewerEventsPlaceInAfter(t *testing.T) {
	t.Parallel()
	for name, add := range ways {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			f := setup(t)
			e1, e2, e3, e4, e5 := place("a", 0), place("a", 1), pay("a", 2), place("a", 3), pay("a", 4)
			add(f, e1, e2, e1, e3, e4, e5)
			log := f.drain()
			if got := log[3].named(t, "order.placed"); !slices.Contains(got, e2.ID) {
				t.Errorf("the event after the repeat names %v, want %s among them", got, e2.ID)
			}
			if got := log[5].named(t, "order.placed"); !slices.Equal(got, []string{e4.ID}) {
				t.Errorf("after a new event of the type, After has %v, want only %s", got, e4.ID)
			}
		})
	}
}

func TestANewEventWithARecentIDCountsAsARepeat(t *testing.T) {
	t.Parallel()
	f := setup(t)
	e1, e2, again := place("a", 0), place("a", 1), place("a", 0)
	e1.ID, again.ID = "request-1", "request-1"
	for _, e := range []event.Any{e1, e2, again, pay("a", 2)} {
		f.add(e)
	}
	if got := f.drain()[3].named(t, "order.placed"); !slices.Contains(got, e2.ID) {
		t.Errorf("the event after the repeat names %v, want %s among them", got, e2.ID)
	}
}

func TestAfterNamesTheLastNewEventWhateverTheClocksSay(t *testing.T) {
	t.Parallel()
	f, runs := setup(t), 0
	rapid.Check(t, func(rt *rapid.T) {
		runs++
		aggregate := fmt.Sprint(runs)
		var added, fresh []event.Any
		for repeats, steps := 0, rapid.IntRange(1, 30).Draw(rt, "steps"); len(added) < steps; {
			if len(fresh) > 0 && repeats < 6 && rapid.Bool().Draw(rt, "repeat") {
				added = append(added, rapid.SampledFrom(fresh).Draw(rt, "event"))
				repeats++
				continue
			}
			e := place(aggregate, len(fresh))
			e.ID = fmt.Sprint("e", len(fresh)) // some are the start of others
			e.OccurredAt = past.Add(time.Duration(rapid.IntRange(0, 20).Draw(rt, "time")))
			added = append(added, e)
			fresh = append(fresh, e)
			repeats = 0
		}
		for events := range slices.Chunk(added, rapid.IntRange(1, 10).Draw(rt, "a call")) {
			f.add(events...)
		}
		entries, err := order.ParseAfter(value[string](f, "SELECT substr(latest, 2) FROM outbox_aggregates WHERE aggregate_id = $1", aggregate))
		last := fmt.Sprint("e", len(fresh)-1)
		if err != nil || len(entries) > 8 || !slices.ContainsFunc(entries, func(e order.Entry) bool { return e.ID == last }) {
			rt.Fatalf("the next After is %v, want at most 8 entries with %s: %v", entries, last, err)
		}
	})
}

func TestANewEventReplacesAllEntriesOfItsTypeAndNoOthers(t *testing.T) {
	t.Parallel()
	got := value[string](setup(t), `SELECT outbox_next_latest('&a.b+c=1&axb+c=2&a.b+c=10@t&z=3', '&a.b+c=4', '&a.b+c=', true)`)
	if want := "&axb+c=2&z=3&a.b+c=4"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

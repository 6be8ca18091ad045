package relay

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"testing"
	"testing/synctest"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

func TestTheHorizonNeverPassesAnOpenWriterAndFollowsOnceItEnds(t *testing.T) {
	t.Parallel()
	type writer struct {
		name     string
		firstID  int64
		prepared bool
	}
	rapid.Check(t, func(t *rapid.T) {
		var (
			h      horizon
			lastID int64
			open   []writer
		)
		observe := func(*rapid.T) {
			var running, prepared []string
			for _, w := range open {
				if w.prepared {
					prepared = append(prepared, "-1/"+w.name)
				} else {
					running = append(running, w.name)
				}
			}
			h.observe(lastID, running, prepared)
			if len(open) > 0 && h.final >= open[0].firstID {
				t.Fatalf("final %d while %+v is open", h.final, open[0])
			}
		}
		begin := func(*rapid.T) {
			lastID++
			open = append(open, writer{name: fmt.Sprint(lastID), firstID: lastID})
		}
		pick := func(t *rapid.T) int {
			if len(open) == 0 {
				t.Skip("no writer")
			}
			return rapid.IntRange(0, len(open)-1).Draw(t, "writer")
		}
		t.Repeat(map[string]func(*rapid.T){
			"observe": observe,
			"begin":   begin,
			"prepare": func(t *rapid.T) { open[pick(t)].prepared = true },
			"end": func(t *rapid.T) {
				i := pick(t)
				open = slices.Delete(open, i, i+1)
			},
		})

		// It catches up even if the table is never without a prepared writer.
		goal := lastID
		for range 5 {
			begin(t)
			open = open[len(open)-1:]
			open[0].prepared = true
			observe(t)
		}
		if h.final < goal {
			t.Fatalf("final %d, want %d", h.final, goal)
		}
	})
}

func TestTheRemedyForEachFailure(t *testing.T) {
	t.Parallel()
	unclear := errors.New("unclear")
	for name, c := range map[string]struct {
		row                      row
		err                      error
		classifies, othersPassed bool
		want                     remedy
	}{
		"a marked rejection":                 {err: damagedError{unclear}, want: reject},
		"an outage":                          {row: row{Failure: outboxdb.Failure{Attempts: 9}}, err: unclear, classifies: true, want: sendAgain},
		"a blip":                             {row: row{Failure: outboxdb.Failure{Attempts: 1}}, err: unclear, classifies: true, othersPassed: true, want: sendAgain},
		"it keeps failing while others pass": {row: row{Failure: outboxdb.Failure{Attempts: 3}}, err: unclear, classifies: true, othersPassed: true, want: setAside},
		"a partition with no leader":         {err: fmt.Errorf("t: %w", transport.ErrNoLeader), classifies: true, want: setAside},
		"a retry during an outage":           {row: row{blocked: true, Failure: outboxdb.Failure{Rejected: true}}, err: unclear, classifies: true, want: setAside},
		"unmarked, the first time":           {err: unclear, othersPassed: true, want: setAside},
		"unmarked, while nothing passes":     {row: row{Failure: outboxdb.Failure{Attempts: 9}}, err: unclear, want: setAside},
		"unmarked, again while others pass":  {row: row{Failure: outboxdb.Failure{Attempts: 1}}, err: unclear, othersPassed: true, want: reject},
		"unmarked, rejected before":          {row: row{Failure: outboxdb.Failure{Attempts: 2, Rejected: true}}, err: unclear, want: reject},
	} {
		if got := chooseRemedy(&c.row, c.err, c.classifies, c.othersPassed); got != c.want {
			t.Errorf("%s: got remedy %d, want %d", name, got, c.want)
		}
	}
}

func TestPollingIsQuickAfterAnAddAndSparseWhenIdle(t *testing.T) {
	t.Parallel()
	const ms, long = time.Millisecond, time.Hour
	for _, c := range []struct{ sinceFound, sinceAdd, want time.Duration }{
		{long, 0, ms}, {long, 20 * ms, 10 * ms}, {0, long, 5 * ms}, {100 * ms, long, 25 * ms}, {long, long, idlePoll},
	} {
		if got := pollDelay(c.sinceFound, c.sinceAdd); got != c.want {
			t.Errorf("%+v: got %s", c, got)
		}
	}
	if idle := 1/pollDelay(long, long).Seconds() + 1/idleRefresh.Seconds() + 1/renewInterval.Seconds() + 1/movePoll.Seconds(); idle > 10 {
		t.Errorf("an idle relay makes %.1f statements a second", idle)
	}
}

func TestAnAddCutsTheReadersPauseShort(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		added := retry.NewSignal()
		r := newReader(&term{Relay: &Relay{config: Config{Added: added}}, window: newWindow()})
		for _, c := range []struct{ addAfter, want time.Duration }{{time.Hour, idlePoll}, {20 * time.Millisecond, 21 * time.Millisecond}} {
			began, add := time.Now(), time.AfterFunc(c.addAfter, added.Wake)
			r.pause(t.Context(), 0, false)
			add.Stop()
			if took := time.Since(began); took != c.want {
				t.Errorf("paused for %s of simulated time, want %s", took, c.want)
			}
		}
	})
}

type hung chan struct{}

func (h hung) Publish(string, ...*message.Message) error { <-h; return nil }
func (hung) Close() error                                { return nil }

func TestCallsThatNeverReturnAreBounded(t *testing.T) {
	t.Parallel()
	synctest.Test(t, func(t *testing.T) {
		publisher := make(hung)
		c := newCaller(publisher, time.Second)
		call := func() error { return c.call(t.Context(), []string{"t"}, []*message.Message{{}}, maxAbandoned/2)[0] }
		for i, want := range []error{context.DeadlineExceeded, context.DeadlineExceeded, errClogged} {
			if err := call(); !errors.Is(err, want) {
				t.Errorf("call %d: got %v, want %v", i, err, want)
			}
		}
		close(publisher)
		synctest.Wait()
		if err := call(); err != nil {
			t.Errorf("once the calls have returned: %v", err)
		}
	})
}

func TestAfterIsSortedAndNeverNamesItsOwnEvent(t *testing.T) {
	t.Parallel()
	for _, c := range []struct{ column, id, want string }{
		{"", "e", ""},
		{"&a=1", "e", "a=1"},
		{"&a=1@topic", "e", "a=1@topic"},
		{"&a=e", "e", ""},
		{"&a=e1", "e", "a=e1"},
		{"&a=e+1", "e 1", ""},
		{"&a=e%2F1", "e/1", ""},
		{"&b=2&c=e&a=1", "e", "a=1&b=2"},
	} {
		if got := afterHeader(c.column, c.id); got != c.want {
			t.Errorf("event %q with the column %q has After %q, want %q", c.id, c.column, got, c.want)
		}
	}
}

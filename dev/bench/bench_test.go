package main

import (
	"cmp"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgproto3"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/internal/testenv"
)

func TestMain(m *testing.M) { testenv.Main(m) }

func TestArrivalCheckFailsForEachKindOfFault(t *testing.T) {
	t.Parallel()
	w := workload{Events: 4, Aggregates: 2}
	for name, c := range map[string]struct {
		events        []int
		key           string
		unordered     bool
		want, pending int
		failure       string
	}{
		"aggregates interleaved":  {events: []int{1, 3, 0, 2}, want: 4},
		"repeats":                 {events: []int{0, 2, 0, 1, 3}, want: 4},
		"the rest still pending":  {events: []int{0, 2}, want: 2, pending: 2},
		"a peer out of order":     {events: []int{2, 0, 1, 3}, unordered: true, want: 4},
		"lost":                    {events: []int{0, 1, 2}, want: 4, failure: "event 3 is missing"},
		"lost behind a repeat":    {events: []int{0, 1, 3, 3}, want: 4, failure: "event 2 is missing"},
		"deleted but never sent":  {events: []int{0, 2}, want: 2, pending: 1, failure: "event 1 is missing"},
		"out of order":            {events: []int{2, 0, 1, 3}, want: 4, failure: "before its predecessor 0"},
		"an event of another run": {events: []int{4}, failure: "none of the events"},
		"the wrong key":           {events: []int{0}, key: "other", failure: `key "other"`},
	} {
		a := newArrivals(w, !c.unordered)
		var err error
		for _, n := range c.events {
			value, _ := json.Marshal(w.review(n))
			_, failed := a.add(cmp.Or(c.key, w.review(n).AggregateID()), value, 0)
			err = cmp.Or(err, failed)
		}
		err = cmp.Or(err, a.complete(c.want, c.pending))
		if (err == nil) != (c.failure == "") || !strings.Contains(fmt.Sprint(err), c.failure) {
			t.Errorf("%s: the check says %v, want %q", name, err, c.failure)
		}
	}
}

func TestEffectCheckFailsForEachKindOfFault(t *testing.T) {
	t.Parallel()
	pool, _ := testenv.Schema(t)
	db := database{Pool: pool}
	for _, steps := range [][]int{{0, 1, 2}, {0, 1}, {1, 2, 3}, {0, 1, 1}, {0, 2, 1}, {0, 1, 3}} {
		err := db.run(t.Context(), "DROP TABLE IF EXISTS effects;"+createEffects)
		for _, step := range steps {
			err = cmp.Or(err, db.run(t.Context(), upsertEffect, 7, step))
		}
		if err != nil {
			t.Fatal(err)
		}
		if err := db.checkEffects(t.Context(), 3, 3); (err == nil) != slices.Equal(steps, []int{0, 1, 2}) {
			t.Errorf("steps %v: the check says %v", steps, err)
		}
	}
}

func TestRateLeavesOutTheFirstBatchAndWhatIsSkipped(t *testing.T) {
	t.Parallel()
	a := &arrivals{millis: []int64{1500, 3, 1000, 1000, 1250, 1500, 1250, 9000}}
	if rate, err := a.rate(1, 6); rate != 8 || err != nil {
		t.Errorf("the rate is %v, %v; want 4 events in half a second", rate, err)
	}
	if rate, err := a.rate(1, 2); err == nil {
		t.Errorf("the rate of one instant is %v, want an error", rate)
	}
}

func TestStatementsAreCountedOnTheWire(t *testing.T) {
	t.Parallel()
	var count atomic.Int64
	frontend := pgproto3.NewFrontend(nil, countingWriter{io.Discard, &count})
	for _, write := range [][]pgproto3.FrontendMessage{
		{&pgproto3.StartupMessage{ProtocolVersion: pgproto3.ProtocolVersion30, Parameters: map[string]string{"user": "QE"}}},
		{&pgproto3.Query{String: "-- ping"}},
		{&pgproto3.Parse{Query: "SELECT 'Q'"}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Bind{}, &pgproto3.Execute{}, &pgproto3.Sync{}},
	} {
		for _, message := range write {
			frontend.Send(message)
		}
		if err := frontend.Flush(); err != nil {
			t.Fatal(err)
		}
	}
	if count.Load() != 3 {
		t.Errorf("counted %d statements, want 3", count.Load())
	}
}

func TestCPUTimeIncludesEndedChildren(t *testing.T) {
	t.Parallel()
	pid, parent, cpu := parseStat("42 (a) b) S 7 42 42 0 -1 4194560 100 200 0 0 1 20 300 4000 20 0 1 0 5")
	if pid != 42 || parent != 7 || cpu != 43210*time.Millisecond {
		t.Errorf("got process %d of %d with %s", pid, parent, cpu)
	}
}

func TestEveryTargetNamesContendersThatRun(t *testing.T) {
	t.Parallel()
	for _, s := range []suite{benchSuite(), growthSuite()} {
		entries, err := s.choose("", "")
		if err != nil {
			t.Fatal(err)
		}
		var results report.Results
		for _, e := range entries {
			results.Rows = append(results.Rows, report.Row{Ref: e.ref})
		}
		if judged := len(results.Judge(s.targets)); judged != len(s.targets) {
			t.Errorf("%d of %d targets are judged", judged, len(s.targets))
		}
	}
}

func TestChoosingByPattern(t *testing.T) {
	t.Parallel()
	entries, err := benchSuite().choose("idle,add", "eventkit-r*,plain-insert")
	if err != nil || len(entries) != 2 || entries[0].ref.String() != "idle/eventkit-relay" || entries[1].ref.String() != "add/plain-insert" {
		t.Errorf("chose %v, %v", entries, err)
	}
	if _, err := benchSuite().choose("idle,drian", ""); !strings.Contains(fmt.Sprint(err), `"drian"`) {
		t.Errorf("a misspelt scenario gives %v", err)
	}
}

func TestOnlyAWholeRunIsPublishable(t *testing.T) {
	t.Parallel()
	if reasons := (options{scale: 1, rounds: 3}).partial(); reasons != nil {
		t.Errorf("the default run is partial: %v", reasons)
	}
	for _, o := range []options{
		{scale: 0.5, rounds: 3}, {scale: 1, rounds: 2}, {scale: 1, rounds: 3, scenarios: "add"},
		{scale: 1, rounds: 3, contenders: "limit"}, {scale: 1, rounds: 3, profiles: "p"},
	} {
		if o.partial() == nil {
			t.Errorf("%+v would be published", o)
		}
	}
}

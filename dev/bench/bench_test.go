package main

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dev/bench/report"
	"github.com/kazmaps/eventkit/internal/schema/query"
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
	pool, _ := testenv.Schema(t)
	var p probe
	ctx, config := t.Context(), pool.Config().ConnConfig
	p.attach(config)
	conn, err := pgx.ConnectConfig(ctx, config)
	testenv.Check(t, err)
	defer conn.Close(ctx)
	testenv.Check(t, conn.Ping(ctx))
	_, err = conn.Exec(ctx, "SELECT $1::text", "QE")
	testenv.Check(t, err)
	_, err = query.ExecOn(ctx, conn, "SELECT 1")
	testenv.Check(t, err)
	if got := p.statements.Load(); got != 5 {
		t.Errorf("counted %d statements, want a ping, a prepared one, and one of ours between BEGIN and COMMIT", got)
	}
}

func TestCPUTimeIncludesEndedChildren(t *testing.T) {
	t.Parallel()
	pid, parent, cpu := parseStat("42 (a) b) S 7 42 42 0 -1 4194560 100 200 0 0 1 20 300 4000 20 0 1 0 5")
	if pid != 42 || parent != 7 || cpu != 43210*time.Millisecond {
		t.Errorf("got process %d of %d with %s", pid, parent, cpu)
	}
}

func TestRowsHaveNamesOfTheirOwnAndPagesHaveEachSuitesMarkers(t *testing.T) {
	t.Parallel()
	docs := t.TempDir()
	testenv.Check(t, os.CopyFS(docs, os.DirFS("../../docs")))
	for name, s := range suites {
		seen := map[string]bool{}
		for _, r := range s().layout() {
			if seen[r.Name] {
				t.Errorf("suite %s has two rows called %s", name, r.Name)
			}
			seen[r.Name] = true
		}
		testenv.Check(t, report.Results{}.Publish(docs, name, s().layout()))
	}
}

func TestRoundsAlternateAndAFailureEndsOnlyItsRows(t *testing.T) {
	t.Parallel()
	named := func(name string) contender { return contender{name, idle(roleRelay)} }
	h := rehearsed(row{name: "ab", ours: named("a"), theirs: named("b")}, row{name: "cb", ours: named("c"), theirs: named("b")})
	var order string
	results, err := h.measure(t.Context(), 3, report.Origin{}, func(_ context.Context, c contender, round int) (report.Sample, error) {
		if order += c.name; c.name == "c" && round == 1 {
			return nil, errors.New("lost")
		}
		return report.Sample{report.Rate: float64(round)}, nil
	})
	testenv.Check(t, err)
	if want := "cba" + "abc" + "ba" + "ab"; order != want {
		t.Errorf("the runs were %s, want %s", order, want)
	}
	if ab := results["ab"]; ab.Failure != "" || len(ab.Theirs.Rounds) != 3 || ab.Ours.Rounds[0][report.Rate] != 1 || results["cb"].Failure != "c: lost" {
		t.Errorf("the results are %+v", results)
	}
}

func TestChoosingRowsRunsOnlyTheirContenders(t *testing.T) {
	t.Parallel()
	chosen, err := benchSuite().choose("coal*,memory-relay")
	testenv.Check(t, err)
	var names []string
	for _, h := range chosen {
		for _, c := range h.lineUp(1, nil) {
			names = append(names, c.name)
		}
	}
	if want := []string{"coalesce", "hand-written", "relay-large"}; !slices.Equal(names, want) {
		t.Errorf("%v would run, want %v", names, want)
	}
	if _, err := benchSuite().choose("add,hnadle"); !strings.Contains(fmt.Sprint(err), `"hnadle"`) {
		t.Errorf("a misspelt row gives %v", err)
	}
}

func TestOnlyARunAtTheUsualSizesWithEnoughRoundsIsPublished(t *testing.T) {
	t.Parallel()
	if reason := (options{docs: "d", scale: 1, rounds: 5, rows: "add"}).unpublished(); reason != "" {
		t.Errorf("a row is not published: %s", reason)
	}
	for _, o := range []options{
		{scale: 1, rounds: 5}, {docs: "d", scale: 0.5, rounds: 5}, {docs: "d", scale: 1, rounds: 4},
		{docs: "d", scale: 1, rounds: 5, whole: true}, {docs: "d", scale: 1, rounds: 5, profiles: "p"},
		{docs: "d", scale: 1, rounds: 5, suite: "endurance", length: time.Minute},
	} {
		if o.unpublished() == "" {
			t.Errorf("%+v would be published", o)
		}
	}
}

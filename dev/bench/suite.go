package main

import (
	"context"
	"fmt"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

// runLimit ends a run that is stuck. It includes making the run's backlog.
const runLimit = 4 * time.Minute

// trial runs one contender once, and fails unless its work was right.
type trial func(context.Context, *lab) (report.Sample, error)

type contender struct {
	name string
	run  trial
}

type scenario struct {
	name, title string
	headline    report.Metric
	contenders  []contender
}

type suite struct {
	scenarios []scenario
	targets   []report.Target
}

type entry struct {
	ref report.Ref
	run trial
}

func suiteNamed(name string) (suite, error) {
	switch name {
	case "bench":
		return benchSuite(), nil
	case "growth":
		return growthSuite(), nil
	}
	return suite{}, fmt.Errorf("the suite is %q, want bench or growth", name)
}

func (s suite) layout() report.Layout {
	layout := report.Layout{Targets: s.targets}
	for _, sc := range s.scenarios {
		layout.Scenarios = append(layout.Scenarios, report.Scenario{Name: sc.name, Title: sc.title, Headline: sc.headline})
	}
	return layout
}

// target makes a Target from references of the form "scenario/contender".
func target(work string, m report.Metric, of, against string, bound report.Bound, limit float64) report.Target {
	t := report.Target{Work: work, Metric: m, Bound: bound, Limit: limit}
	t.Of.Scenario, t.Of.Contender, _ = strings.Cut(of, "/")
	t.Against.Scenario, t.Against.Contender, _ = strings.Cut(against, "/")
	return t
}

// choose applies the two lists of patterns. An empty list chooses all.
func (s suite) choose(scenarios, contenders string) ([]entry, error) {
	var entries []entry
	for _, sc := range s.scenarios {
		for _, c := range sc.contenders {
			entries = append(entries, entry{report.Ref{Scenario: sc.name, Contender: c.name}, c.run})
		}
	}
	entries, err := filter(entries, scenarios, func(e entry) string { return e.ref.Scenario })
	if err != nil {
		return nil, err
	}
	return filter(entries, contenders, func(e entry) string { return e.ref.Contender })
}

func filter(entries []entry, list string, name func(entry) string) ([]entry, error) {
	if list == "" {
		return entries, nil
	}
	chosen := map[report.Ref]bool{}
	for pattern := range strings.SplitSeq(list, ",") {
		used := false
		for _, e := range entries {
			if ok, _ := path.Match(pattern, name(e)); ok {
				chosen[e.ref], used = true, true
			}
		}
		if !used {
			return nil, fmt.Errorf("%q matches nothing: see -list", pattern)
		}
	}
	return slices.DeleteFunc(entries, func(e entry) bool { return !chosen[e.ref] }), nil
}

// measure runs every entry once a round, so that a slow spell of the machine falls on
// one round of many contenders instead of all rounds of one.
func measure(ctx context.Context, o options, entries []entry) (report.Results, error) {
	results := report.Results{
		Suite: o.suite, Date: time.Now().UTC().Format(time.DateOnly), Commit: commit(ctx),
		Rounds: o.rounds, Partial: o.partial(), Rows: make([]report.Row, len(entries)),
	}
	l, err := openLab(ctx, o)
	if err != nil {
		return results, err
	}
	defer l.close(ctx)
	results.Machine = machine(l.PostgresVersion)
	for round := range o.rounds {
		for i, e := range entries {
			row := &results.Rows[i]
			row.Ref = e.ref
			if row.Failure != "" {
				continue
			}
			sample, err := l.try(ctx, e)
			switch {
			case ctx.Err() != nil:
				return results, context.Cause(ctx)
			case err != nil:
				row.Failure = err.Error()
				progress("%d %-38s FAILED: %v", round+1, e.ref, err)
			default:
				row.Rounds = append(row.Rounds, sample)
				progress("%d %-38s %s", round+1, e.ref, sample)
			}
		}
	}
	return results, nil
}

var began = time.Now()

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%4.0fs %s\n", time.Since(began).Seconds(), fmt.Sprintf(format, args...))
}

package main

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"os"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

// trial runs one contender once, and fails unless its work was right.
type trial func(context.Context, *lab) (report.Sample, error)

type contender struct {
	name string // unique in its heat
	run  trial
}

// row compares a metric of our contender with that of theirs or, if there is none, gives it as it is.
type row struct {
	name, work   string
	metric       report.Metric
	ours, theirs contender
	target       report.Target
}

// heat is the rows that share their rounds, and so the runs of a contender that they have in common.
type heat struct {
	rows []row
	// rehearse adds a first round that does not count, for work on which a JVM goes on getting faster.
	rehearse bool
	// once is for work that is too long for several rounds.
	once bool
}

type suite []heat

var suites = map[string]func() suite{"bench": benchSuite, "growth": growthSuite, "endurance": enduranceSuite}

func rows(rows ...row) heat { return heat{rows: rows} }

func rehearsed(rows ...row) heat { return heat{rows: rows, rehearse: true} }

func atLeast(limit float64) report.Target { return report.Target{Bound: report.AtLeast, Limit: limit} }
func atMost(limit float64) report.Target  { return report.Target{Bound: report.AtMost, Limit: limit} }
func below(limit float64) report.Target   { return report.Target{Bound: report.Below, Limit: limit} }

// nobody is the other side of a row that compares nothing.
var nobody contender

func (s suite) layout() []report.Row {
	var layout []report.Row
	for _, h := range s {
		for _, r := range h.rows {
			layout = append(layout, report.Row{Name: r.name, Work: r.work, Metric: r.metric, Target: r.target})
		}
	}
	return layout
}

// choose keeps the rows that match any of the patterns in list, or all for an empty one.
func (s suite) choose(list string) (suite, error) {
	if list == "" {
		return s, nil
	}
	wanted := map[string]bool{}
	for pattern := range strings.SplitSeq(list, ",") {
		used := false
		for _, r := range s.layout() {
			if ok, _ := path.Match(pattern, r.Name); ok {
				wanted[r.Name], used = true, true
			}
		}
		if !used {
			return nil, fmt.Errorf("%q matches no row: see -list", pattern)
		}
	}
	var chosen suite
	for _, h := range s {
		if h.rows = slices.DeleteFunc(slices.Clone(h.rows), func(r row) bool { return !wanted[r.name] }); len(h.rows) > 0 {
			chosen = append(chosen, h)
		}
	}
	return chosen, nil
}

// runner is lab.try. Round 0 is a rehearsal.
type runner func(ctx context.Context, c contender, round int) (report.Sample, error)

// measure runs each contender once a round, and reverses their order from one round to the
// next, so that a drift of the machine favours none. A failure ends only its contender's rows.
func (h heat) measure(ctx context.Context, rounds int, origin report.Origin, try runner) (report.Results, error) {
	samples, failures := map[string][]report.Sample{}, map[string]string{}
	first := 1
	if h.rehearse {
		first = 0
	}
	if h.once {
		rounds = 1
	}
	for round := first; round <= rounds; round++ {
		for _, c := range h.lineUp(round, failures) {
			sample, err := try(ctx, c, round)
			switch {
			case ctx.Err() != nil:
				return nil, context.Cause(ctx)
			case err != nil:
				failures[c.name] = fmt.Sprintf("%s: %v", c.name, err)
				progress("%d FAILED %s", round, failures[c.name])
				continue
			case round > 0:
				samples[c.name] = append(samples[c.name], sample)
			}
			progress("%d %-22s %s", round, c.name, sample)
		}
	}
	results := report.Results{}
	for _, r := range h.rows {
		results[r.name] = report.Result{
			Origin: origin, Failure: r.failure(failures),
			Ours:   report.Side{Contender: r.ours.name, Rounds: samples[r.ours.name]},
			Theirs: report.Side{Contender: r.theirs.name, Rounds: samples[r.theirs.name]},
		}
	}
	return results, nil
}

func (r row) failure(failures map[string]string) string {
	return cmp.Or(failures[r.ours.name], failures[r.theirs.name])
}

// lineUp lists the contenders of the rows that have not failed, in a round's order.
func (h heat) lineUp(round int, failures map[string]string) []contender {
	var line []contender
	for _, r := range h.rows {
		for _, c := range []contender{r.ours, r.theirs} {
			if c.run != nil && r.failure(failures) == "" && !slices.ContainsFunc(line, func(in contender) bool { return in.name == c.name }) {
				line = append(line, c)
			}
		}
	}
	if round%2 == 0 {
		slices.Reverse(line)
	}
	return line
}

// measure runs the chosen heats, and hands over the results of each as soon as it has them.
func measure(ctx context.Context, o options, chosen suite, keep func(report.Results) error) (report.Results, error) {
	origin := report.Origin{Date: time.Now().UTC().Format(time.DateOnly), Commit: commit(ctx)}
	l, err := openLab(ctx, o)
	if err != nil {
		return nil, err
	}
	defer l.close(ctx)
	origin.Machine = machine(l.PostgresVersion)
	all := report.Results{}
	for _, h := range chosen {
		results, err := h.measure(ctx, o.rounds, origin, l.try)
		l.afterHeat.run()
		if err != nil {
			return all, err
		}
		maps.Copy(all, results)
		fmt.Fprint(os.Stderr, "\n", results.Verdicts(o.suite, suite{h}.layout()), "\n")
		if err := keep(results); err != nil {
			return all, err
		}
	}
	return all, nil
}

var began = time.Now()

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "%4.0fs %s\n", time.Since(began).Seconds(), fmt.Sprintf(format, args...))
}

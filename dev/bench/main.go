// Command bench measures eventkit beside its peers (-suite bench) and at ten times the
// usual size (-suite growth). docs/performance.md has the method and the flags.
//
// The parent process starts the servers, prepares backlogs and checks the outcome. Each
// contender runs in a child, which is this program again with a job in its environment.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

const minRounds = 3

type options struct {
	suite, scenarios, contenders string
	scale                        float64
	rounds                       int
	whole, list                  bool
	serve, reuse                 string
	profiles, out, docs, render  string
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	var err error
	if job := os.Getenv(jobVariable); job != "" {
		err = runJob(ctx, job)
	} else {
		err = run(ctx, parseFlags())
	}
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func parseFlags() options {
	var o options
	flag.StringVar(&o.suite, "suite", "bench", "bench or growth")
	flag.StringVar(&o.scenarios, "scenarios", "", "run only these: names or patterns such as 'park*', separated by commas")
	flag.StringVar(&o.contenders, "contenders", "", "run only these: names or patterns such as 'eventkit*', separated by commas")
	flag.BoolVar(&o.list, "list", false, "list the scenarios and contenders, and run nothing")
	flag.Float64Var(&o.scale, "scale", 1, "multiply every size by this")
	flag.IntVar(&o.rounds, "rounds", minRounds, "how often each contender runs")
	flag.BoolVar(&o.whole, "whole", false, "give slow contenders as many events as the others, and work every backlog to its end (takes hours)")
	flag.StringVar(&o.serve, "serve", "", "only start the servers, describe them in this `file`, and wait for an interrupt")
	flag.StringVar(&o.reuse, "reuse", "", "use the servers of a running -serve `file`")
	flag.StringVar(&o.profiles, "cpuprofile", "", "write a CPU profile of each eventkit contender's last round into this `directory`")
	flag.StringVar(&o.out, "out", "", "save the results in this `file` (default bin/SUITE.json)")
	flag.StringVar(&o.docs, "docs", "../docs", "the `directory` of performance.md")
	flag.StringVar(&o.render, "render", "", "only publish the results in this `file`")
	flag.Parse()
	return o
}

func run(ctx context.Context, o options) error {
	switch {
	case flag.NArg() > 0:
		return fmt.Errorf("unexpected argument %q: see -help", flag.Arg(0))
	case !(o.scale > 0 && o.scale <= 100):
		return fmt.Errorf("-scale is %v, want more than 0 and at most 100", o.scale)
	case o.rounds < 1:
		return fmt.Errorf("-rounds is %d, want 1 or more", o.rounds)
	case o.serve != "":
		return serve(ctx, o.serve, o.scale)
	case o.render != "":
		return render(o.render, o.docs)
	}
	s, err := suiteNamed(o.suite)
	if err != nil {
		return err
	}
	entries, err := s.choose(o.scenarios, o.contenders)
	if err != nil {
		return err
	}
	if o.list {
		for _, e := range entries {
			fmt.Println(e.ref)
		}
		return nil
	}

	results, err := measure(ctx, o, entries)
	if err != nil {
		return err
	}
	fmt.Print("\n", results.Markdown(s.layout()), "\n")
	if o.out == "" {
		o.out = filepath.Join("bin", o.suite+".json")
	}
	if err := results.Save(o.out); err != nil {
		return err
	}
	var failures []error
	for _, row := range results.Rows {
		if row.Failure != "" {
			failures = append(failures, fmt.Errorf("%s: %s", row.Ref, row.Failure))
		}
	}
	switch {
	case len(failures) > 0:
		return fmt.Errorf("saved in %s, and not published:\n%w", o.out, errors.Join(failures...))
	case len(results.Partial) > 0:
		progress("saved in %s, and not published: %s", o.out, strings.Join(results.Partial, "; "))
		return nil
	}
	return render(o.out, o.docs)
}

// partial lists what keeps a run from being the published one.
func (o options) partial() []string {
	var reasons []string
	if o.scenarios != "" || o.contenders != "" {
		reasons = append(reasons, "not everything was run")
	}
	if o.scale != 1 || o.whole {
		reasons = append(reasons, "the sizes are not the usual ones")
	}
	if o.rounds < minRounds {
		reasons = append(reasons, fmt.Sprintf("fewer than %d rounds", minRounds))
	}
	if o.profiles != "" {
		reasons = append(reasons, "the profiler was on")
	}
	return reasons
}

func render(file, docs string) error {
	results, err := report.Load(file)
	if err != nil {
		return err
	}
	s, err := suiteNamed(results.Suite)
	if err != nil {
		return fmt.Errorf("%s: %w", file, err)
	}
	if err := results.Publish(docs, s.layout()); err != nil {
		return err
	}
	progress("published in %s", filepath.Join(docs, "performance.md"))
	return nil
}

// Command bench measures eventkit beside its peers (-suite bench), with large tables
// (-suite growth) and under a long load (-suite endurance). docs/performance.md has
// the method and the flags.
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
	"syscall"
	"time"

	"github.com/kazmaps/eventkit/dev/bench/report"
)

// minRounds is the least that a published figure rests on.
const minRounds = 5

type options struct {
	suite, rows    string
	scale          float64
	rounds         int
	length         time.Duration
	whole, list    bool
	serve, reuse   string
	profiles, docs string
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
	flag.StringVar(&o.suite, "suite", "bench", "bench, growth or endurance")
	flag.StringVar(&o.rows, "rows", "", "run only these: names or patterns such as 'memory*', separated by commas")
	flag.BoolVar(&o.list, "list", false, "list the rows, and run nothing")
	flag.Float64Var(&o.scale, "scale", 1, "multiply every size by this")
	flag.IntVar(&o.rounds, "rounds", minRounds, "how often each contender runs")
	flag.DurationVar(&o.length, "length", usualLength, "how long the endurance run lasts")
	flag.BoolVar(&o.whole, "whole", false, "give slow contenders as many events as the others, and work every backlog to its end (takes hours)")
	flag.StringVar(&o.serve, "serve", "", "only start the servers, describe them in this `file`, and wait for an interrupt")
	flag.StringVar(&o.reuse, "reuse", "", "use the servers of a running -serve `file`")
	flag.StringVar(&o.profiles, "cpuprofile", "", "write a CPU profile of each run of eventkit into this `directory`")
	flag.StringVar(&o.docs, "docs", "../docs", "the `directory` of performance.md, or '' to publish nothing")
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
	case o.length < 3*time.Second:
		return fmt.Errorf("-length is %s, want 3s or more", o.length)
	case o.serve != "":
		return serve(ctx, o.serve, o.scale)
	case suites[o.suite] == nil:
		return fmt.Errorf("-suite is %q, want bench, growth or endurance", o.suite)
	}
	s := suites[o.suite]()
	chosen, err := s.choose(o.rows)
	if err != nil {
		return err
	}
	layout := chosen.layout()
	if o.list {
		for _, r := range layout {
			fmt.Printf("%-26s %s\n", r.Name, r.Work)
		}
		return nil
	}

	keep := func(r report.Results) error { return r.Publish(o.docs, o.suite, s.layout()) }
	if reason := o.unpublished(); reason != "" {
		progress("this run is not published: %s", reason)
		keep = func(report.Results) error { return nil }
	}
	results, err := measure(ctx, o, chosen, keep)
	if len(results) > 0 {
		fmt.Print(results.Verdicts(o.suite, layout), "\n", results.Contenders(layout))
	}
	for _, r := range layout {
		if failure := results[r.Name].Failure; failure != "" {
			err = errors.Join(err, fmt.Errorf("row %s: %s", r.Name, failure))
		}
	}
	return err
}

// unpublished says what keeps a run out of the docs, if anything does.
func (o options) unpublished() string {
	switch {
	case o.docs == "":
		return "-docs is empty"
	case o.scale != 1 || o.whole:
		return "the sizes are not the usual ones"
	case o.suite == "endurance" && o.length != usualLength:
		return fmt.Sprintf("it does not last %s", usualLength)
	case o.rounds < minRounds:
		return fmt.Sprintf("it has fewer than %d rounds", minRounds)
	case o.profiles != "":
		return "the profiler is on"
	}
	return ""
}

package main

import (
	"context"
	"fmt"
	"os/exec"
	"path/filepath"
	"time"

	"github.com/kazmaps/eventkit/internal/bench/report"
	"github.com/kazmaps/eventkit/internal/launch"
)

// operate returns the slowest of a tool's answers on each of the large fixtures.
func operate(slowest func(context.Context, *lab, database) (time.Duration, error)) trial {
	return func(ctx context.Context, l *lab) (report.Sample, error) {
		if err := l.buildEventctl(ctx); err != nil {
			return nil, err
		}
		var longest time.Duration
		for _, f := range []fixture{
			l.outboxFixture(workload{Events: l.size(manyRows), Aggregates: aggregates}),
			claimsFixture(l.size(manyRows)),
			parkedRun{parked: manyParked}.fixture(l),
			parkedRun{parked: manyParked, chain: true}.fixture(l),
		} {
			// The tools only read, so they need no copy.
			name, err := l.template(ctx, f)
			if err != nil {
				return nil, err
			}
			db, err := l.open(ctx, name, "")
			if err != nil {
				return nil, err
			}
			took, err := slowest(ctx, l, db)
			db.Close()
			if err != nil {
				return nil, fmt.Errorf("with %s: %w", f.key, err)
			}
			progress("  %4.0f ms with %s", milliseconds(took), f.key)
			longest = max(longest, took)
		}
		return report.Sample{report.Longest: milliseconds(longest)}, nil
	}
}

func (l *lab) buildEventctl(ctx context.Context) error {
	if l.eventctl != "" {
		return nil
	}
	path := filepath.Join(l.dir, "eventctl")
	if err := launch.Run(ctx, exec.Command("go", "build", "-o", path, "github.com/kazmaps/eventkit/cmd/eventctl")); err != nil { //nolint:gosec // our own directory
		return err
	}
	l.eventctl = path
	return nil
}

func (l *lab) eventctlCommand(db database, args ...string) *exec.Cmd {
	return exec.Command(l.eventctl, append(args, "--database-url", db.url, "--brokers", l.Broker)...) //nolint:gosec // built above
}

func timeStatus(ctx context.Context, l *lab, db database) (time.Duration, error) {
	start := time.Now()
	err := launch.Run(ctx, l.eventctlCommand(db, "status"))
	return time.Since(start), err
}

func timeConsole(ctx context.Context, l *lab, db database) (time.Duration, error) {
	return 0, fmt.Errorf("todo")
}

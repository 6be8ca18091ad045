// Package chaos checks the library's promise under faults. It runs package bank's
// replicas against three Kafka brokers and two Postgres servers, all real processes on
// loopback. It deploys them cleanly, measures recovery from single faults, lets loose
// a storm of overlapping ones, and has package check judge the outcome.
//
// The seed fixes which faults come, when they are due and how long they last. It
// cannot fix how processes interleave, so a rerun is alike, not identical.
package chaos

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"runtime"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/internal/testenv/launch"
)

// Profile is the size of a run.
type Profile struct {
	Name    string
	Events  int64         // at least this many are committed
	Faults  int           // at least this many are inflicted
	Storm   time.Duration // over which the faults are spread
	timed   bool          // it measures recoveries
	deploys int           // clean ones
	// hurried leaves the long faults out of a storm's further rounds.
	hurried bool
	faults  func(fault) int
}

// The profiles for a quiet machine, and for CI.
var (
	Full = Profile{
		Name: "full", Events: 500_000, Faults: 500, Storm: 14 * time.Minute, timed: true, deploys: 5,
		faults: func(f fault) int { return f.full },
	}
	Short = Profile{
		Name: "short", Events: 5_000, Storm: 80 * time.Second, deploys: 1, hurried: true,
		faults: func(f fault) int { return f.short },
	}
)

// Run does one run and reports to out. It returns an error if the promise was
// broken, the run got stuck or ctx ended, and then keeps the processes' logs.
func Run(ctx context.Context, profile Profile, seed uint64, out io.Writer) (err error) {
	ctx, abort := context.WithCancelCause(ctx)
	defer abort(nil)
	w := &world{out: out, began: time.Now(), abort: abort, seed: seed, dead: map[check.DeadLetter]bool{}}
	w.producers, w.consumers = &fleet{role: producerRole}, &fleet{role: consumerRole}
	fmt.Fprintf(out, "Chaos, %s profile, seed %d\n", profile.Name, seed)
	if w.dir, w.removeDir, err = launch.TempDir("chaos"); err != nil {
		return err
	}
	defer func() {
		if err != nil {
			if ctx.Err() != nil {
				err = context.Cause(ctx)
			}
			w.keepEvidence()
			err = fmt.Errorf("%s profile, seed %d: %w", profile.Name, seed, err)
		}
		w.close()
	}()

	if err := w.build(ctx); err != nil {
		return err
	}
	if err := w.deployCleanly(ctx, profile.deploys); err != nil {
		return err
	}
	var recoveries recoveryReport
	if profile.timed {
		if recoveries, err = w.measure(ctx); err != nil {
			return err
		}
	}
	storm, err := w.storm(ctx, profile)
	if err != nil {
		return err
	}
	undrained := w.drain(ctx) // the verdict still says what that cost
	if ctx.Err() != nil {
		return ctx.Err()
	}
	fmt.Fprintf(out, "\nChaos, %s profile, seed %d, %s\n", profile.Name, seed, time.Since(w.began).Round(time.Second))
	fmt.Fprintf(out, "%d cores, %s/%s, %s; Postgres %s with fsync; Apache Kafka %s, 3 brokers, replication 3, 2 in sync\n",
		runtime.NumCPU(), runtime.GOOS, runtime.GOARCH, runtime.Version(), w.consumers.postgres.Version, launch.KafkaVersion)
	recoveries.print(out)
	return errors.Join(undrained, w.judge(ctx, storm))
}

// Main makes this process a replica, and never returns, if Run started it as one.
// A program that calls Run must call Main first.
func Main() {
	if spec := os.Getenv(replicaVariable); spec != "" {
		if err := beReplica(spec); err != nil {
			fmt.Fprintln(os.Stderr, err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

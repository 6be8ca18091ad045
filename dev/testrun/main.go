// Command testrun is "make test": it starts one Postgres and one Kafka for all
// packages, runs "go test" in each module with the arguments after "--", and sums up.
//
// With CI=true it refuses kfake, and a skipped test is a failure.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"io"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/testenv/launch"
	"github.com/kazmaps/eventkit/internal/testenv/provision"
	"github.com/kazmaps/eventkit/internal/testservers"
)

// target is a module's directory, seen from dev, and the packages to test in it.
type target struct{ dir, packages string }

func main() {
	root := flag.String("root", "", "the library's `packages`")
	dev := flag.String("dev", "", "this module's `packages`")
	flag.Parse()
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx, []target{{"..", *root}, {".", *dev}}, flag.Args(), os.Getenv("CI") == "true")
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "make test:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, targets []target, args []string, strict bool) error {
	defer testservers.Postgres.Close()
	defer testservers.Kafka.Close()
	fmt.Println("Starting servers. The first time may download them.")
	var postgres, kafka provision.Server
	starts, startCtx := errgroup.WithContext(ctx)
	starts.Go(func() (err error) { postgres, err = testservers.Postgres.Get(startCtx); return err })
	starts.Go(func() (err error) { kafka, err = testservers.Kafka.Get(startCtx); return err })
	if err := starts.Wait(); err != nil {
		return err
	}
	if strict && kafka.Fake {
		return errors.New("CI needs real Kafka, and the broker is kfake")
	}
	flags, race := []string{"test", "-json", "-count=1", "-timeout=30m"}, "off, for want of a C compiler"
	if hasCCompiler(ctx) {
		flags, race = append(flags, "-race"), "on"
	}
	setting := fmt.Sprintf("Postgres:      %s\nKafka:         %s\nRace detector: %s\n", postgres.Source, kafka.Source, race)
	fmt.Println(setting)

	events, stdout := io.Pipe()
	go func() {
		var failed error
		for _, m := range targets {
			if m.packages == "" {
				continue
			}
			cmd := exec.Command("go", slices.Concat(flags, strings.Fields(m.packages), args)...) //nolint:gosec // the user's own arguments
			cmd.Env = append(os.Environ(), provision.DatabaseVariable+"="+postgres.Address, provision.BrokersVariable+"="+kafka.Address)
			cmd.Dir, cmd.Stdout, cmd.Stderr = m.dir, stdout, os.Stderr
			failed = errors.Join(failed, launch.Run(ctx, cmd))
		}
		stdout.CloseWithError(failed)
	}()
	results, err := follow(events, os.Stdout)

	fmt.Print("\n", setting)
	if kafka.Fake {
		fmt.Print(provision.FakeWarning)
	}
	results.print(os.Stdout)
	return errors.Join(results.verdict(strict), err)
}

func hasCCompiler(ctx context.Context) bool {
	output, err := exec.CommandContext(ctx, "go", "env", "CGO_ENABLED", "CC").Output()
	fields := strings.Fields(string(output))
	if err != nil || len(fields) < 2 || fields[0] != "1" {
		return false
	}
	_, err = exec.LookPath(fields[1])
	return err == nil
}

// Command chaos is "make chaos". Package chaos describes the run.
package main

import (
	"context"
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/signal"
	"syscall"

	"github.com/kazmaps/eventkit/dev/chaos"
)

func main() {
	chaos.Main()
	short := flag.Bool("short", false, "run the profile for CI, of about three minutes")
	seed := flag.Uint64("seed", rand.Uint64N(1_000_000), "draw the faults from this seed")
	flag.Parse()
	profile := chaos.Full
	if *short {
		profile = chaos.Short
	}
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := chaos.Run(ctx, profile, *seed, os.Stdout)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "make chaos:", err)
		os.Exit(1)
	}
}

// Demo is "make demo": it takes a few reviews from a transaction to a notification,
// through an incident, a provider's outage, a scheduled event and a restored database, and fails
// unless each step turns out as it says.
//
// It works in a Postgres schema, on topics and in a consumer group that it makes
// for the run and deletes afterwards, so it disturbs nothing on servers in use.
package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/testservers"
)

// patience bounds the story, which takes a few seconds when all is well.
const patience = 3 * time.Minute

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "make demo:", err)
		os.Exit(1)
	}
	fmt.Println("\nEvery step was checked, and the demo's schema, topics and group are deleted.")
}

func run(ctx context.Context) (err error) {
	servers, err := testservers.StartServers(ctx, os.Stdout)
	if err != nil {
		return err
	}
	defer servers.Close()
	fmt.Println()
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()

	s := &stage{}
	defer func() { err = errors.Join(err, s.strike(ctx)) }()
	if err := s.build(ctx, servers); err != nil {
		return err
	}
	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error { return s.box.Relay(ctx, s.broker) })
	group.Go(func() error { return s.consumer.Run(ctx, s.broker) })
	group.Go(func() error {
		defer cancel()
		return s.tell(ctx)
	})
	return group.Wait()
}

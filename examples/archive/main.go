// Archive takes one archive from its request to its renewal, through four services
// and a partner's webhook, with one failure, its replay and a reconciliation.
package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit"
)

func main() {
	slog.SetLogLoggerLevel(slog.LevelError)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	err := run(ctx)
	stop()
	if err != nil {
		fmt.Fprintln(os.Stderr, "archive:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context) error {
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()
	services := map[string]*eventkit.Service{}
	for _, name := range []string{"archive", "evidence", "verification", "renewal"} {
		s, err := open(ctx, name)
		if err != nil {
			return err
		}
		defer s.Close()
		services[name] = s
	}
	archive := services["archive"]
	if _, err := archive.Pool.Exec(ctx, tables); err != nil {
		return err
	}
	registerHandlers(services)

	group, ctx := errgroup.WithContext(ctx)
	group.Go(func() error {
		defer cancel()
		secret := newSecret()
		url, err := startPartner(ctx, group, archive.Pool, secret)
		if err != nil {
			return err
		}
		if err := forward(archive, url, secret); err != nil {
			return err
		}
		for _, s := range services {
			group.Go(func() error { return s.Run(ctx) })
		}
		return story{archive.Pool}.tell(ctx, archive.Outbox)
	})
	return group.Wait()
}

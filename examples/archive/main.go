// Archive takes one archive from its request to its renewal, through four services
// and a partner's webhook, with one failure, its replay and a reconciliation.
package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/signal"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/event/ltans"
	"github.com/kazmaps/eventkit/kafka"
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
	databaseURL, brokers := os.Getenv("DATABASE_URL"), os.Getenv("KAFKA_BROKERS")
	if databaseURL == "" || brokers == "" {
		return errors.New("set DATABASE_URL and KAFKA_BROKERS, or have servers started with: make example NAME=archive")
	}
	ctx, cancel := context.WithTimeout(ctx, 10*time.Minute)
	defer cancel()

	pool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer pool.Close()
	partnerPool, err := pgxpool.New(ctx, databaseURL)
	if err != nil {
		return err
	}
	defer partnerPool.Close()
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: strings.Split(brokers, ",")})
	if err != nil {
		return err
	}
	defer broker.Close()
	if err := broker.EnsureTopics(ctx, ltans.Catalog.Topics()...); err != nil {
		return err
	}
	services, err := newServices(pool)
	if err != nil {
		return err
	}
	if err := services["archive"].box.Migrate(ctx); err != nil {
		return err
	}
	if _, err := pool.Exec(ctx, tables); err != nil {
		return err
	}

	group, ctx := errgroup.WithContext(ctx)
	for _, s := range services {
		group.Go(func() error { return s.box.Relay(ctx, broker) })
		group.Go(func() error { return s.consumer.Run(ctx, broker) })
	}
	group.Go(func() error {
		defer cancel()
		secret := newSecret()
		url, err := startPartner(ctx, group, partnerPool, secret)
		if err != nil {
			return err
		}
		forwarder, err := newForwarder(pool, url, secret)
		if err != nil {
			return err
		}
		group.Go(func() error { return forwarder.Run(ctx, broker) })
		return story{pool}.tell(ctx, services["archive"])
	})
	return group.Wait()
}

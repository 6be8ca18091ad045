package bank

import (
	"context"
	"log/slog"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/kafka"
)

// Session is the consumer groups' session timeout.
const Session = 6 * time.Second

// Replica is one process of the application.
type Replica struct {
	Producer    bool // or else a consumer
	Release     int
	Seed        uint64
	DatabaseURL string
	Brokers     []string
	Outside     string // the directory of the Outside
}

// Run works until ctx ends. Any error is one that the library gave up on.
func (r Replica) Run(ctx context.Context) error {
	pool, err := pgxpool.New(ctx, r.DatabaseURL)
	if err != nil {
		return err
	}
	broker := r.connect(ctx)
	if broker == nil {
		return nil
	}
	// The pools are left to the exit: closing one waits for its silent connections.
	defer broker.Close()
	group, ctx := errgroup.WithContext(ctx)
	if r.Producer {
		teller, err := NewTeller(pool)
		if err != nil {
			return err
		}
		group.Go(func() error { return teller.outbox.Relay(ctx, broker) })
		teller.work(ctx, r.Seed)
		return group.Wait()
	}
	aside, err := pgxpool.New(ctx, r.DatabaseURL)
	if err != nil {
		return err
	}
	outside, err := OpenOutside(r.Outside)
	if err != nil {
		return err
	}
	for _, name := range Groups {
		consumer, err := bookkeeper{name, aside, outside}.newConsumer(pool, r.Release)
		if err != nil {
			return err
		}
		group.Go(func() error { return consumer.Run(ctx, broker) })
	}
	return group.Wait()
}

// connect tries until ctx ends, as a supervisor would by restarting the process.
func (r Replica) connect(ctx context.Context) *kafka.Broker {
	for ; ctx.Err() == nil; Sleep(ctx, time.Second) {
		broker, err := kafka.Connect(ctx, kafka.Config{Brokers: r.Brokers, SessionTimeout: Session})
		if err == nil {
			return broker
		}
		slog.Warn("cannot start yet", "error", err)
	}
	return nil
}

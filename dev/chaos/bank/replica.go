package bank

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/kafka"
)

// Session is the consumer groups' session timeout.
const Session = 6 * time.Second

// Replica is one process of the application.
type Replica struct {
	Name        string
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
	outside, err := OpenOutside(r.Outside)
	if err != nil {
		return err
	}
	broker, err := kafka.New(kafka.Config{Brokers: r.Brokers, ClientID: ClientID(r.Name), SessionTimeout: Session})
	if err != nil {
		return err
	}
	// The pools are left to the exit: closing one waits for its silent connections.
	defer broker.Close()
	group, ctx := errgroup.WithContext(ctx)
	go r.competeFor(ctx, pool, outside)
	if r.Producer {
		teller, err := NewTeller(pool)
		if err != nil {
			return err
		}
		if err := teller.tick(outside); err != nil {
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
	for _, name := range Groups {
		consumer, err := bookkeeper{name, aside, outside}.newConsumer(pool, r.Release)
		if err != nil {
			return err
		}
		group.Go(func() error { return consumer.Run(ctx, broker) })
	}
	return group.Wait()
}

// ClientID is a replica's in Kafka. No record has it.
func ClientID(replica string) string { return "client-" + replica }

// competeFor takes each connection of the pool that comes free, and keeps it, for as long as PoolBusy holds.
func (r Replica) competeFor(ctx context.Context, pool *pgxpool.Pool, outside *Outside) {
	const pause = 200 * time.Millisecond
	for ; ctx.Err() == nil; Sleep(ctx, pause) {
		var taken []*pgxpool.Conn
		for outside.Is(PoolBusy(r.Name)) && ctx.Err() == nil {
			attempt, cancel := context.WithTimeout(ctx, pause)
			if conn, err := pool.Acquire(attempt); err == nil {
				taken = append(taken, conn)
			} else {
				<-attempt.Done()
			}
			cancel()
		}
		for _, conn := range taken {
			conn.Release()
		}
	}
}

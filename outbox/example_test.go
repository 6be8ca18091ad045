package outbox_test

import (
	"context"
	"database/sql"
	"fmt"
	"log"
	"os"
	"os/signal"
	"syscall"
	"time"

	wsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

func Example() {
	run := func(ctx context.Context) error {
		pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
		if err != nil {
			return err
		}
		defer pool.Close()
		broker, err := kafka.Connect(ctx, kafka.Config{Brokers: []string{"localhost:9092"}})
		if err != nil {
			return err
		}
		defer broker.Close()

		box, err := outbox.New(pool, outbox.Config{Service: "review"})
		if err != nil {
			return err
		}
		if err := box.Migrate(ctx); err != nil {
			return err
		}
		group, ctx := errgroup.WithContext(ctx)
		group.Go(func() error { return box.Relay(ctx, broker) })
		group.Go(func() error {
			return pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
				// The business write goes here.
				return box.Add(ctx, tx, event.New(event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5}))
			})
		})
		return group.Wait()
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// Events are validated before any SQL runs, so this example needs no database.
func ExampleOutbox_Message() {
	ctx := context.Background()
	pool, err := pgxpool.New(ctx, "postgres://localhost/review") // connects when first used
	if err != nil {
		log.Fatal(err)
	}
	box, err := outbox.New(pool, outbox.Config{Service: "review"})
	if err != nil {
		log.Fatal(err)
	}
	defer pool.Close()

	for _, rating := range []int{5, 9} {
		msg, err := box.Message(ctx, event.New(event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: rating}))
		if err != nil {
			fmt.Println(err)
			continue
		}
		fmt.Println(msg.Metadata.Get("Aggregate-Id"), string(msg.Payload))
	}
	// Output:
	// review:1001 {"review_id":1001,"place_id":7,"user_id":1234,"rating":5}
	// outbox: review.created: rating is 9, want 1 to 5
}

func ExampleOutbox_SchemaAdapter() {
	run := func(ctx context.Context) error {
		pool, err := pgxpool.New(ctx, os.Getenv("DATABASE_URL"))
		if err != nil {
			return err
		}
		defer pool.Close()
		box, err := outbox.New(pool, outbox.Config{Service: "review"})
		if err != nil {
			return err
		}

		tx, err := stdlib.OpenDBFromPool(pool).BeginTx(ctx, nil) // any *sql.DB on the same database
		if err != nil {
			return err
		}
		defer func() { _ = tx.Rollback() }()
		publisher, err := wsql.NewPublisher(tx, wsql.PublisherConfig{SchemaAdapter: box.SchemaAdapter()}, nil)
		if err != nil {
			return err
		}
		msg, err := box.Message(ctx, event.New(event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5}))
		if err != nil {
			return err
		}
		if err := publisher.Publish(topics.ReviewCreated, msg); err != nil {
			return err
		}
		return tx.Commit()
	}
	if err := run(context.Background()); err != nil {
		log.Fatal(err)
	}
}

// A request that the client repeats makes one event.
func ExampleOutbox_Add() {
	var (
		box       *outbox.Outbox // from outbox.New, for the service "review"
		pool      *pgxpool.Pool
		requestID string
	)
	ctx := context.Background()
	err := pgx.BeginFunc(ctx, pool, func(tx pgx.Tx) error {
		if _, err := tx.Exec(ctx, `INSERT INTO reviews (id, rating) VALUES (1001, 5) ON CONFLICT DO NOTHING`); err != nil {
			return err
		}
		created := event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5}
		return box.Add(ctx, tx, event.New(created, event.WithIdempotencyKey(requestID)))
	})
	if err != nil {
		log.Fatal(err)
	}
}

func ExampleOutbox_AddSQL() {
	var (
		box *outbox.Outbox // from outbox.New, for the service "review"
		tx  *sql.Tx        // with GORM: outbox.SQLTx(tx.Statement.ConnPool)
	)
	created := event.ReviewCreated{ReviewID: 1001, PlaceID: 7, UserID: 1234, Rating: 5}
	if err := box.AddSQL(context.Background(), tx, event.New(created)); err != nil {
		log.Fatal(err)
	}
	if err := tx.Commit(); err != nil {
		log.Fatal(err)
	}
}

// Every replica runs the relay until it is told to stop. One of them at a time is active.
func ExampleOutbox_Relay() {
	var (
		box    *outbox.Outbox // from outbox.New
		broker *kafka.Broker  // from kafka.Connect
	)
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	defer stop()
	if err := box.Relay(ctx, broker); err != nil {
		log.Print(err) // not an outage, which the relay waits out, but a missing migration or grant
	}
}

// A ban lifts by itself, unless it is made permanent first.
func ExampleOutbox_Schedule() {
	var (
		box *outbox.Outbox // from outbox.New, for the service "user"
		tx  pgx.Tx         // the transaction that bans the user
	)
	ctx := context.Background()
	until := time.Now().Add(7 * 24 * time.Hour)
	if err := box.Schedule(ctx, tx, "unban:1234", until, event.New(event.UserUnbanned{UserID: 1234})); err != nil {
		log.Fatal(err)
	}
}

// digestDue says that it is time to send a day's digest.
type digestDue struct {
	Day string `json:"day"`
}

func (digestDue) Spec() event.Spec {
	return event.Spec{Type: "kazmaps.notification.digest.requested", Publisher: "notification"}
}

// Each day is an aggregate of its own, so one that ends as a dead letter does not hold back the next.
func (d digestDue) AggregateID() string { return "digest:" + d.Day }

// Every replica says the same, and there is one event at nine on each working day. The
// expression is checked at once, so this example needs no database.
func ExampleOutbox_Every() {
	box, err := outbox.New(new(pgxpool.Pool), outbox.Config{Service: "notification"})
	if err != nil {
		log.Fatal(err)
	}
	almaty := time.FixedZone("Almaty", 5*60*60) // or time.LoadLocation("Asia/Almaty")
	digest := func(at time.Time) event.Any { return event.New(digestDue{Day: at.Format(time.DateOnly)}) }

	fmt.Println(box.Every("digest", "0 9 * * mon-fri", almaty, digest))
	fmt.Println(box.Every("never", "0 9 30 feb *", almaty, digest))
	// Output:
	// <nil>
	// outbox: Every "never": the expression "0 9 30 feb *": no day matches it
}

func ExampleOutbox_Unschedule() {
	var (
		box *outbox.Outbox // from outbox.New, for the service "user"
		tx  pgx.Tx         // the transaction that makes the ban permanent
	)
	ctx := context.Background()
	cancelled, err := box.Unschedule(ctx, tx, "unban:1234")
	if err == nil && !cancelled {
		// Consumers hear that the ban was lifted, so they must hear of the new one.
		err = box.Add(ctx, tx, event.New(event.UserBanned{UserID: 1234, Reason: "spam"}))
	}
	if err != nil {
		log.Fatal(err)
	}
}

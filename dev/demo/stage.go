package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/testservers"
	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/outbox"
	"github.com/kazmaps/eventkit/topics"
)

const attempts = 3

var (
	createdTopic = reviewCreated{}.Spec().Topic
	allTopics    = []string{createdTopic, reviewReplied{}.Spec().Topic, reviewUpdated{}.Spec().Topic}
)

// stage is the two services, and what an operator has to look at them with.
type stage struct {
	schema   schema.Name
	pool     *pgxpool.Pool
	broker   *kafka.Broker
	box      *outbox.Outbox
	consumer *inbox.Consumer
	queue    *dlq.Queue
	kafka    *kafkaclient.Client

	brokenReview atomic.Int64 // notifying of this review fails
	providerDown atomic.Bool
	refusals     atomic.Int64 // calls that found the provider down
	undo         []func(context.Context) error
}

func (s *stage) build(ctx context.Context, servers *testservers.Servers) (err error) {
	logger := slog.New(troubleOnly{slog.NewTextHandler(os.Stderr, &slog.HandlerOptions{Level: slog.LevelWarn})})
	if err := s.openDatabase(ctx, servers.DatabaseURL); err != nil {
		return fmt.Errorf("using Postgres: %w", err)
	}
	if err := s.openBroker(ctx, servers.Brokers, logger); err != nil {
		return err
	}
	if s.box, err = outbox.New(s.pool, outbox.Config{Service: "review", Schema: name, Logger: logger}); err != nil {
		return err
	}
	s.consumer, err = inbox.New(s.pool, inbox.Config{
		Service: "notification", Group: name, Schema: name, Logger: logger,
		Retry: dlq.Retry{Attempts: attempts, Initial: 100 * time.Millisecond},
	})
	if err != nil {
		return err
	}
	s.handle()
	if s.queue, err = dlq.New(s.pool, dlq.Config{Schema: name}); err != nil {
		return err
	}
	return s.box.Migrate(ctx)
}

func (s *stage) openDatabase(ctx context.Context, url string) (err error) {
	if s.schema, err = schema.Parse(name); err != nil {
		return err
	}
	if s.pool, err = pgxpool.New(ctx, url); err != nil {
		return err
	}
	s.undo = append(s.undo, func(context.Context) error { s.pool.Close(); return nil })
	if err := s.pool.Ping(ctx); err != nil {
		return err
	}
	s.undo = append(s.undo, func(ctx context.Context) error {
		_, err := s.pool.Exec(ctx, s.schema.SQL(`DROP SCHEMA IF EXISTS {{schema}} CASCADE`))
		return err
	})
	_, err = s.pool.Exec(ctx, s.schema.SQL(`CREATE SCHEMA {{schema}};`+tables))
	return err
}

func (s *stage) openBroker(ctx context.Context, brokers []string, logger *slog.Logger) (err error) {
	if s.broker, err = kafka.Connect(ctx, kafka.Config{Brokers: brokers, Logger: logger}); err != nil {
		return err
	}
	s.undo = append(s.undo, func(context.Context) error { return errors.Join(s.broker.Close(), deleteFromKafka(brokers)) })
	if s.kafka, err = kafkaclient.Connect(ctx, kafkaclient.Config{Brokers: brokers}); err != nil {
		return err
	}
	s.undo = append(s.undo, func(context.Context) error { s.kafka.Close(); return nil })
	wanted := make([]topics.Topic, len(allTopics))
	for i, topic := range allTopics {
		wanted[i] = topics.Topic{Name: topic, Partitions: 1}
	}
	return s.broker.EnsureTopics(ctx, wanted...)
}

// strike removes whatever build made, also after an interrupt.
func (s *stage) strike(ctx context.Context) (err error) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
	defer cancel()
	for i := len(s.undo) - 1; i >= 0; i-- {
		err = errors.Join(err, s.undo[i](ctx))
	}
	if err != nil {
		return fmt.Errorf("removing %s: %w", name, err)
	}
	return nil
}

func deleteFromKafka(brokers []string) error {
	admin, err := sarama.NewClusterAdmin(brokers, sarama.NewConfig())
	if err != nil {
		return err
	}
	defer admin.Close()
	errs := []error{admin.DeleteConsumerGroup(name)}
	for _, topic := range allTopics {
		errs = append(errs, admin.DeleteTopic(topic), admin.DeleteTopic(topics.DLQ(topic)))
	}
	for i, err := range errs {
		if errors.Is(err, sarama.ErrGroupIDNotFound) || errors.Is(err, sarama.ErrUnknownTopicOrPartition) {
			errs[i] = nil // the run ended before making it
		}
	}
	return errors.Join(errs...)
}

// troubleOnly drops the lines about single events, which the story tells itself.
type troubleOnly struct{ slog.Handler }

func (h troubleOnly) WithAttrs(attrs []slog.Attr) slog.Handler {
	return troubleOnly{h.Handler.WithAttrs(attrs)}
}

func (h troubleOnly) Handle(ctx context.Context, r slog.Record) error {
	for attr := range r.Attrs {
		if attr.Key == "event_id" {
			return nil
		}
	}
	return h.Handler.Handle(ctx, r)
}

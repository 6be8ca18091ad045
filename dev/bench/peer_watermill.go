package main

import (
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill"
	wkafka "github.com/ThreeDotsLabs/watermill-kafka/v3/pkg/kafka"
	wsql "github.com/ThreeDotsLabs/watermill-sql/v3/pkg/sql"
	"github.com/ThreeDotsLabs/watermill/components/forwarder"
	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"
	"github.com/jackc/pgx/v5/stdlib"
	"github.com/rcrowley/go-metrics"

	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/outbox"
)

const (
	forwarderTopic = "outbox"

	createPlainInbox = `CREATE TABLE plain_inbox (event_id text COLLATE "C" PRIMARY KEY, handled_at timestamptz NOT NULL DEFAULT now())`
	claimPlain       = `INSERT INTO plain_inbox (event_id) VALUES ($1) ON CONFLICT DO NOTHING`
)

var forwarderSchema = wsql.DefaultPostgreSQLSchema{SubscribeBatchSize: 5000, GeneratePayloadType: func(string) string { return "BYTEA" }}

// forwarderFixture is the forwarder's table with the workload pending.
func (l *lab) forwarderFixture(w workload) fixture {
	key := fmt.Sprintf("%d events over %d aggregates for the forwarder", w.Events, w.Aggregates)
	return fixture{key, &blank, func(ctx context.Context, db database) error {
		for _, q := range forwarderSchema.SchemaInitializingQueries(forwarderTopic) {
			if err := db.run(ctx, q.Query); err != nil {
				return err
			}
		}
		return inChunks(w.Events, func(from, to int) error { return writeForwarder(ctx, db.Pool, l.relayTopic, w, from, to) })
	}}
}

// writeForwarder commits the events in [from, to) through Watermill's own publishers.
func writeForwarder(ctx context.Context, pool *pgxpool.Pool, topic string, w workload, from, to int) error {
	var messages []*message.Message
	for n := from; n < to; n++ {
		r, err := w.record(ctx, n)
		if err != nil {
			return err
		}
		messages = append(messages, transport.Message(r))
	}
	db := stdlib.OpenDBFromPool(pool)
	defer db.Close()
	publisher, err := wsql.NewPublisher(db, wsql.PublisherConfig{SchemaAdapter: forwarderSchema}, nil)
	if err != nil {
		return err
	}
	return forwarder.NewPublisher(publisher, forwarder.PublisherConfig{ForwarderTopic: forwarderTopic}).Publish(topic, messages...)
}

// forward runs Watermill's forwarder, tuned. It gets keys and acks from all replicas, so that it does the same job.
func (w *worker) forward(ctx context.Context) error {
	config := wsql.SubscriberConfig{
		SchemaAdapter: forwarderSchema, OffsetsAdapter: wsql.DefaultPostgreSQLOffsetsAdapter{}, InitializeSchema: true,
		PollInterval: 5 * time.Millisecond,
	}
	producer := wkafka.DefaultSaramaSyncPublisherConfig()
	producer.Producer.RequiredAcks = sarama.WaitForAll
	producer.Version = sarama.V2_8_0_0
	withoutSaramaMetrics()
	logger := watermill.NopLogger{}
	subscriber, err := wsql.NewSubscriber(stdlib.OpenDBFromPool(w.pool), config, logger)
	if err != nil {
		return err
	}
	publisher, err := wkafka.NewPublisher(wkafka.PublisherConfig{
		Brokers: []string{w.Broker}, OverwriteSaramaConfig: producer, Marshaler: wkafka.NewWithPartitioningMarshaler(outbox.PartitionKey),
	}, logger)
	if err != nil {
		return err
	}
	defer publisher.Close()
	f, err := forwarder.NewForwarder(subscriber, publisher, logger, forwarder.Config{ForwarderTopic: forwarderTopic})
	if err != nil {
		return err
	}
	return f.Run(ctx)
}

// withoutSaramaMetrics saves a peer the time that sarama's own metrics cost on every request.
func withoutSaramaMetrics() { metrics.UseNilMetrics = true }

// consumeByHand is the consumer that a careful team writes without this library: a
// Watermill Router, and a transaction that claims the event's id and calls the handler.
func (w *worker) consumeByHand(ctx context.Context) error {
	withoutSaramaMetrics()
	config := wkafka.DefaultSaramaSubscriberConfig()
	config.Version = sarama.V2_8_0_0
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.ChannelBufferSize = 4096
	logger := watermill.NopLogger{}
	subscriber, err := wkafka.NewSubscriber(wkafka.SubscriberConfig{
		Brokers: []string{w.Broker}, ConsumerGroup: w.Group, OverwriteSaramaConfig: config, Unmarshaler: wkafka.DefaultMarshaler{},
	}, logger)
	if err != nil {
		return err
	}
	router, err := message.NewRouter(message.RouterConfig{}, logger)
	if err != nil {
		return err
	}
	watch := w.startStopwatch(ctx, countApplied)
	router.AddConsumerHandler("reviews", w.Topic, subscriber, func(msg *message.Message) error {
		var r review
		if err := json.Unmarshal(msg.Payload, &r); err != nil {
			return err
		}
		return pgx.BeginFunc(ctx, w.pool, func(tx pgx.Tx) error {
			claim, err := tx.Exec(ctx, claimPlain, msg.UUID)
			if err != nil || claim.RowsAffected() == 0 {
				return err
			}
			return w.apply(ctx, tx, watch, r)
		})
	})
	return router.Run(ctx)
}

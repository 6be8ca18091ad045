package kafka_test

import (
	"context"
	"fmt"
	"log"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kfake"

	"github.com/kazmaps/eventkit/kafka"
	"github.com/kazmaps/eventkit/topics"
)

func Example() {
	cluster := kfake.MustCluster() // stands in for your Kafka
	defer cluster.Close()

	ctx := context.Background()
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: cluster.ListenAddrs()})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()
	if err := broker.EnsureTopics(ctx, topics.Topic{Name: topics.ReviewCreated}); err != nil {
		log.Fatal(err)
	}

	// An outbox's Relay and an inbox's Run take the broker and do the rest.
	msg := message.NewMessage("event-1", []byte(`{"review_id":21}`))
	msg.Metadata.Set(kafka.KeyMetadata, "21")
	if err := broker.Publish(topics.ReviewCreated, msg); err != nil {
		log.Fatal(err)
	}

	subscriber, err := broker.Subscriber("notification")
	if err != nil {
		log.Fatal(err)
	}
	messages, err := subscriber.Subscribe(ctx, topics.ReviewCreated)
	if err != nil {
		log.Fatal(err)
	}
	got := <-messages
	fmt.Println(got.UUID, string(got.Payload), "in partition", got.Metadata.Get(kafka.PartitionMetadata))
	got.Ack()
	// Output: event-1 {"review_id":21} in partition 0
}

func ExampleBroker_Publisher() {
	cluster := kfake.MustCluster(kfake.SeedTopics(1, "places")) // stands in for your Kafka
	defer cluster.Close()
	broker, err := kafka.Connect(context.Background(), kafka.Config{Brokers: cluster.ListenAddrs(), Compression: kafka.Zstd})
	if err != nil {
		log.Fatal(err)
	}
	defer broker.Close()

	// A Watermill Router does this when a handler stops.
	publisher := broker.Publisher()
	_ = publisher.Close()

	fmt.Println(broker.Publish("places", message.NewMessage("event-1", nil)))
	// Output: <nil>
}

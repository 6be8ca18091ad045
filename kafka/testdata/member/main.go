// Member prints and acknowledges a topic's payloads: member BROKER GROUP TOPIC.
package main

import (
	"context"
	"fmt"
	"log"
	"os"

	"github.com/kazmaps/eventkit/kafka"
)

func main() {
	ctx := context.Background()
	broker, err := kafka.Connect(ctx, kafka.Config{Brokers: os.Args[1:2]})
	if err != nil {
		log.Fatal(err)
	}
	subscriber, err := broker.Subscriber(os.Args[2])
	if err != nil {
		log.Fatal(err)
	}
	messages, err := subscriber.Subscribe(ctx, os.Args[3])
	if err != nil {
		log.Fatal(err)
	}
	for msg := range messages {
		fmt.Println(string(msg.Payload))
		msg.Ack()
	}
}

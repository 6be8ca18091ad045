package main

import (
	"context"
	"fmt"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

// gatedBroker puts a gate before each subscriber. It also gives the consumer a Kafka group
// of the run's own, while its group in Postgres stays the one that the fixture's rows belong to.
type gatedBroker struct {
	*kafka.Broker
	watch *stopwatch
}

func gated(broker *kafka.Broker, watch *stopwatch) inbox.Broker {
	watch.startedByIntake = !slices.Contains(watch.Withheld, watch.Topic)
	return gatedBroker{broker, watch}
}

func (b gatedBroker) Subscriber(string) (message.Subscriber, error) {
	subscriber, err := b.Broker.Subscriber(b.watch.Group)
	if err != nil {
		return nil, err
	}
	batches, ok := subscriber.(transport.BatchSubscriber)
	if !ok {
		return nil, fmt.Errorf("%T hands over no batches", subscriber)
	}
	return &gate{Subscriber: subscriber, BatchSubscriber: batches, watch: b.watch, fetched: map[string]int{}}, nil
}

// gate decides which records a consumer gets when, and starts its stopwatch.
type gate struct {
	message.Subscriber
	transport.BatchSubscriber
	watch *stopwatch

	fetched map[string]int // from each topic
	total   int
	warm    bool
}

// Fetch holds the other records back until those of the warm-up are handled. A consumer stores
// thousands of events ahead of its handlers, and that work must not escape the clock.
func (g *gate) Fetch(ctx context.Context, topics []string, limit int) ([]transport.Batch, error) {
	switch {
	case g.total < g.watch.Warm:
		limit = min(limit, g.watch.Warm-g.total)
	case g.watch.Warm > 0 && !g.warm:
		if err := g.watch.beginAfter(ctx, g.total); err != nil {
			return nil, err
		}
		g.warm = true
	}
	batches, err := g.BatchSubscriber.Fetch(ctx, g.open(topics), limit)
	for _, batch := range batches {
		g.fetched[batch.Topic] += len(batch.Records)
		g.total += len(batch.Records)
	}
	if g.watch.Warm == 0 && g.total > 0 {
		g.watch.begin(0)
	}
	return batches, err
}

// open returns those of the topics that may deliver now. In the worst order that is the one
// of the last type that has records left.
func (g *gate) open(topics []string) []string {
	if w := g.watch.Workload; g.watch.WorstOrder {
		for kind := w.Types - 1; kind >= 0; kind-- {
			topic := topicOf(g.watch.Topic, kind)
			if slices.Contains(topics, topic) && g.fetched[topic] < w.eventsOf(kind) {
				return []string{topic}
			}
		}
	}
	return slices.DeleteFunc(slices.Clone(topics), func(topic string) bool { return slices.Contains(g.watch.Withheld, topic) })
}

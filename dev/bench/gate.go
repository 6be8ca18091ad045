package main

import (
	"context"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

// regrouped gives a consumer a Kafka group of the run's own, while its group in
// Postgres stays the one that the fixture's rows belong to.
type regrouped struct {
	*kafka.Broker
	group string
	gate  gate // nil: the topics arrive as they please
}

func (r *regrouped) Subscriber(string) (message.Subscriber, error) {
	subscriber, err := r.Broker.Subscriber(r.group)
	if err != nil || r.gate == nil {
		return subscriber, err
	}
	return gated{subscriber, r.gate}, nil
}

func (r *regrouped) CommittedOffsets(ctx context.Context, _ string, topics []string) (transport.Offsets, error) {
	return r.Broker.CommittedOffsets(ctx, r.group, topics)
}

func (r *regrouped) Drained(ctx context.Context, _ string, ends transport.Offsets) (bool, error) {
	return r.Broker.Drained(ctx, r.group, ends)
}

// gate delivers a workload's topics in the worst order: the last type's first, and each
// other only when all of the one before is acknowledged.
type gate map[string]*turn

type turn struct {
	events     int
	open, done chan struct{}
	begin      func()
}

func newGate(topic string, w workload, begin func()) gate {
	g, open := gate{}, make(chan struct{})
	close(open)
	for kind := w.Types - 1; kind >= 0; kind-- {
		t := &turn{open: open, done: make(chan struct{}), begin: begin}
		for n := range w.Events {
			if w.kind(n) == kind {
				t.events++
			}
		}
		g[topicOf(topic, kind)], open = t, t.done
	}
	return g
}

type gated struct {
	message.Subscriber
	gate gate
}

func (g gated) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	in, err := g.Subscriber.Subscribe(ctx, topic)
	if err != nil {
		return nil, err
	}
	out, t := make(chan *message.Message), g.gate[topic]
	delivered := make(chan *message.Message, t.events)
	go t.watch(ctx, delivered)
	go func() {
		defer close(out)
		select {
		case <-t.open:
		case <-ctx.Done():
		}
		for msg := range in {
			t.begin()
			select {
			case delivered <- msg:
			default: // a redelivery after the turn
			}
			select {
			case out <- msg:
			case <-ctx.Done():
				return
			}
		}
	}()
	return out, nil
}

// watch ends the turn once all its events are acknowledged. One that a rebalance
// took back comes again.
func (t *turn) watch(ctx context.Context, delivered <-chan *message.Message) {
	for acked := map[string]bool{}; len(acked) < t.events; {
		select {
		case <-ctx.Done():
			return
		case msg := <-delivered:
			select {
			case <-msg.Acked():
				acked[msg.UUID] = true
			case <-msg.Context().Done():
			}
		}
	}
	close(t.done)
}

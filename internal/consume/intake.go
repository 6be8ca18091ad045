package consume

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// intakeBuffer is how many messages of a topic share one check of the group's handlers.
const intakeBuffer = 256

// topics lists the topics of this replica's handlers.
func (e *Engine) topics() []string {
	var names []string
	for _, h := range e.Handlers() {
		names = append(names, h.Topic)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// subscribe feeds the queue from the broker until ctx ends.
func (s *session) subscribe(ctx context.Context) {
	if s.broker == nil {
		s.receiving.Store(true)
		return
	}
	if s.progress != nil && !s.persist(ctx, s.kafka, func() error { return s.recordBeginnings(ctx, s.progress) }) {
		return
	}
	subscriber, err := s.broker.Subscriber(s.config.Group)
	if err != nil {
		s.fail(fmt.Errorf("subscriber for group %s: %w", s.config.Group, err))
		return
	}
	var wg sync.WaitGroup
	defer func() {
		if err := subscriber.Close(); err != nil {
			s.telemetry.logger.WarnContext(ctx, "inbox: closing the subscriber failed", "error", err)
		}
		wg.Wait()
	}()
	for _, topic := range s.topics() {
		var messages <-chan *message.Message
		subscribed := s.persist(ctx, s.kafka, func() (err error) {
			messages, err = subscriber.Subscribe(transport.WithPipelining(ctx), topic)
			return err
		})
		if !subscribed {
			return
		}
		buffered := make(chan *message.Message, intakeBuffer)
		wg.Go(func() { s.forward(ctx, topic, messages, buffered) })
		wg.Go(func() { s.intake(ctx, topic, buffered) })
	}
	s.subscriber = subscriber
	s.receiving.Store(true)
	<-ctx.Done()
}

func (s *session) forward(ctx context.Context, topic string, from <-chan *message.Message, to chan<- *message.Message) {
	defer close(to)
	for {
		select {
		case <-ctx.Done():
			return
		case msg, open := <-from:
			if !open {
				if ctx.Err() == nil {
					s.fail(fmt.Errorf("the subscription to %s ended: close the broker only after Run returns", topic))
				}
				return
			}
			to <- msg
		}
	}
}

// intake turns a topic's messages into items, in their order, until the channel closes.
func (s *session) intake(ctx context.Context, topic string, messages <-chan *message.Message) {
	var items []*item
	for msg := range messages {
		set := s.set.Load()
		if ctx.Err() != nil {
			continue
		}
		for more := len(messages); ; more-- {
			it := s.newItem(set, transport.Record(topic, msg))
			it.msg, items = msg, append(items, it)
			if more == 0 {
				break
			}
			msg = <-messages
		}
		if s.confirmSkips(ctx, items) {
			s.queue.push(slices.DeleteFunc(items, func(it *item) bool {
				if it.route.Skip {
					it.msg.Ack()
				}
				return it.route.Skip
			})...)
		}
		clear(items)
		items = items[:0]
	}
}

// confirmSkips makes sure that no replica has registered a handler for a record
// that is about to be skipped. Other records get that check in their pass.
func (s *session) confirmSkips(ctx context.Context, items []*item) bool {
	if !slices.ContainsFunc(items, func(it *item) bool { return it.route.Skip }) {
		return true
	}
	return s.persist(ctx, s.database, func() error {
		set, err := s.fresh(ctx)
		if err != nil {
			return err
		}
		for i, it := range items {
			if it.set != set {
				items[i] = s.newItem(set, it.Record)
				items[i].msg = it.msg
			}
		}
		return nil
	})
}

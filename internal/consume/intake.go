package consume

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/consume/position"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// intakeBuffer is how many messages of a topic share one check of the group's handlers.
const intakeBuffer = 256

// discoveryInterval is how often the broker is asked for topics that fit a pattern.
const discoveryInterval = 2 * time.Second

// topics lists the topics of this replica's handlers.
func (e *Engine) topics() []string {
	var names []string
	for _, h := range e.Handlers() {
		names = append(names, h.Topic)
	}
	slices.Sort(names)
	return slices.Compact(names)
}

// subscribe feeds the scheduler from the broker until ctx ends, and takes acknowledgements until drainCtx does.
func (s *session) subscribe(ctx, drainCtx context.Context) {
	if s.broker == nil {
		s.receiving.Store(true)
		return
	}
	if s.progress != nil && !s.persist(ctx, s.kafka, func() error { return s.recordBeginnings(ctx) }) {
		return
	}
	subscriber, err := s.broker.Subscriber(s.config.Group)
	if err != nil {
		s.fail(fmt.Errorf("subscriber for group %s: %w", s.config.Group, err))
		return
	}
	subscribeCtx, unsubscribe := context.WithCancel(transport.WithPipelining(context.WithoutCancel(ctx)))
	watch := s.newPositionWatch()
	subscribeCtx = watch.withGaps(subscribeCtx)
	var wg sync.WaitGroup
	wg.Go(func() { watch.run(ctx) })
	defer func() {
		<-drainCtx.Done()
		if err := subscriber.Close(); err != nil {
			s.telemetry.logger.WarnContext(ctx, "inbox: closing the subscriber failed", "error", err)
		}
		unsubscribe()
		wg.Wait()
		watch.afterCommits(ctx)
	}()
	subscribed := map[string]bool{}
	join := func() error {
		topics, err := s.expand(ctx, s.topics())
		if err != nil {
			return err
		}
		for _, topic := range slices.DeleteFunc(topics, func(topic string) bool { return subscribed[topic] }) {
			// A call that hangs must not outlast a stop.
			stop := context.AfterFunc(drainCtx, unsubscribe)
			messages, err := subscriber.Subscribe(subscribeCtx, topic)
			if stop(); err != nil {
				return err
			}
			subscribed[topic] = true
			buffered := make(chan *message.Message, intakeBuffer)
			wg.Go(func() { s.forward(ctx, topic, messages, buffered) })
			wg.Go(func() { s.intake(ctx, topic, buffered, watch) })
		}
		return nil
	}
	if !s.persist(ctx, s.kafka, join) {
		return
	}
	s.subscriber = subscriber
	s.receiving.Store(true)
	for slices.ContainsFunc(s.topics(), route.IsPattern) && retry.Sleep(ctx, discoveryInterval) {
		s.kafka.Observe(ctx, join())
	}
}

// expand replaces the patterns among names with the broker's topics that fit them.
func (s *session) expand(ctx context.Context, names []string) ([]string, error) {
	lister, ok := s.broker.(transport.TopicLister)
	if !ok {
		return names, nil
	}
	ctx, cancel := context.WithTimeout(ctx, brokerTimeout)
	defer cancel()
	return route.Resolve(ctx, lister, names)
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
func (s *session) intake(ctx context.Context, topic string, messages <-chan *message.Message, watch *positionWatch) {
	var (
		batch    []*message.Message
		arrivals []position.Arrival
		items    []*item
	)
	identify := func() error { return s.positions.Identify(ctx, arrivals...) }
	for msg := range messages {
		if watch.beforeRecords(ctx); ctx.Err() != nil {
			continue
		}
		batch = append(batch[:0], msg)
		for range len(messages) {
			batch = append(batch, <-messages)
		}
		arrivals = arrivals[:0]
		for _, msg := range batch {
			arrivals = append(arrivals, arrival(topic, msg))
		}
		// Most batches need no query, and so say nothing of whether Postgres is back.
		if identify() != nil && !s.persist(ctx, s.identifying, identify) {
			continue
		}
		set := s.set.Load()
		for i, a := range arrivals {
			it := s.newItem(set, a.Record)
			it.msg = batch[i]
			items = append(items, it)
		}
		if s.confirmSkips(ctx, items) {
			s.scheduler.push(slices.DeleteFunc(items, func(it *item) bool {
				if it.Route.Skip {
					it.msg.Ack()
				}
				return it.Route.Skip
			})...)
		}
		clear(batch)
		clear(arrivals)
		clear(items)
		items = items[:0]
	}
}

// confirmSkips makes sure that no replica has registered a handler for a record
// that is about to be skipped. Other records get that check in their pass.
func (s *session) confirmSkips(ctx context.Context, items []*item) bool {
	if !slices.ContainsFunc(items, func(it *item) bool { return it.Route.Skip }) {
		return true
	}
	return s.persist(ctx, s.reading, func() error {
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

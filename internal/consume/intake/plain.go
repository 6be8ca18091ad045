package intake

import (
	"context"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// plainSource is any Watermill subscriber. It cannot seek, so the broker's commits say where the group is.
type plainSource struct {
	reader     *Reader
	subscriber message.Subscriber
	// runCtx is Run's. The subscriptions outlast it, so that the last acknowledgements count.
	runCtx, subscribeCtx context.Context
	unsubscribe          context.CancelFunc
	forwarders           sync.WaitGroup

	buffers map[string]chan *message.Message
	arrived retry.Signal
	fetched []*message.Message
}

func newPlainSource(ctx context.Context, r *Reader, subscriber message.Subscriber) *plainSource {
	s := &plainSource{reader: r, subscriber: subscriber, runCtx: ctx, buffers: map[string]chan *message.Message{}, arrived: retry.NewSignal()}
	s.subscribeCtx, s.unsubscribe = context.WithCancel(context.WithoutCancel(ctx))
	return s
}

func (s *plainSource) follow(topic string) error {
	// A call that hangs must not outlast a stop.
	defer context.AfterFunc(s.runCtx, s.unsubscribe)()
	messages, err := s.subscriber.Subscribe(s.subscribeCtx, topic)
	if err != nil {
		return err
	}
	buffer := make(chan *message.Message, fetchRecords)
	s.buffers[topic] = buffer
	s.forwarders.Go(func() { s.forward(messages, buffer) })
	return nil
}

func (s *plainSource) forward(from <-chan *message.Message, to chan<- *message.Message) {
	defer s.arrived.Wake()
	defer close(to)
	for {
		select {
		case <-s.subscribeCtx.Done():
			return
		case msg, open := <-from:
			if !open {
				return
			}
			select {
			case to <- msg:
				s.arrived.Wake()
			case <-s.subscribeCtx.Done():
				return
			}
		}
	}
}

func (s *plainSource) fetch(ctx context.Context, topics []string) (batches []transport.Batch, err error) {
	s.fetched = nil
	for {
		for _, topic := range topics {
			messages, open := take(s.buffers[topic])
			if !open {
				return nil, fmt.Errorf("the channel of %s was closed", topic)
			}
			for _, msg := range messages {
				r := transport.Record(topic, msg)
				partition := transport.Partition{Topic: topic, ID: r.Partition}
				batches = append(batches, transport.Batch{Partition: partition, TopicID: transport.TopicID(msg.Context()), Records: []envelope.Record{r}})
			}
			s.fetched = slices.Concat(s.fetched, messages)
		}
		if len(batches) > 0 || !s.arrived.Wait(ctx, fetchTime) {
			return batches, nil
		}
	}
}

// take returns what a buffer has now.
func take(buffer <-chan *message.Message) (messages []*message.Message, open bool) {
	for len(messages) < fetchRecords {
		select {
		case msg, open := <-buffer:
			if !open {
				return nil, false
			}
			messages = append(messages, msg)
		default:
			return messages, true
		}
	}
	return messages, true
}

func (s *plainSource) store(ctx context.Context, batches []transport.Batch) error {
	if err := s.reader.identify(ctx, batches); err != nil {
		return err
	}
	if err := s.reader.intake.storeBatches(ctx, batches, false, s.reader.replica.Accept); err != nil {
		return err
	}
	for _, msg := range s.fetched {
		msg.Ack()
	}
	return nil
}

func (s *plainSource) check(context.Context) error { return nil }

func (s *plainSource) drained(ctx context.Context, ends transport.Offsets, since time.Time) (bool, error) {
	if s.reader.progress == nil {
		return time.Since(since) >= s.reader.replica.AbsentAfter, nil
	}
	return s.reader.progress.Drained(ctx, s.reader.intake.store.Group(), ends)
}

func (s *plainSource) close() {
	s.unsubscribe()
	s.forwarders.Wait()
}

package kafkaclient

import (
	"context"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Subscriber is a Member that is also a Watermill subscriber.
type Subscriber struct {
	*Member
	onClose func(*Subscriber)
	closing sync.Once

	// subscribing guards subscriptions, which has the latest one of each topic.
	subscribing   sync.Mutex
	subscriptions map[string]subscription
}

// subscription is one Subscribe call.
type subscription struct {
	ctx context.Context
	// ended is closed when the topic is free for another call.
	ended chan struct{}
}

// Subscriber returns a member that joins group with its first topic, and calls onClose when it has left.
func (c *Client) Subscriber(group string, onClose func(*Subscriber)) (*Subscriber, error) {
	member, err := c.newMember(group)
	if err != nil {
		return nil, err
	}
	return &Subscriber{Member: member, onClose: onClose, subscriptions: map[string]subscription{}}, nil
}

// Subscribe implements message.Subscriber.
func (s *Subscriber) Subscribe(ctx context.Context, topic string) (<-chan *message.Message, error) {
	s.subscribing.Lock()
	defer s.subscribing.Unlock()
	if earlier, ok := s.subscriptions[topic]; ok && earlier.ctx.Err() != nil {
		<-earlier.ended
	}
	out := make(chan *message.Message)
	err := s.follow(topic, reader{resume: fromCommit, deliver: func(c *cursor) { deliver(ctx, c, out) }})
	if err != nil {
		return nil, err
	}
	ended := make(chan struct{})
	s.subscriptions[topic] = subscription{ctx, ended}
	go func() {
		select {
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		s.unfollow(topic)
		close(out)
		close(ended)
	}()
	return out, nil
}

func fromCommit(_ context.Context, assigned transport.Assignment) (transport.Start, error) {
	return transport.Start{At: assigned.Commit}, nil
}

// Close cancels the messages in flight, commits, leaves the group and closes the channels.
// If Kafka is unreachable it gives up on the commit after a few seconds.
func (s *Subscriber) Close() error {
	s.closing.Do(func() {
		s.close()
		s.subscribing.Lock()
		for _, sub := range s.subscriptions {
			<-sub.ended
		}
		s.subscribing.Unlock()
		s.onClose(s)
	})
	return nil
}

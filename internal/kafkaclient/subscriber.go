package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/retry"
)

// Subscriber is one member of a consumer group, for all the topics that it subscribes to.
type Subscriber struct {
	*Member // for a reader of batches
	client  *Client
	kgo     *kgo.Client
	group   string
	logger  *slog.Logger
	onClose func(*Subscriber)

	ctx     context.Context // the subscriber's lifetime
	cancel  context.CancelFunc
	hangUp  context.CancelFunc // ends franz-go's requests
	closing sync.Once
	workers sync.WaitGroup

	window     window
	inflater   inflater
	commitTurn chan struct{} // held while a commit is made, so that none undoes a later one

	fetchFailure atomic.Pointer[failure]

	membership, reading, committing, reporting *retry.Outage

	mu            sync.Mutex
	subscriptions map[string]*subscription
	partitions    map[place]*partition // replaced, never changed
}

type place struct {
	topic string
	id    int32
}

type failure struct {
	err error
	at  time.Time
}

// Subscriber returns a member that joins group with its first Subscribe call, and calls
// onClose when it has left.
func (c *Client) Subscriber(group string, onClose func(*Subscriber)) (*Subscriber, error) {
	member, err := c.newMember(group)
	if err != nil {
		return nil, err
	}
	logger := c.config.Logger.With("group", group)
	s := &Subscriber{
		Member: member, client: c, group: group, logger: logger, onClose: onClose,
		window: window{limit: subscriberRoom}, commitTurn: make(chan struct{}, 1),
		membership:    retry.NewOutage(logger, "taking part in the Kafka group"),
		reading:       retry.NewOutage(logger, "reading from Kafka"),
		committing:    retry.NewOutage(logger, "committing Kafka offsets"),
		reporting:     retry.NewOutage(logger, "recording a gap in a Kafka partition"),
		subscriptions: map[string]*subscription{}, partitions: map[place]*partition{},
	}
	s.ctx, s.cancel = context.WithCancel(context.Background())
	var connected context.Context
	connected, s.hangUp = context.WithCancel(context.Background())
	s.kgo, err = c.dial(
		kgo.WithContext(connected), kgo.WithHooks(groupHook{s}),
		kgo.MetadataMaxAge(metadataAge), kgo.MetadataMinAge(metadataAge/4),

		kgo.ConsumerGroup(group), kgo.DisableAutoCommit(), kgo.BlockRebalanceOnPoll(),
		// The group falls back to range while it has a member that knows nothing else.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()),
		kgo.SessionTimeout(c.config.SessionTimeout), kgo.RebalanceTimeout(c.config.RebalanceTimeout),
		kgo.HeartbeatInterval(min(heartbeatInterval, c.config.SessionTimeout/4)),
		kgo.OnPartitionsAssigned(s.joined), kgo.AdjustFetchOffsetsFn(s.start),
		kgo.OnPartitionsRevoked(s.revoked), kgo.OnPartitionsLost(s.lost),

		// Markers are kept so that commits pass them, and no offset is reset without our knowing.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()), kgo.KeepControlRecords(),
		kgo.ConsumeStartOffset(kgo.NewOffset().AtStart()), kgo.ConsumeResetOffset(kgo.NoResetOffset()),
		kgo.FetchMaxBytes(fetchBytes), kgo.FetchMaxPartitionBytes(partitionFetchBytes), kgo.FetchMaxWait(fetchWait),
		kgo.BrokerMaxReadBytes(2*hugeBytes), kgo.WithDecompressor(&s.inflater),
	)
	if err != nil {
		member.close()
		return nil, err
	}
	s.workers.Go(s.poll)
	s.workers.Go(s.commitOften)
	s.workers.Go(s.watchReading)
	return s, nil
}

func (s *Subscriber) assigned() map[place]*partition {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.partitions
}

// Health reports why the subscriber cannot take part in its group or read one of its topics
// at the moment. A quota or a slow rebalance is no reason.
func (s *Subscriber) Health(ctx context.Context) error {
	if err := errors.Join(s.membership.Err(), s.reading.Err(), s.committing.Err(), s.reporting.Err()); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return s.Member.Health(ctx)
}

func (s *Subscriber) watchReading() {
	for retry.Sleep(s.ctx, heartbeatInterval) {
		var trouble error
		// franz-go repeats a lasting failure at least with each look at the metadata.
		if f := s.fetchFailure.Load(); f != nil && time.Since(f.at) < metadataAge+time.Second {
			trouble = f.err
		}
		for at := range s.assigned() {
			_, _, err := s.kgo.PartitionLeader(at.topic, at.id)
			if err != nil && !errors.Is(err, kerr.UnknownTopicOrPartition) {
				trouble = inPartition(at.topic, at.id, err)
			}
		}
		s.reading.Observe(s.ctx, trouble)
	}
}

// Close cancels the messages in flight, commits, leaves the group and closes the channels.
// If Kafka is unreachable it gives up on the commit after a few seconds.
func (s *Subscriber) Close() error {
	s.closing.Do(func() {
		s.mu.Lock()
		s.cancel()
		s.mu.Unlock()
		s.release(func(*partition) bool { return true }, true)
		s.leave()
		s.workers.Wait()
		// franz-go's Close ends with a poll, which its own goroutine for leaving may be waiting behind.
		s.kgo.AllowRebalance()
		s.close()
		s.onClose(s)
	})
	return nil
}

// leave closes the client, which leaves the group and so spares the others the wait for the
// session timeout. Were those two steps, a subscription that ends between them would start a fetch.
func (s *Subscriber) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
	defer cancel()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		s.kgo.Close()
	}()
	select {
	case <-closed:
	case <-time.After(partingTimeout / 3):
		// franz-go first sits out a rebalance, which may be waiting for a slow peer.
		id, _ := s.kgo.GroupMetadata()
		request := kmsg.LeaveGroupRequest{Group: s.group, MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
		if _, err := request.RequestWith(ctx, s.kgo); err != nil {
			s.logger.DebugContext(ctx, "could not leave the Kafka group", "error", err)
		}
	}
	s.hangUp()
	<-closed
}

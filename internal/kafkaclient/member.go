package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// heartbeatInterval is also how long a member may take to notice a rebalance.
	heartbeatInterval = 500 * time.Millisecond
	// metadataAge is how often a member looks for new topics, partitions and leaders. Each
	// look asks another broker, so one with stale metadata misleads it for no longer.
	metadataAge = 2 * time.Second
	// partingTimeout bounds a partition's last commit, and again the leaving of the group.
	partingTimeout = 3 * time.Second
)

var errMemberClosed = errors.New("the subscriber is closed")

// Member is one member of a consumer group, for all the topics that it follows. franz-go
// keeps it in the group and says which partitions it owns, and a cursor reads each of those.
type Member struct {
	client *Client
	kgo    *kgo.Client
	group  string
	logger *slog.Logger

	ctx     context.Context // the member's lifetime
	cancel  context.CancelFunc
	hangUp  context.CancelFunc // ends franz-go's requests
	workers sync.WaitGroup
	// arrived is woken when Fetch may find something new.
	arrived retry.Signal
	// turns counts the times that Fetch has taken from a partition.
	turns atomic.Int64

	// commitTurn is held while a commit is made, so that none undoes a later one. It guards lastCommit.
	commitTurn chan struct{}
	lastCommit time.Time

	membership, reading, committing *retry.Outage

	// reassigning is held while cursors are stopped and started, which may wait for a commit.
	reassigning sync.Mutex
	owned       map[transport.Partition]bool

	mu       sync.Mutex
	followed map[string]reader
	cursors  map[transport.Partition]*cursor
	fetchers map[int32]retry.Signal // by broker
}

var _ transport.BatchSubscriber = (*Member)(nil)

// newMember returns a member that joins group once a topic that it follows exists.
func (c *Client) newMember(group string) (*Member, error) {
	if group == "" || len(group) > 255 {
		return nil, fmt.Errorf("the group's name has %d bytes, want 1 to 255", len(group))
	}
	logger := c.config.Logger.With("group", group)
	m := &Member{
		client: c, group: group, logger: logger,
		arrived:    retry.NewSignal(),
		commitTurn: make(chan struct{}, 1),
		membership: retry.NewOutage(logger, "taking part in the Kafka group"),
		reading:    retry.NewOutage(logger, "reading from Kafka"),
		committing: retry.NewOutage(logger, "committing Kafka offsets"),
		owned:      map[transport.Partition]bool{},
		followed:   map[string]reader{},
		cursors:    map[transport.Partition]*cursor{},
		fetchers:   map[int32]retry.Signal{},
	}
	m.ctx, m.cancel = context.WithCancel(context.Background())
	var connected context.Context
	connected, m.hangUp = context.WithCancel(context.Background())
	var err error
	m.kgo, err = c.dial(
		kgo.WithContext(connected),
		kgo.MetadataMaxAge(metadataAge), kgo.MetadataMinAge(metadataAge/4),
		kgo.ConsumerGroup(group), kgo.DisableAutoCommit(),
		// The group falls back to range while it has a member that knows nothing else.
		kgo.Balancers(kgo.CooperativeStickyBalancer(), kgo.RangeBalancer()),
		kgo.SessionTimeout(c.config.SessionTimeout), kgo.RebalanceTimeout(c.config.RebalanceTimeout),
		kgo.HeartbeatInterval(min(heartbeatInterval, c.config.SessionTimeout/4)),
		kgo.OnPartitionsAssigned(m.assigned), kgo.OnPartitionsRevoked(m.revoked), kgo.OnPartitionsLost(m.lost),
		kgo.WithHooks(groupErrors(m.groupFailed)),
	)
	if err != nil {
		return nil, err
	}
	m.workers.Go(m.discardErrors)
	m.workers.Go(m.commitOften)
	m.workers.Go(m.watchTopics)
	return m, nil
}

// reader is who a topic is read for.
type reader struct {
	resume transport.ResumeFunc
	// deliver, if set, runs beside each cursor and takes its batches, in place of Fetch.
	deliver func(*cursor)
}

// Follow implements transport.BatchSubscriber.
func (m *Member) Follow(topic string, resume transport.ResumeFunc) error {
	return m.follow(topic, reader{resume: resume})
}

func (m *Member) follow(topic string, r reader) error {
	if err := m.addFollowed(topic, r); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	m.kgo.PauseFetchTopics(topic) // the cursors fetch, not franz-go
	m.kgo.AddConsumeTopics(topic)
	m.reassign(func() {}) // the member may still own partitions from an earlier reader
	return nil
}

func (m *Member) addFollowed(topic string, r reader) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	if err := validTopic(topic); err != nil {
		return err
	}
	if m.ctx.Err() != nil {
		return errMemberClosed
	}
	if _, taken := m.followed[topic]; taken {
		return fmt.Errorf("this subscriber already reads topic %q: give the second reader a group of its own", topic)
	}
	m.followed[topic] = r
	return nil
}

// unfollow returns once the topic's cursors have stopped and committed. Its partitions then go
// to the other members.
func (m *Member) unfollow(topic string) {
	m.mu.Lock()
	delete(m.followed, topic)
	m.mu.Unlock()
	m.stop(m.cursorsOf(topic), true)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.ctx.Err() == nil {
		m.workers.Go(func() { m.resubscribe(topic) })
	}
}

// resubscribe makes franz-go forget a topic, and learn it anew if it is followed. A reader
// may come or go meanwhile.
func (m *Member) resubscribe(topic string) {
	follows := func() bool { return slices.Contains(m.followedTopics(), topic) }
	for {
		m.kgo.PurgeTopicsFromConsuming(topic)
		if !follows() {
			return
		}
		m.kgo.AddConsumeTopics(topic)
		if follows() {
			return
		}
	}
}

func (m *Member) followedTopics() []string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Keys(m.followed))
}

func (m *Member) allCursors() []*cursor {
	m.mu.Lock()
	defer m.mu.Unlock()
	return slices.Collect(maps.Values(m.cursors))
}

// discardErrors empties franz-go's queue of errors, which would grow if nobody polled. The
// group's come through the hook too, and a cursor meets those of its partition by itself.
func (m *Member) discardErrors() {
	for m.ctx.Err() == nil {
		m.kgo.PollFetches(m.ctx)
	}
}

// watchTopics looks for what no fetch reports, and keeps Health up to date.
func (m *Member) watchTopics() {
	for retry.Sleep(m.ctx, metadataAge) {
		topics := m.followedTopics()
		if len(topics) == 0 {
			m.reading.Observe(m.ctx, nil)
			continue
		}
		layouts, trouble := m.client.lookUp(m.ctx, topics)
		for topic, l := range layouts {
			if final(l.err) {
				trouble = fmt.Errorf("topic %q: %w", topic, l.err)
			}
		}
		replaced := map[string]bool{}
		for _, c := range m.allCursors() {
			if l, ok := layouts[c.Topic]; ok && c.compare(l) {
				replaced[c.Topic] = true
			}
			if err := c.trouble(); err != nil {
				trouble = err
			}
		}
		m.reading.Observe(m.ctx, trouble)
		for topic := range replaced {
			m.startOver(topic)
		}
	}
}

func (m *Member) logGap(gap transport.Gap) {
	m.logger.WarnContext(m.ctx, "the group's offset is no longer in the partition's log; continuing elsewhere",
		"topic", gap.Topic, "partition", gap.Partition, "cause", gap.Cause, "from", gap.From, "to", gap.To)
}

// Health reports why the member cannot take part in its group, read one of its partitions
// or commit. A quota or a slow rebalance is no reason.
func (m *Member) Health(context.Context) error {
	if err := errors.Join(m.membership.Err(), m.reading.Err(), m.committing.Err()); err != nil {
		return fmt.Errorf("kafka: %w", err)
	}
	return nil
}

// close commits and leaves the group. If Kafka is unreachable it gives up after a few seconds.
func (m *Member) close() {
	m.mu.Lock()
	m.cancel()
	m.mu.Unlock()
	m.reassign(func() { m.stop(m.allCursors(), true) })
	m.leave()
	m.workers.Wait()
}

// leave closes the client, which leaves the group and so spares the others the wait for the
// session timeout.
func (m *Member) leave() {
	ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
	defer cancel()
	closed := make(chan struct{})
	go func() {
		defer close(closed)
		m.kgo.Close()
	}()
	select {
	case <-closed:
	case <-time.After(partingTimeout / 3):
		// franz-go first sits out a rebalance, which may be waiting for a slow peer.
		id, _ := m.kgo.GroupMetadata()
		request := kmsg.LeaveGroupRequest{Group: m.group, MemberID: id, Members: []kmsg.LeaveGroupRequestMember{{MemberID: id}}}
		if _, err := request.RequestWith(ctx, m.kgo); err != nil {
			m.logger.DebugContext(ctx, "could not leave the Kafka group", "error", err)
		}
	}
	m.hangUp()
	<-closed
}

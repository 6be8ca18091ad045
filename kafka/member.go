package kafka

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// settleDelay gathers Subscribe calls made in quick succession into one join.
	settleDelay = 50 * time.Millisecond
	// watchInterval is how often a member looks for new topics and partitions.
	watchInterval = 2 * time.Second
	// partingTimeout bounds the last commit, and again the leaving of the group.
	partingTimeout = 3 * time.Second
	// quietFailures is how often, some six seconds' worth, a coordinator may be
	// busy before that counts as an outage.
	quietFailures = 10
)

// member takes part in a consumer group, one generation after another.
type member struct {
	subscriber *subscriber
	client     *kafkaclient.Client
	logger     *slog.Logger
	group      string
	timeout    time.Duration

	membership, reading, committing, access *retry.Outage

	id          string
	coordinator string
}

func newMember(s *subscriber, group string) *member {
	logger := s.broker.config.Logger.With("group", group)
	return &member{
		subscriber: s, client: s.broker.client, logger: logger, group: group, timeout: s.broker.config.SessionTimeout,
		membership: retry.NewOutage(logger, "taking part in the Kafka group"),
		reading:    retry.NewOutage(logger, "reading from Kafka"),
		committing: retry.NewOutage(logger, "committing Kafka offsets"),
		access:     retry.NewOutage(logger, "looking up a Kafka topic"),
	}
}

func (m *member) run(ctx context.Context) {
	defer m.leave(ctx)
	for failures := 0; m.settle(ctx); {
		began := time.Now()
		err := m.takePart(ctx)
		if errors.Is(err, sarama.ErrUnknownMemberId) {
			m.id = ""
		}
		if err == nil || rebalancing(err) {
			failures = 0
			continue
		}
		if time.Since(began) > m.timeout {
			failures = 0
		}
		failures++
		// A coordinator that moves, or starts for a cluster's first group, is no outage.
		if !coordinatorMoving(err) || failures > quietFailures {
			m.membership.Observe(ctx, err)
		}
		retry.Sleep(ctx, kafkaclient.Backoff(failures))
	}
}

func rebalancing(err error) bool {
	return errors.Is(err, sarama.ErrRebalanceInProgress) || errors.Is(err, sarama.ErrIllegalGeneration) || errors.Is(err, sarama.ErrUnknownMemberId)
}

func coordinatorMoving(err error) bool {
	return errors.Is(err, sarama.ErrNotCoordinatorForConsumer) || errors.Is(err, sarama.ErrConsumerCoordinatorNotAvailable) ||
		errors.Is(err, sarama.ErrOffsetsLoadInProgress)
}

// settle waits for a pause in the Subscribe calls, and reports whether to go on.
func (m *member) settle(ctx context.Context) bool {
	for range 20 {
		select {
		case <-m.subscriber.changed:
			retry.Sleep(ctx, settleDelay)
		default:
			return ctx.Err() == nil
		}
	}
	return ctx.Err() == nil
}

// takePart joins the group and consumes until the generation ends.
func (m *member) takePart(ctx context.Context) error {
	subscriptions := m.subscriber.snapshot()
	var view kafkaclient.View
	if len(subscriptions) > 0 {
		var err error
		if view, err = m.lookUp(ctx, slices.Collect(maps.Keys(subscriptions))); err != nil {
			return err
		}
	}
	// Only topics that exist are announced: an older sarama that leads the group
	// assigns nothing if a member names a missing one.
	counts := partitionCounts(view)
	if len(counts) == 0 {
		m.leave(ctx)
		m.membership.Observe(ctx, nil)
		m.idle(ctx, len(subscriptions) > 0)
		return nil
	}
	g, err := m.join(ctx, counts)
	if err != nil {
		return err
	}
	committed, err := m.client.CommittedAt(ctx, m.coordinator, m.group, nil)
	if err != nil {
		return err
	}
	m.membership.Observe(ctx, nil)
	m.logger.DebugContext(ctx, "joined the Kafka group", "generation", g.id, "partitions", g.assigned)
	return newSession(m, g, subscriptions, view).run(ctx, committed)
}

func (m *member) idle(ctx context.Context, watching bool) {
	var again <-chan time.Time
	if watching {
		again = time.After(watchInterval / 2)
	}
	select {
	case <-ctx.Done():
	case <-again:
	case <-m.subscriber.changed:
		signal(m.subscriber.changed) // for settle
	}
}

// lookUp fetches metadata, and reports the member's own topics that exist but
// cannot be read. They do not hold back the others.
func (m *member) lookUp(ctx context.Context, topics []string) (kafkaclient.View, error) {
	view, err := m.client.Metadata(ctx, topics)
	if err != nil {
		return view, err
	}
	var unreadable error
	for name := range m.subscriber.snapshot() {
		if topic := view.Topics[name]; topic.Err != nil && !topic.Missing() && !errors.Is(topic.Err, sarama.ErrLeaderNotAvailable) {
			unreadable = fmt.Errorf("topic %q: %w", name, topic.Err)
		}
	}
	m.access.Observe(ctx, unreadable)
	return view, nil
}

func partitionCounts(view kafkaclient.View) map[string]int {
	counts := map[string]int{}
	for name, topic := range view.Topics {
		if topic.Err == nil {
			counts[name] = len(topic.Partitions)
		}
	}
	return counts
}

// leave spares the others the wait for the session timeout.
func (m *member) leave(ctx context.Context) {
	if m.id == "" {
		return
	}
	_, err := kafkaclient.Call(context.WithoutCancel(ctx), m.client, m.coordinator, partingTimeout, (*sarama.Broker).LeaveGroup,
		&sarama.LeaveGroupRequest{Version: 2, GroupId: m.group, MemberId: m.id})
	if err != nil {
		m.logger.DebugContext(ctx, "could not leave the Kafka group", "error", err)
	}
	m.id = ""
}

package kafka

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// heartbeatInterval is also how long a member may take to notice a rebalance.
	heartbeatInterval = 500 * time.Millisecond
	commitInterval    = 200 * time.Millisecond
)

// errRejoin ends a session because topics or subscriptions have changed.
var errRejoin = fmt.Errorf("the topics have changed: %w", sarama.ErrRebalanceInProgress)

// session consumes the partitions of one generation.
type session struct {
	*member
	generation    generation
	subscriptions map[string]*subscription
	view          kafkaclient.View // as of joining
	fetcher       *fetcher
	load          load
	pumps         []*pump
	// current is the coordinator, which can move without ending the generation.
	current atomic.Pointer[string]
}

func newSession(m *member, g generation, subscriptions map[string]*subscription, view kafkaclient.View) *session {
	s := &session{member: m, generation: g, subscriptions: subscriptions, view: view}
	s.current.Store(new(m.coordinator))
	return s
}

// run returns why the session ended, after its last commit.
func (s *session) run(parent context.Context, committed transport.Offsets) error {
	ctx, end := context.WithCancelCause(parent)
	defer end(nil)
	s.fetcher = newFetcher(ctx, s.member)
	var workers sync.WaitGroup
	for topic, partitions := range s.generation.assigned {
		sub := s.subscriptions[topic]
		for _, id := range partitions {
			if sub == nil || !s.subscriber.enlist(sub) {
				continue
			}
			// With no commit this is 0, which is the oldest offset or is reset to it.
			p := newPump(sub, s.fetcher.add(topic, id, committed[topic][id]), &s.load)
			s.pumps = append(s.pumps, p)
			workers.Go(func() {
				defer sub.senders.Done()
				p.run(ctx)
			})
		}
	}
	s.fetcher.locate(s.view)
	workers.Go(func() { end(s.heartbeat(ctx)) })
	workers.Go(func() { end(s.commitOften(ctx)) })
	workers.Go(func() { end(s.watch(ctx)) })
	workers.Go(func() { end(s.maintain(ctx)) })
	workers.Wait()
	s.fetcher.wait()
	s.commitLast(parent)
	s.coordinator = *s.current.Load()
	s.reading.Observe(parent, nil)
	return context.Cause(ctx)
}

// heartbeat returns when the group rebalances, or has been out of reach for so
// long that it may have given the partitions to others.
func (s *session) heartbeat(ctx context.Context) error {
	expiry := time.Now().Add(s.timeout)
	for retry.Sleep(ctx, min(heartbeatInterval, s.timeout/4)) {
		sent := time.Now()
		// After a pause of this process the deadline has passed, and the try fails at once.
		limited, cancel := context.WithDeadline(ctx, expiry)
		response, err := kafkaclient.Call(limited, s.client, *s.current.Load(), s.timeout/3, (*sarama.Broker).Heartbeat,
			&sarama.HeartbeatRequest{Version: 3, GroupId: s.group, MemberId: s.id, GenerationId: s.generation.id})
		if err == nil {
			err = kafkaclient.Code(response.Err)
		}
		if err != nil && !rebalancing(err) {
			s.findCoordinator(limited)
		}
		cancel()
		switch {
		case err == nil:
			expiry = sent.Add(s.timeout)
		case rebalancing(err):
			return err
		case time.Now().After(expiry):
			return fmt.Errorf("no heartbeat for %s: %w", s.timeout, err)
		}
		if !coordinatorMoving(err) {
			s.membership.Observe(ctx, err)
		}
	}
	return nil
}

func (s *session) findCoordinator(ctx context.Context) {
	if addr, err := s.client.Coordinator(ctx, s.group); err == nil {
		s.current.Store(&addr)
	}
}

func (s *session) commitOften(ctx context.Context) error {
	for retry.Sleep(ctx, commitInterval) {
		// A commit is not cut short: it could arrive after the last one and undo it.
		err := s.commit(context.WithoutCancel(ctx))
		if rebalancing(err) {
			return err
		}
		if !coordinatorMoving(err) {
			s.committing.Observe(ctx, err)
		}
	}
	return nil
}

func (s *session) commitLast(parent context.Context) {
	ctx, cancel := context.WithTimeout(context.WithoutCancel(parent), partingTimeout)
	defer cancel()
	err := s.commit(ctx)
	if err != nil && !rebalancing(err) {
		s.findCoordinator(ctx)
		err = s.commit(ctx)
	}
	if err != nil {
		s.logger.InfoContext(ctx, "the last Kafka commit failed; some records will be delivered again", "error", err)
	}
	s.committing.Observe(ctx, nil)
}

// commit stores the end of each partition's finished prefix, where it has moved.
func (s *session) commit(ctx context.Context) error {
	request := &sarama.OffsetCommitRequest{Version: 7, ConsumerGroup: s.group, ConsumerID: s.id, ConsumerGroupGeneration: s.generation.id}
	moved := map[*pump]int64{}
	for _, p := range s.pumps {
		if offset := p.finished.Load(); offset != p.committed && !p.void.Load() {
			moved[p] = offset
			request.AddBlockWithLeaderEpoch(p.buffer.topic, p.buffer.id, offset, -1, 0, "")
		}
	}
	if len(moved) == 0 {
		return nil
	}
	response, err := kafkaclient.Call(ctx, s.client, *s.current.Load(), partingTimeout, (*sarama.Broker).CommitOffset, request)
	if err != nil {
		return err
	}
	for p, offset := range moved {
		code, answered := response.Errors[p.buffer.topic][p.buffer.id]
		if answered && code == sarama.ErrNoError {
			p.committed = offset
		} else if code != sarama.ErrUnknownTopicOrPartition {
			err = fmt.Errorf("topic %q partition %d: %w", p.buffer.topic, p.buffer.id, cmp.Or(kafkaclient.Code(code), sarama.ErrIncompleteResponse))
		}
	}
	return err
}

// watch follows leaders, and returns when a topic has appeared, grown or been replaced.
func (s *session) watch(ctx context.Context) error {
	watched := maps.Clone(s.generation.counts)
	for topic := range s.subscriptions {
		watched[topic] = len(s.view.Topics[topic].Partitions)
	}
	for failures := 0; ; {
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(watchInterval):
			failures = 0
		case <-s.fetcher.lost:
			failures++
			retry.Sleep(ctx, kafkaclient.Backoff(failures)/2)
		}
		view, err := s.lookUp(ctx, slices.Collect(maps.Keys(watched)))
		if err == nil && s.outgrown(view, watched) {
			return errRejoin
		}
		s.fetcher.locate(view)
	}
}

func (s *session) outgrown(view kafkaclient.View, counts map[string]int) (changed bool) {
	for name, count := range counts {
		now, before := view.Topics[name], s.view.Topics[name]
		replaced := len(now.Partitions) > 0 && len(before.Partitions) > 0 && now.ID != before.ID
		for _, p := range s.pumps {
			if p.buffer.topic == name {
				p.void.Store(replaced || now.Missing())
			}
		}
		changed = changed || replaced || now.Err == nil && len(now.Partitions) > count
	}
	return changed
}

// maintain shares out memory, and returns when the subscriptions have changed.
func (s *session) maintain(ctx context.Context) error {
	ticker := time.NewTicker(commitInterval)
	defer ticker.Stop()
	for {
		select {
		case <-ctx.Done():
			return nil
		case <-s.subscriber.changed:
			if !maps.Equal(s.subscriber.snapshot(), s.subscriptions) {
				signal(s.subscriber.changed) // for settle
				return errRejoin
			}
		case <-ticker.C:
			s.fetcher.relieve()
			for _, p := range s.pumps {
				if p.cramped.Load() {
					signal(p.buffer.wake)
				}
			}
		}
	}
}

package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// groupHook keeps the hook's method off the Subscriber.
type groupHook struct{ s *Subscriber }

// OnGroupManageError implements kgo.HookGroupManageError.
func (h groupHook) OnGroupManageError(err error) {
	if errors.Is(err, kerr.InvalidSessionTimeout) {
		err = fmt.Errorf("the broker refuses a Config.SessionTimeout of %s: %w", h.s.client.config.SessionTimeout, err)
	}
	if !rebalancing(err) {
		h.s.membership.Observe(h.s.ctx, err)
	}
}

func (s *Subscriber) joined(ctx context.Context, _ *kgo.Client, added map[string][]int32) {
	s.membership.Observe(s.ctx, nil)
	s.logger.DebugContext(ctx, "joined the Kafka group", "added", added)
}

func (s *Subscriber) revoked(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
	s.release(func(p *partition) bool { return slices.Contains(gone[p.topic], p.id) }, true)
}

// lost commits nothing, since the partitions may have other owners by now.
func (s *Subscriber) lost(context.Context, *kgo.Client, map[string][]int32) {
	s.release(func(*partition) bool { return true }, false)
}

// start begins to deliver newly assigned partitions, and tells franz-go where.
func (s *Subscriber) start(ctx context.Context, offsets map[string]map[int32]kgo.Offset) (map[string]map[int32]kgo.Offset, error) {
	// A topic that was withdrawn and added again is assigned anew without being revoked.
	s.release(func(p *partition) bool { _, again := offsets[p.topic][p.id]; return again }, false)
	topics := slices.Collect(maps.Keys(offsets))
	commits, err := s.client.commits(ctx, s.group, topics)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	ids, err := s.client.TopicIDs(ctx, topics)
	if err != nil {
		return nil, cmp.Or(ctx.Err(), err)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.partitions = maps.Clone(s.partitions)
	for topic, partitions := range offsets {
		sub := s.subscriptions[topic]
		if sub == nil || sub.ctx.Err() != nil || s.ctx.Err() != nil {
			continue
		}
		for id := range partitions {
			commit, ok := commits[topic][id]
			if !ok {
				commit = groupCommit{Point: transport.NoCommit}
			}
			p := sub.deliver(id, ids[topic], commit)
			s.partitions[place{topic, id}] = p
			partitions[id] = kgo.NewOffset().AtStart()
			if _, from := p.state(); from != nowhere {
				partitions[id] = kgo.NewOffset().At(from.Offset).WithEpoch(from.Epoch)
			}
		}
	}
	return offsets, nil
}

func (sub *subscription) deliver(id int32, topicID string, commit groupCommit) *partition {
	from := position{Offset: commit.Offset, Epoch: commit.Epoch}
	ctx, revoke := context.WithCancel(transport.WithTopicID(sub.ctx, topicID))
	p := &partition{
		buffer: buffer{client: sub.kgo, topic: sub.topic, id: id, filled: retry.NewSignal(), fetched: from},
		sub:    sub, topicID: topicID, revoke: revoke, stopped: make(chan struct{}), committed: from, next: from,
		window: sub.window.open(partitionRoom), lastOfKey: map[string]*flight{}, answered: make(chan *flight, partitionRoom.count),
	}
	p.finished.Store(&from)
	if commit.outdated(topicID) {
		p.append(entry{after: position{Epoch: -1}, gap: &transport.Gap{
			Topic: p.topic, Partition: id, From: commit.Offset, Cause: transport.Recreated, TopicID: commit.topicID, NewTopicID: topicID,
		}})
	}
	sub.senders.Go(func() { p.run(ctx) })
	return p
}

// release ends the messages of the chosen partitions, and returns those partitions once
// what was acknowledged of them is committed.
func (s *Subscriber) release(chosen func(*partition) bool, commit bool) (released []*partition) {
	for _, p := range s.assigned() {
		if chosen(p) {
			p.revoke()
			released = append(released, p)
		}
	}
	for _, p := range released {
		<-p.stopped
	}
	if commit && len(released) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
		defer cancel()
		if err := await(ctx, partingTimeout, func() error { return s.commit(ctx) }); err != nil {
			s.logger.InfoContext(ctx, "the last Kafka commit failed; some records will be delivered again", "error", err)
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.partitions = maps.Clone(s.partitions)
	for _, p := range released {
		if at := (place{p.topic, p.id}); s.partitions[at] == p {
			delete(s.partitions, at)
			p.close()
		}
	}
	return released
}

func (s *Subscriber) commitOften() {
	for worked := time.Now(); retry.Sleep(s.ctx, commitSpacing); {
		err := s.commit(s.ctx)
		if err == nil || rebalancing(err) {
			worked = time.Now()
			s.committing.Observe(s.ctx, nil)
		} else if time.Since(worked) > quietFor {
			s.committing.Observe(s.ctx, err)
		}
	}
}

// commit stores the end of each partition's acknowledged prefix, where it has moved.
func (s *Subscriber) commit(ctx context.Context) error {
	select {
	case s.commitTurn <- struct{}{}:
		defer func() { <-s.commitTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	assigned := s.assigned()
	moved := map[transport.Partition]groupCommit{}
	for _, p := range assigned {
		if finished := *p.finished.Load(); finished != p.committed {
			at := transport.Point{Offset: finished.Offset, Epoch: finished.Epoch}
			moved[transport.Partition{Topic: p.topic, ID: p.id}] = groupCommit{Point: at, topicID: p.topicID}
		}
	}
	memberID, generation := s.kgo.GroupMetadata()
	refusals, err := committer{s.kgo, s.group, memberID, generation}.store(ctx, moved)
	if err != nil {
		return err
	}
	for at, commit := range moved {
		if refusal := refusals[at]; refusal == nil {
			assigned[place{at.Topic, at.ID}].committed = position{Offset: commit.Offset, Epoch: commit.Epoch}
		} else if !errors.Is(refusal, kerr.UnknownTopicOrPartition) {
			err = refusal
		}
	}
	return err
}

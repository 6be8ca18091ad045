package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// commitSpacing is the least time between two commits. Azure Event Hubs allows 4 a second.
const commitSpacing = 250 * time.Millisecond

// groupErrors is a kgo.HookGroupManageError.
type groupErrors func(error)

func (f groupErrors) OnGroupManageError(err error) { f(err) }

func (m *Member) groupFailed(err error) {
	if errors.Is(err, kerr.InvalidSessionTimeout) {
		err = fmt.Errorf("the broker refuses a Config.SessionTimeout of %s: %w", m.client.config.SessionTimeout, err)
	}
	if !rebalancing(err) {
		m.membership.Observe(m.ctx, err)
	}
}

func rebalancing(err error) bool {
	return isAny(err, kerr.RebalanceInProgress, kerr.IllegalGeneration, kerr.UnknownMemberID)
}

func (m *Member) assigned(ctx context.Context, _ *kgo.Client, added map[string][]int32) {
	m.membership.Observe(m.ctx, nil)
	m.logger.DebugContext(ctx, "joined the Kafka group", "added", added)
	m.reassign(func() {
		for topic, ids := range added {
			for _, id := range ids {
				m.owned[transport.Partition{Topic: topic, ID: id}] = true
			}
		}
	})
}

func (m *Member) revoked(_ context.Context, _ *kgo.Client, gone map[string][]int32) {
	m.reassign(func() {
		for topic, ids := range gone {
			for _, id := range ids {
				delete(m.owned, transport.Partition{Topic: topic, ID: id})
			}
		}
		m.stop(slices.DeleteFunc(m.allCursors(), func(c *cursor) bool { return m.owned[c.Partition] }), true)
	})
}

// lost commits nothing, since the partitions may have other owners by now.
func (m *Member) lost(context.Context, *kgo.Client, map[string][]int32) {
	m.reassign(func() {
		clear(m.owned)
		m.stop(m.allCursors(), false)
	})
}

// startOver is for a topic that was deleted. Its partitions begin anew if it comes back.
func (m *Member) startOver(topic string) {
	m.reassign(func() {
		old := m.cursorsOf(topic)
		m.stop(old, false)
		for _, c := range old {
			if commit, _ := c.uncommitted(); commit.Offset >= 0 {
				m.logGap(transport.Gap{Topic: topic, Partition: c.ID, Cause: transport.Recreated, From: commit.Offset})
			}
		}
	})
	m.resubscribe(topic) // or franz-go would go on assigning the old topic's partitions
}

func (m *Member) cursorsOf(topic string) []*cursor {
	return slices.DeleteFunc(m.allCursors(), func(c *cursor) bool { return c.Topic != topic })
}

// reassign makes a change, and then starts a cursor for each partition that is owned and
// followed and has none.
func (m *Member) reassign(change func()) {
	m.reassigning.Lock()
	defer m.reassigning.Unlock()
	change()

	m.mu.Lock()
	defer m.mu.Unlock()
	for p := range m.owned {
		if r, followed := m.followed[p.Topic]; followed && m.cursors[p] == nil && m.ctx.Err() == nil {
			m.cursors[p] = m.startCursor(p, r)
		}
	}
}

func (m *Member) startCursor(p transport.Partition, r reader) *cursor {
	c := &cursor{
		Partition: p, member: m, resume: r.resume, arrived: m.arrived, detached: make(chan error, 1),
		handed: transport.NoCommit, acked: transport.NoCommit, committed: transport.NoCommit,
	}
	c.ctx, c.cancel = context.WithCancel(m.ctx)
	if r.deliver != nil {
		c.arrived = retry.NewSignal()
		c.running.Go(func() { r.deliver(c) })
	}
	c.running.Go(c.run)
	return c
}

// stop ends cursors, and first commits what was acknowledged of them if it is told to.
func (m *Member) stop(cursors []*cursor, commit bool) {
	for _, c := range cursors {
		c.cancel()
	}
	for _, c := range cursors {
		c.running.Wait()
	}
	if commit && len(cursors) > 0 {
		ctx, cancel := context.WithTimeout(context.Background(), partingTimeout)
		defer cancel()
		if err := await(ctx, partingTimeout, func() error { return m.commit(ctx) }); err != nil {
			m.logger.InfoContext(ctx, "the last Kafka commit failed; some records may be delivered again", "error", err)
		}
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, c := range cursors {
		if m.cursors[c.Partition] == c {
			delete(m.cursors, c.Partition)
		}
	}
}

func (m *Member) commitOften() {
	for worked := time.Now(); retry.Sleep(m.ctx, commitSpacing); {
		err := m.commit(m.ctx)
		if err == nil || rebalancing(err) {
			worked = time.Now()
			m.committing.Observe(m.ctx, nil)
		} else if time.Since(worked) > quietFor {
			m.committing.Observe(m.ctx, err)
		}
	}
}

// commit stores each partition's acknowledged point, where that has moved.
func (m *Member) commit(ctx context.Context) error {
	select {
	case m.commitTurn <- struct{}{}:
		defer func() { <-m.commitTurn }()
	case <-ctx.Done():
		return ctx.Err()
	}
	if len(m.uncommitted()) == 0 {
		return nil
	}
	if !retry.Sleep(ctx, commitSpacing-time.Since(m.lastCommit)) {
		return ctx.Err()
	}
	defer func() { m.lastCommit = time.Now() }()

	// The generation is read before the cursors. If a partition is lost after this, the
	// broker refuses the commit, which could otherwise undo the new owner's.
	memberID, generation := m.kgo.GroupMetadata()
	moved := m.uncommitted()
	commits := map[transport.Partition]groupCommit{}
	for c, commit := range moved {
		commits[c.Partition] = commit
	}
	refusals, err := committer{m.kgo, m.group, memberID, generation}.store(ctx, commits)
	if err != nil {
		return err
	}
	for c, commit := range moved {
		if refusal := refusals[c.Partition]; refusal == nil {
			c.noteCommitted(commit.Point)
		} else if !errors.Is(refusal, kerr.UnknownTopicOrPartition) {
			err = cmp.Or(err, refusal)
		}
	}
	return err
}

func (m *Member) uncommitted() map[*cursor]groupCommit {
	moved := map[*cursor]groupCommit{}
	for _, c := range m.allCursors() {
		if commit, ok := c.uncommitted(); ok {
			moved[c] = commit
		}
	}
	return moved
}

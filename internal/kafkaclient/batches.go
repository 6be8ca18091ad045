package kafkaclient

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// fetchWait is how long a broker may hold a request. A partition that gets room
	// meanwhile has to wait as long for the next one.
	fetchWait = 100 * time.Millisecond
	// The partitions that have a backlog share backlogBytes, each between the least and the most.
	backlogBytes      = 6 << 20
	leastBacklogBytes = 64 << 10
	mostBacklogBytes  = 1 << 20
	// handOverBytes is about the most that one call of Fetch returns.
	handOverBytes = 4 << 20
)

// Fetch implements transport.BatchSubscriber.
func (m *Member) Fetch(ctx context.Context, topics []string, limit int) ([]transport.Batch, error) {
	for ctx.Err() == nil {
		if m.ctx.Err() != nil {
			return nil, fmt.Errorf("kafka: %w", errMemberClosed)
		}
		if batches := m.take(topics, amount{max(1, limit), handOverBytes}); len(batches) > 0 {
			return batches, nil
		}
		select {
		case <-m.arrived:
		case <-m.ctx.Done():
		case <-ctx.Done():
		}
	}
	return nil, ctx.Err()
}

// take divides limit among the topics that have a backlog. What one leaves unused goes to those
// after it. A topic's partitions take turns at its whole part: a long stretch of one partition has
// fewer keys than short ones of many, and the reader pays for each key.
func (m *Member) take(topics []string, limit amount) (batches []transport.Batch) {
	waiting := map[string][]*cursor{}
	for _, c := range m.allCursors() {
		if c.ctx.Err() == nil && slices.Contains(topics, c.Topic) && c.hasBacklog() {
			waiting[c.Topic] = append(waiting[c.Topic], c)
		}
	}
	order := shuffled(slices.Collect(maps.Keys(waiting)))
	for i, topic := range order {
		part := limit.share(len(order) - i)
		slices.SortFunc(waiting[topic], byTurn)
		for _, c := range waiting[topic] {
			if part.spent() {
				break
			}
			c.lastTurn.Store(m.turns.Add(1))
			if batch, size, ok := c.take(part); ok {
				batches = append(batches, batch)
				part = part.minus(size)
				limit = limit.minus(size)
			}
		}
	}
	return batches
}

// byTurn puts first the partition that has waited longest.
func byTurn(a, b *cursor) int {
	return cmp.Or(cmp.Compare(a.lastTurn.Load(), b.lastTurn.Load()), cmp.Compare(a.ID, b.ID))
}

func shuffled[T any](s []T) []T {
	rand.Shuffle(len(s), func(i, j int) { s[i], s[j] = s[j], s[i] }) //nolint:gosec // for fairness only
	return s
}

// Ack implements transport.BatchSubscriber.
func (m *Member) Ack(batch transport.Batch) {
	m.mu.Lock()
	c := m.cursors[batch.Partition]
	m.mu.Unlock()
	if c != nil {
		c.ack(batch)
	}
}

// wakeFetcher tells a broker's loop that one of its partitions may have room.
func (m *Member) wakeFetcher(broker int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.fetchers[broker] == nil && m.ctx.Err() == nil {
		wake := retry.NewSignal()
		m.fetchers[broker] = wake
		m.workers.Go(func() { m.fetchOften(broker, wake) })
	}
	m.fetchers[broker].Wake()
}

// fetchOften keeps one request going to a broker, for those of its partitions that have room.
func (m *Member) fetchOften(broker int32, wake retry.Signal) {
	for m.ctx.Err() == nil {
		// A broker fills its response in the order of the request.
		all := shuffled(m.allCursors())
		share := backlogShare(all)
		var asking []*cursor
		var wanted []fetchFrom
		for _, c := range all {
			if w, ok := c.wants(broker, share); ok {
				asking = append(asking, c)
				wanted = append(wanted, w)
			}
		}
		if len(wanted) == 0 {
			wake.Wait(m.ctx, metadataAge)
			continue
		}
		for i, answer := range fetch(m.ctx, m.kgo, wanted, fetchWait) {
			asking[i].receive(wanted[i], answer)
		}
	}
}

func backlogShare(cursors []*cursor) int32 {
	var sharing int32
	for _, c := range cursors {
		if c.hasBacklog() {
			sharing++
		}
	}
	return min(max(backlogBytes/max(sharing, 1), leastBacklogBytes), mostBacklogBytes)
}

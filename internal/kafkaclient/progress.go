package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Lag is how far a group is behind in one partition.
type Lag struct {
	Topic     string
	Partition int32
	// Committed is -1 if the group has no commit here.
	Committed int64
	First     int64
	End       int64
	// Lag counts offsets, so transaction markers and compacted gaps are in it.
	Lag int64
}

// resumeAt is where a group reads next: a position outside the log counts as none.
func resumeAt(position, first, end int64) int64 {
	if position > end {
		return first
	}
	return max(position, first)
}

// Lag returns the group's lag in every partition of those topics that exist,
// sorted. Nil topics means all that the group has commits in.
func (c *Client) Lag(ctx context.Context, group string, topics []string) ([]Lag, error) {
	// Commits first: then one beyond the end is no race, but an older topic's.
	committed, err := c.CommittedOffsets(ctx, group, topics)
	if err != nil {
		return nil, err
	}
	if topics == nil {
		topics = slices.Collect(maps.Keys(committed))
	}
	firsts, ends, err := c.bounds(ctx, topics)
	if err != nil {
		return nil, err
	}
	var lags []Lag
	for topic, partitions := range ends {
		for id, end := range partitions {
			lag := Lag{Topic: topic, Partition: id, Committed: -1, First: firsts[topic][id], End: end}
			if offset, ok := committed[topic][id]; ok {
				lag.Committed = offset
			}
			lag.Lag = max(0, end-resumeAt(lag.Committed, lag.First, end))
			lags = append(lags, lag)
		}
	}
	slices.SortFunc(lags, func(a, b Lag) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition))
	})
	return lags, nil
}

// bounds returns the first and end offsets of the same set of partitions.
func (c *Client) bounds(ctx context.Context, topics []string) (firsts, ends transport.Offsets, err error) {
	ends, err = persist(ctx, queryPatience, func() (transport.Offsets, error) {
		layouts, err := c.layouts(ctx, topics)
		if err != nil {
			return nil, err
		}
		if firsts, err = c.listOffsets(ctx, layouts, oldest); err != nil {
			return nil, err
		}
		return c.listOffsets(ctx, layouts, newest)
	})
	return firsts, ends, err
}

var errFound = errors.New("found a record")

// Drained reports whether the group has no record left to read below ends.
// Transaction markers, aborted records, and what compaction or retention removed
// do not count; the records of a transaction that is still open do.
func (c *Client) Drained(ctx context.Context, group string, ends transport.Offsets) (bool, error) {
	if len(ends) == 0 {
		return true, nil
	}
	committed, err := c.CommittedOffsets(ctx, group, slices.Collect(maps.Keys(ends)))
	if err != nil {
		return false, err
	}
	unread, err := c.Unread(ctx, committed, ends)
	return err == nil && !unread, err
}

// Unread implements transport.History.
func (c *Client) Unread(ctx context.Context, positions, ends transport.Offsets) (bool, error) {
	firsts, present, err := c.bounds(ctx, slices.Collect(maps.Keys(ends)))
	if err != nil {
		return true, err
	}
	for topic, partitions := range present {
		for id, end := range partitions {
			from := resumeAt(positions[topic][id], firsts[topic][id], end)
			to := min(ends[topic][id], end)
			reached, err := c.read(ctx, transport.Partition{Topic: topic, ID: id}, from, to, probeBytes, func(*message.Message) error { return errFound })
			if errors.Is(err, errFound) {
				return true, nil
			}
			if err != nil || !reached {
				return true, err
			}
		}
	}
	return false, nil
}

package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/IBM/sarama"
	"github.com/ThreeDotsLabs/watermill/message"
)

const (
	scanBytes  = 1 << 20
	probeBytes = 16 << 10
)

// Scan calls each for the committed records of topic in [from, to), a partition
// at a time and in offset order, with no group and in constant memory. A partition
// that from lacks starts at its first offset. Nil to means each partition's end as
// of now; otherwise partitions that it lacks are skipped. A partition also ends at
// its oldest open transaction, and a topic that does not exist is empty. An error
// from each ends the scan and is returned as it is.
func (c *Client) Scan(ctx context.Context, topic string, from, to map[int32]int64, each func(*message.Message) error) error {
	firsts, ends, err := c.bounds(ctx, []string{topic})
	if err != nil {
		return err
	}
	for _, id := range slices.Sorted(maps.Keys(ends[topic])) {
		end := ends[topic][id]
		if to != nil {
			end = min(end, to[id])
		}
		_, err := c.read(ctx, topic, id, max(from[id], firsts[topic][id]), end, scanBytes, func(r Record) error {
			if err := ctx.Err(); err != nil {
				return err
			}
			msg := r.Message(id)
			msg.SetContext(ctx)
			return each(msg)
		})
		if err != nil {
			return err
		}
	}
	return nil
}

// read passes on a partition's records in [offset, end). It reports whether it
// reached end, as opposed to an open transaction.
func (c *Client) read(ctx context.Context, topic string, id int32, offset, end int64, maxBytes int32, each func(Record) error) (bool, error) {
	var home Partition
	for offset < end {
		got, err := persist(ctx, queryPatience, func() (got Fetched, err error) {
			if home.Leader == "" {
				if home, err = c.locate(ctx, topic, id); err != nil {
					return got, err
				}
			}
			if got, err = c.advance(ctx, home, topic, id, offset, end, maxBytes); err != nil {
				home = Partition{}
			}
			return got, err
		})
		if err != nil {
			return false, fmt.Errorf("reading topic %q partition %d at offset %d: %w", topic, id, offset, err)
		}
		if got.Next == offset {
			return false, nil
		}
		for _, r := range got.Records {
			if r.Offset >= end {
				break
			}
			if err := each(r); err != nil {
				return false, err
			}
		}
		offset = got.Next
	}
	return true, nil
}

func (c *Client) locate(ctx context.Context, topic string, id int32) (Partition, error) {
	view, err := c.Metadata(ctx, []string{topic})
	if err != nil {
		return Partition{}, err
	}
	t := view.Topics[topic]
	if t.Err != nil {
		return Partition{}, t.Err
	}
	if int(id) >= len(t.Partitions) || t.Partitions[id].Leader == "" {
		return Partition{}, sarama.ErrLeaderNotAvailable
	}
	return t.Partitions[id], nil
}

// advance fetches once. Only an open transaction makes it succeed without moving on.
func (c *Client) advance(ctx context.Context, home Partition, topic string, id int32, offset, end int64, maxBytes int32) (Fetched, error) {
	results, err := c.Fetch(ctx, home.Leader, 0, maxBytes, []Position{{Topic: topic, Partition: id, Epoch: home.Epoch, Offset: offset}})
	if err != nil {
		return Fetched{}, err
	}
	got := results[0]
	switch {
	case got.Err != nil:
		return got, got.Err
	case got.Next < offset:
		return got, errors.New("the partition was truncated")
	case got.Next == offset && (offset < got.Stable || got.HighWatermark < end):
		return got, errors.New("the broker sent no records")
	}
	return got, nil
}

package kafkaclient

import (
	"context"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// The timestamps that stand for a log's two ends.
const oldest, newest = -2, -1

// EndOffsets returns the offset after the last record of each partition, records
// of open transactions included. Topics that do not exist are left out.
func (c *Client) EndOffsets(ctx context.Context, topics []string) (transport.Offsets, error) {
	return c.offsets(ctx, topics, newest)
}

// FirstOffsets returns the oldest offset that each partition still has.
func (c *Client) FirstOffsets(ctx context.Context, topics []string) (transport.Offsets, error) {
	return c.offsets(ctx, topics, oldest)
}

// OffsetsAt returns the offset of each partition's first record stamped at or
// after t, or else its end.
func (c *Client) OffsetsAt(ctx context.Context, topics []string, t time.Time) (transport.Offsets, error) {
	// Ends first, so that a record written in between is not passed over.
	ends, err := c.EndOffsets(ctx, topics)
	if err != nil {
		return nil, err
	}
	found, err := c.offsets(ctx, topics, max(0, t.UnixMilli()))
	if err != nil {
		return nil, err
	}
	for topic, partitions := range found {
		for id, offset := range partitions {
			if offset < 0 {
				partitions[id] = ends[topic][id]
			}
		}
	}
	return found, nil
}

func (c *Client) offsets(ctx context.Context, topics []string, at int64) (transport.Offsets, error) {
	return persist(ctx, queryPatience, func() (transport.Offsets, error) {
		layouts, err := c.layouts(ctx, topics)
		if err != nil {
			return nil, err
		}
		return c.listOffsets(ctx, layouts, at)
	})
}

// listOffsets asks the leaders that layouts name. kadm would ask one broker, which may lag, who they are.
func (c *Client) listOffsets(ctx context.Context, layouts map[string]layout, at int64) (transport.Offsets, error) {
	requests := map[int32]*kmsg.ListOffsetsRequest{}
	offsets := transport.Offsets{}
	for topic, l := range layouts {
		offsets[topic] = map[int32]int64{}
		for _, p := range l.partitions {
			if p.Leader < 0 {
				return nil, inPartition(topic, p.Partition, transport.ErrNoLeader)
			}
			if requests[p.Leader] == nil {
				requests[p.Leader] = kmsg.NewPtrListOffsetsRequest()
			}
			asked := &requests[p.Leader].Topics
			if len(*asked) == 0 || (*asked)[len(*asked)-1].Topic != topic {
				*asked = append(*asked, kmsg.ListOffsetsRequestTopic{Topic: topic})
			}
			last := &(*asked)[len(*asked)-1]
			last.Partitions = append(last.Partitions, kmsg.ListOffsetsRequestTopicPartition{Partition: p.Partition, CurrentLeaderEpoch: -1, Timestamp: at})
		}
	}
	for leader, request := range requests {
		response, err := request.RequestWith(ctx, c.kgo.Broker(int(leader)))
		if err != nil {
			return nil, err
		}
		for _, t := range response.Topics {
			for _, p := range t.Partitions {
				if err := kerr.ErrorForCode(p.ErrorCode); err != nil {
					return nil, inPartition(t.Topic, p.Partition, err)
				}
				offsets[t.Topic][p.Partition] = p.Offset
			}
		}
	}
	return offsets, nil
}

func (c *Client) firstOffset(ctx context.Context, from *source) (int64, error) {
	only := layout{partitions: []kmsg.MetadataResponseTopicPartition{{Partition: from.ID, Leader: from.leader}}}
	firsts, err := c.listOffsets(ctx, map[string]layout{from.Topic: only}, oldest)
	return firsts[from.Topic][from.ID], err
}

package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const oldest, newest = sarama.OffsetOldest, sarama.OffsetNewest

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
		layout, err := c.layout(ctx, topics)
		if err != nil {
			return nil, err
		}
		return c.listOffsets(ctx, layout, at)
	})
}

func (c *Client) listOffsets(ctx context.Context, layout map[string][]Partition, at int64) (transport.Offsets, error) {
	requests := map[string]*sarama.OffsetRequest{}
	for topic, partitions := range layout {
		for id, p := range partitions {
			if p.Leader == "" {
				return nil, fmt.Errorf("topic %q partition %d: %w", topic, id, sarama.ErrLeaderNotAvailable)
			}
			if requests[p.Leader] == nil {
				requests[p.Leader] = offsetRequest()
			}
			requests[p.Leader].AddBlock(topic, int32(id), at, 1)
		}
	}
	responses := map[string]*sarama.OffsetResponse{}
	for leader, request := range requests {
		response, err := Call(ctx, c, leader, RequestTimeout, (*sarama.Broker).GetAvailableOffsets, request)
		if err != nil {
			return nil, err
		}
		responses[leader] = response
	}
	offsets := transport.Offsets{}
	for topic, partitions := range layout {
		offsets[topic] = make(map[int32]int64, len(partitions))
		for id, p := range partitions {
			offset, err := listedOffset(responses[p.Leader], topic, int32(id))
			if err != nil {
				return nil, err
			}
			offsets[topic][int32(id)] = offset
		}
	}
	return offsets, nil
}

// From version 5, a new leader whose high watermark still lags says so instead
// of answering with it.
func offsetRequest() *sarama.OffsetRequest { return &sarama.OffsetRequest{Version: 5} }

func listedOffset(response *sarama.OffsetResponse, topic string, partition int32) (int64, error) {
	block := response.GetBlock(topic, partition)
	if block == nil {
		return 0, sarama.ErrIncompleteResponse
	}
	if err := Code(block.Err); err != nil {
		return 0, fmt.Errorf("topic %q partition %d: %w", topic, partition, err)
	}
	return block.Offset, nil
}

// FirstOffset asks a partition's leader for its oldest offset.
func (c *Client) FirstOffset(ctx context.Context, leader, topic string, partition int32) (int64, error) {
	request := offsetRequest()
	request.AddBlock(topic, partition, oldest, 1)
	response, err := Call(ctx, c, leader, RequestTimeout, (*sarama.Broker).GetAvailableOffsets, request)
	if err != nil {
		return 0, err
	}
	return listedOffset(response, topic, partition)
}

// CommittedOffsets returns the group's commits in topics, leaving out partitions
// with none. Nil topics means all that the group has commits in.
func (c *Client) CommittedOffsets(ctx context.Context, group string, topics []string) (transport.Offsets, error) {
	return persist(ctx, queryPatience, func() (transport.Offsets, error) {
		coordinator, err := c.Coordinator(ctx, group)
		if err != nil {
			return nil, fmt.Errorf("group %q: %w", group, err)
		}
		return c.CommittedAt(ctx, coordinator, group, topics)
	})
}

// CommittedAt is one try of CommittedOffsets, at a known coordinator.
func (c *Client) CommittedAt(ctx context.Context, coordinator, group string, topics []string) (transport.Offsets, error) {
	response, err := Call(ctx, c, coordinator, RequestTimeout, (*sarama.Broker).FetchOffset,
		&sarama.OffsetFetchRequest{Version: 5, ConsumerGroup: group})
	if err != nil {
		return nil, err
	}
	if err := Code(response.Err); err != nil && !errors.Is(err, sarama.ErrGroupIDNotFound) {
		return nil, fmt.Errorf("group %q: %w", group, err)
	}
	offsets := transport.Offsets{}
	for topic, partitions := range response.Blocks {
		if topics != nil && !slices.Contains(topics, topic) {
			continue
		}
		for id, block := range partitions {
			if err := Code(block.Err); err != nil {
				return nil, fmt.Errorf("group %q topic %q partition %d: %w", group, topic, id, err)
			}
			if block.Offset < 0 {
				continue
			}
			if offsets[topic] == nil {
				offsets[topic] = map[int32]int64{}
			}
			offsets[topic][id] = block.Offset
		}
	}
	return offsets, nil
}

package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/wire/transport"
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
		if _, err := c.read(ctx, topic, id, max(from[id], firsts[topic][id]), end, scanBytes, each); err != nil {
			return err
		}
	}
	return nil
}

// read passes on a partition's records in [offset, end). It reports whether it reached
// end, as opposed to an open transaction. It fetches by itself because a franz-go consumer
// does not tell when it has passed offsets that hold no record.
func (c *Client) read(ctx context.Context, topic string, id int32, offset, end int64, maxBytes int32, each func(*message.Message) error) (bool, error) {
	var home layout
	for offset < end {
		var records []*kgo.Record
		var next int64
		err := await(ctx, queryPatience, func() (err error) {
			if home.partitions == nil {
				if home, err = c.locate(ctx, topic, id); err != nil {
					return err
				}
			}
			if records, next, err = c.fetch(ctx, home, topic, id, offset, end, maxBytes); err != nil {
				home = layout{}
			}
			return err
		})
		if err != nil {
			return false, fmt.Errorf("reading topic %q partition %d at offset %d: %w", topic, id, offset, err)
		}
		if next == offset {
			return false, nil
		}
		messageCtx := transport.WithTopicID(ctx, home.id.String())
		for _, r := range records {
			if r.Offset >= end {
				break
			}
			if err := ctx.Err(); err != nil {
				return false, err
			}
			msg := NewRecord(r).Message(id)
			msg.SetContext(messageCtx)
			if err := each(msg); err != nil {
				return false, err
			}
		}
		offset = next
	}
	return true, nil
}

func (c *Client) locate(ctx context.Context, topic string, id int32) (layout, error) {
	found, err := c.lookUp(ctx, []string{topic})
	home := found[topic]
	if err != nil || int(id) >= len(home.partitions) || home.partitions[id].Leader < 0 {
		return layout{}, cmp.Or(err, home.err, transport.ErrNoLeader)
	}
	return home, nil
}

// fetch reads once. Only an open transaction makes it succeed without moving on.
func (c *Client) fetch(ctx context.Context, home layout, topic string, id int32, offset, end int64, maxBytes int32) (_ []*kgo.Record, next int64, _ error) {
	position := kmsg.NewFetchRequestTopicPartition()
	position.Partition = id
	position.CurrentLeaderEpoch = home.partitions[id].LeaderEpoch // so that a deposed leader refuses to answer
	position.FetchOffset = offset
	position.PartitionMaxBytes = maxBytes
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = 1 // read_committed
	request.Topics = []kmsg.FetchRequestTopic{{Topic: topic, TopicID: home.id, Partitions: []kmsg.FetchRequestTopicPartition{position}}}
	leader := c.kgo.Broker(int(home.partitions[id].Leader))

	response, err := request.RequestWith(ctx, leader)
	for err == nil && response.ThrottleMillis > 0 && len(response.Topics) == 0 {
		// A quota empties the answer, and franz-go holds the next request back for as long as it says.
		response, err = request.RequestWith(ctx, leader)
	}
	if err != nil {
		return nil, 0, err
	}
	if len(response.Topics) == 0 || len(response.Topics[0].Partitions) == 0 {
		return nil, 0, cmp.Or(kerr.ErrorForCode(response.ErrorCode), errNoRecords)
	}
	options := kgo.ProcessFetchPartitionOpts{Offset: offset, IsolationLevel: kgo.ReadCommitted()}
	got, next := kgo.ProcessFetchPartition(options, &response.Topics[0].Partitions[0], new(inflater), nil)
	switch {
	case errors.Is(got.Err, kerr.OffsetOutOfRange):
		first, err := c.firstOffset(ctx, home, topic, id)
		if err == nil && first <= offset {
			err = errors.New("the partition was truncated")
		}
		return nil, first, err // retention has overtaken the reader
	case got.Err != nil && !errors.Is(got.Err, errInflated):
		return nil, 0, got.Err
	case next == offset && (offset < got.LastStableOffset || got.HighWatermark < end):
		return nil, 0, errNoRecords
	}
	return got.Records, next, nil
}

var errNoRecords = errors.New("the broker sent no records")

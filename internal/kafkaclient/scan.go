package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kerr"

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
		if _, err := c.read(ctx, transport.Partition{Topic: topic, ID: id}, max(from[id], firsts[topic][id]), end, scanBytes, each); err != nil {
			return err
		}
	}
	return nil
}

// read passes on a partition's records in [offset, end). It reports whether it reached
// end, as opposed to an open transaction.
func (c *Client) read(ctx context.Context, p transport.Partition, offset, end int64, maxBytes int32, each func(*message.Message) error) (bool, error) {
	var from *source
	for offset < end {
		var batches []logBatch
		var next int64
		err := await(ctx, queryPatience, func() (err error) {
			if from == nil {
				if from, err = c.locate(ctx, p); err != nil {
					return err
				}
			}
			if batches, next, err = c.readOnce(ctx, fetchFrom{from, offset, maxBytes}, end); err != nil {
				from = nil
			}
			return err
		})
		if err != nil {
			return false, fmt.Errorf("reading topic %q partition %d at offset %d: %w", p.Topic, p.ID, offset, err)
		}
		if next == offset {
			return false, nil
		}
		if err := passOn(ctx, from, batches, end, each); err != nil {
			return false, err
		}
		offset = next
	}
	return true, nil
}

// readOnce succeeds without moving on only at an open transaction.
func (c *Client) readOnce(ctx context.Context, wanted fetchFrom, end int64) (_ []logBatch, next int64, _ error) {
	answer := fetched{throttled: true}
	for answer.throttled {
		answer = fetch(ctx, c.kgo, []fetchFrom{wanted}, 0)[0]
	}
	switch {
	case errors.Is(answer.err, kerr.OffsetOutOfRange):
		first, err := c.firstOffset(ctx, wanted.source)
		if err == nil && first <= wanted.offset {
			err = errors.New("the partition was truncated")
		}
		return nil, first, err // retention has overtaken the reader
	case answer.err != nil:
		return nil, 0, answer.err
	case len(answer.batches) > 0:
		return answer.batches, answer.batches[len(answer.batches)-1].after.Offset, nil
	case wanted.offset < answer.stable || answer.end < end:
		return nil, 0, errors.New("the broker sent no records")
	}
	return nil, wanted.offset, nil
}

func passOn(ctx context.Context, from *source, batches []logBatch, end int64, each func(*message.Message) error) error {
	messageCtx := transport.WithTopicID(ctx, from.topicID.String())
	for _, batch := range batches {
		records, err := batch.records()
		if err != nil {
			return inPartition(from.Topic, from.ID, err)
		}
		for _, r := range records {
			if r.Offset >= end || ctx.Err() != nil {
				return ctx.Err()
			}
			msg := Message(Decode(from.Partition, r))
			msg.SetContext(messageCtx)
			if err := each(msg); err != nil {
				return err
			}
		}
	}
	return nil
}

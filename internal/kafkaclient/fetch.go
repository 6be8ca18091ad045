package kafkaclient

import (
	"bytes"
	"cmp"
	"context"
	"reflect"
	"slices"
	"time"

	"github.com/IBM/sarama"
)

// Position is where to read in a partition.
type Position struct {
	Topic     string
	Partition int32
	// Epoch is the leader's, so that a deposed leader refuses to answer.
	Epoch  int32
	Offset int64
}

// Fetched is what a broker returned for one Position.
type Fetched struct {
	// Records are the committed data records from the position on.
	Records []Record
	// Next is the offset to fetch next. No record is left below it.
	Next int64
	// Stable is where the oldest open transaction starts, or else HighWatermark.
	Stable, HighWatermark int64
	// Reset says that the position was outside the log, and Next is the log's start.
	Reset bool
	Err   error
}

// Fetch reads about maxBytes, or one batch if that is larger, from partitions of
// one leader. If there is nothing to read, it waits for at most wait.
func (c *Client) Fetch(ctx context.Context, leader string, wait time.Duration, maxBytes int32, positions []Position) ([]Fetched, error) {
	request := &sarama.FetchRequest{
		Version: 11, Isolation: sarama.ReadCommitted, SessionEpoch: -1,
		MaxWaitTime: Millis(wait), MinBytes: 1, MaxBytes: maxBytes,
	}
	for _, p := range positions {
		request.AddBlock(p.Topic, p.Partition, p.Offset, maxBytes, p.Epoch)
	}
	response, err := Call(ctx, c, leader, wait+RequestTimeout, (*sarama.Broker).Fetch, request)
	if err != nil {
		return nil, err
	}
	if err := Code(sarama.KError(response.ErrorCode)); err != nil {
		return nil, err
	}
	results := make([]Fetched, len(positions))
	for i, p := range positions {
		switch block := response.GetBlock(p.Topic, p.Partition); {
		case block == nil: // a throttled reply is empty
			results[i] = Fetched{Next: p.Offset}
		case block.Err == sarama.ErrOffsetOutOfRange:
			first, err := c.FirstOffset(ctx, leader, p.Topic, p.Partition)
			results[i] = Fetched{Next: first, Reset: true, Err: err}
		case block.Err != sarama.ErrNoError:
			results[i] = Fetched{Err: block.Err}
		default:
			results[i] = committedRecords(block, p.Offset)
		}
	}
	return results, nil
}

// Millis is d as the protocol counts it. d must be under 24 days.
func Millis(d time.Duration) int32 {
	return int32(d.Milliseconds()) //nolint:gosec // callers pass validated timeouts
}

func committedRecords(block *sarama.FetchResponseBlock, offset int64) Fetched {
	got := Fetched{Next: offset, Stable: block.LastStableOffset, HighWatermark: block.HighWaterMarkOffset}
	if len(block.RecordsSet) == 0 {
		got.Next = max(offset, afterEmptyBatches(block))
		return got
	}
	aborts := slices.SortedFunc(slices.Values(block.AbortedTransactions), func(a, b *sarama.AbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	aborting := map[int64]bool{}
	for _, set := range block.RecordsSet {
		batch := set.RecordBatch
		if batch == nil {
			got.addLegacy(set.MsgSet)
			continue
		}
		if batch.PartialTrailingRecord {
			// Only empty batches, which sarama drops, can lie between Next and this one.
			got.Next = max(got.Next, batch.FirstOffset)
			break
		}
		for len(aborts) > 0 && aborts[0].FirstOffset <= batch.LastOffset() {
			aborting[aborts[0].ProducerID] = true
			aborts = aborts[1:]
		}
		switch {
		case batch.Control:
			// A marker's key is a version and a type, two bytes each; type 0 aborts.
			if key := batch.Records[0].Key; len(key) >= 4 && bytes.Equal(key[2:4], []byte{0, 0}) {
				delete(aborting, batch.ProducerID)
			}
		case !batch.IsTransactional || !aborting[batch.ProducerID]:
			got.add(batch)
		}
		got.Next = max(got.Next, batch.LastOffset()+1)
	}
	return got
}

func (f *Fetched) add(batch *sarama.RecordBatch) {
	f.Records = slices.Grow(f.Records, len(batch.Records))
	for _, r := range batch.Records {
		stamp := batch.FirstTimestamp.Add(r.TimestampDelta)
		if batch.LogAppendTime {
			stamp = batch.MaxTimestamp
		}
		if offset := batch.FirstOffset + r.OffsetDelta; offset >= f.Next {
			f.Records = append(f.Records, NewRecord(offset, stamp, r.Key, r.Value, r.Headers))
		}
	}
}

// addLegacy reads the formats from before Kafka 0.11, which old logs may still hold.
func (f *Fetched) addLegacy(set *sarama.MessageSet) {
	if set == nil {
		return
	}
	for _, outer := range set.Messages {
		inner := outer.Messages()
		for _, m := range inner {
			// The wrapper has the offset of its last message; theirs may be relative.
			offset := outer.Offset - (inner[len(inner)-1].Offset - m.Offset)
			if offset >= f.Next {
				f.Records = append(f.Records, NewRecord(offset, m.Msg.Timestamp, m.Msg.Key, m.Msg.Value, nil))
				f.Next = offset + 1
			}
		}
	}
}

// afterEmptyBatches returns the offset after the batches that compaction left
// with no records, or 0. sarama drops them and keeps their end in a private
// field; without it, a reader would stay in front of them.
func afterEmptyBatches(block *sarama.FetchResponseBlock) int64 {
	field := reflect.ValueOf(block).Elem().FieldByName("recordsNextOffset")
	if field.Kind() != reflect.Pointer || !field.Elem().CanInt() {
		return 0
	}
	return field.Elem().Int()
}

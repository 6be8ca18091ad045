package kafkaclient

import (
	"bytes"
	"cmp"
	"context"
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"
	"github.com/twmb/franz-go/pkg/kmsg"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// responseBytes bounds one response. A broker exceeds it only to send one larger batch.
const responseBytes = 4 << 20

// fetchFrom asks for a partition's records from an offset on.
type fetchFrom struct {
	*source
	offset   int64
	maxBytes int32
}

// fetched is a leader's answer about one partition.
type fetched struct {
	batches []logBatch
	// stable is where the oldest open transaction begins, or else end.
	stable, end int64
	// throttled says that a quota has emptied the answer. franz-go delays the next request.
	throttled bool
	err       error
}

// fetch sends one request for partitions that have the same leader, and returns an answer
// for each. The leader waits for up to wait if it has no records.
//
// franz-go's own consumer decompresses all that it fetches at once, and drops it when a
// partition is paused. With it, a slow reader either holds a backlog in memory or downloads
// it many times. So we send the request ourselves, and keep the batches as they came.
func fetch(ctx context.Context, client *kgo.Client, wanted []fetchFrom, wait time.Duration) []fetched {
	request := kmsg.NewPtrFetchRequest()
	request.IsolationLevel = 1 // read_committed
	request.MinBytes = 1
	request.MaxBytes = responseBytes
	request.MaxWaitMillis = int32(wait.Milliseconds()) //nolint:gosec // under a second
	for _, w := range wanted {
		at := slices.IndexFunc(request.Topics, func(t kmsg.FetchRequestTopic) bool { return t.Topic == w.Topic })
		if at < 0 {
			at = len(request.Topics)
			request.Topics = append(request.Topics, kmsg.FetchRequestTopic{Topic: w.Topic, TopicID: w.topicID})
		}
		p := kmsg.NewFetchRequestTopicPartition()
		p.Partition = w.ID
		p.CurrentLeaderEpoch = w.epoch // so that a deposed leader refuses to answer
		p.FetchOffset = w.offset
		p.PartitionMaxBytes = w.maxBytes
		request.Topics[at].Partitions = append(request.Topics[at].Partitions, p)
	}
	response, err := request.RequestWith(ctx, client.Broker(int(wanted[0].leader)))
	if err == nil {
		err = kerr.ErrorForCode(response.ErrorCode)
	}
	if err != nil {
		return slices.Repeat([]fetched{{err: fmt.Errorf("broker %d: %w", wanted[0].leader, err)}}, len(wanted))
	}
	answers := make([]fetched, len(wanted))
	for i, w := range wanted {
		answers[i] = answerTo(w, response)
	}
	return answers
}

func answerTo(w fetchFrom, response *kmsg.FetchResponse) fetched {
	for _, t := range response.Topics {
		// A response names its topics by id since Kafka 3.1, and by name before.
		byID := t.Topic == "" && t.TopicID == w.topicID
		if !byID && t.Topic != w.Topic {
			continue
		}
		for _, p := range t.Partitions {
			if p.Partition == w.ID {
				return fetched{batches: splitBatches(p, w.offset), stable: p.LastStableOffset, end: p.HighWatermark, err: kerr.ErrorForCode(p.ErrorCode)}
			}
		}
	}
	if response.ThrottleMillis > 0 {
		return fetched{throttled: true}
	}
	return fetched{err: fmt.Errorf("broker %d left the partition out of its answer", w.leader)}
}

// logBatch is a record batch as the log stores it, and so perhaps compressed.
type logBatch struct {
	data []byte
	// from is the first offset that was asked for, which may lie inside the batch.
	from  int64
	after transport.Point
	// hidden is true of a transaction's marker, and of the records of an aborted one.
	hidden bool
}

// What Kafka's message formats have in common, and two attributes of the current one.
const (
	lengthAt, lengthEnd = 8, 12
	magicAt             = 16
	currentMagic        = 2
	transactionalBit    = 0x10
	controlBit          = 0x20
)

// splitBatches returns the whole batches of an answer that end after from. They share no
// memory with it, so that keeping one does not keep the whole response.
func splitBatches(answer kmsg.FetchResponseTopicPartition, from int64) (batches []logBatch) {
	aborted := newAborted(answer.AbortedTransactions)
	for rest := answer.RecordBatches; len(rest) > magicAt; {
		size := lengthEnd + int64(binary.BigEndian.Uint32(rest[lengthAt:]))
		if size > int64(len(rest)) || size <= magicAt {
			break // the broker cuts its answer at the limit, wherever that falls
		}
		batch := logBatch{data: bytes.Clone(rest[:size]), from: from}
		rest = rest[size:]

		var header kmsg.RecordBatch
		if batch.data[magicAt] == currentMagic && header.ReadFrom(batch.data) == nil {
			batch.after = transport.Point{Offset: header.FirstOffset + int64(header.LastOffsetDelta) + 1, Epoch: header.PartitionLeaderEpoch}
			batch.hidden = aborted.hides(&header)
		} else {
			// The formats before Kafka 0.11 begin with their last offset.
			batch.after = transport.Point{Offset: int64(binary.BigEndian.Uint64(batch.data)) + 1, Epoch: -1} //nolint:gosec // an int64
		}
		if batch.after.Offset > from {
			batches = append(batches, batch)
		}
	}
	return batches
}

// abortedFrom has, for each producer, the first offsets of its aborted transactions, in order.
type abortedFrom map[int64][]int64

func newAborted(transactions []kmsg.FetchResponseTopicPartitionAbortedTransaction) abortedFrom {
	slices.SortFunc(transactions, func(a, b kmsg.FetchResponseTopicPartitionAbortedTransaction) int {
		return cmp.Compare(a.FirstOffset, b.FirstOffset)
	})
	aborted := abortedFrom{}
	for _, t := range transactions {
		aborted[t.ProducerID] = append(aborted[t.ProducerID], t.FirstOffset)
	}
	return aborted
}

// hides must see each batch in turn, since a marker ends its producer's transaction.
func (a abortedFrom) hides(batch *kmsg.RecordBatch) bool {
	starts := a[batch.ProducerID]
	aborted := batch.Attributes&transactionalBit != 0 && len(starts) > 0 && starts[0] <= batch.FirstOffset
	marker := batch.Attributes&controlBit != 0
	if aborted && marker {
		a[batch.ProducerID] = starts[1:]
	}
	return aborted || marker
}

var decompressor = kgo.DefaultDecompressor()

// records checks and decompresses the batch, and returns its committed records.
func (b logBatch) records() ([]*kgo.Record, error) {
	answer := kmsg.FetchResponseTopicPartition{RecordBatches: b.data}
	got, next := kgo.ProcessFetchPartition(kgo.ProcessFetchPartitionOpts{Offset: b.from}, &answer, decompressor, nil)
	switch {
	case got.Err != nil:
		return nil, fmt.Errorf("the batch before offset %d is unreadable: %w", b.after.Offset, got.Err)
	case next < b.after.Offset:
		return nil, fmt.Errorf("the batch before offset %d is unreadable from offset %d on", b.after.Offset, next)
	case b.hidden:
		return nil, nil
	}
	return got.Records, nil
}

package kafka

import (
	"cmp"
	"errors"
	"fmt"
	"log/slog"
	"math"
	"slices"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/topics"
)

// lane is the producer's state for one partition.
type lane struct {
	route  *route
	id     int32
	leader string

	queue []*item
	// batch is in flight or due to be sent again, unchanged, so that the broker
	// recognises it if it has it already.
	batch []*item
	bytes int
	// doubtful says that the broker may have batch although it has not said so.
	doubtful bool
	// probe limits a batch's records while an invalid one is searched by halving.
	probe    int
	compress bool
	// stamped says that batch was last sent with timestamps.
	stamped bool

	identity identity
	sequence int32
	// burnt says that the broker's idea of sequence is unknown. Going on could get
	// a new batch dropped as a repeat, so the lane waits for a new identity.
	burnt bool

	listed, sending, paused bool
	failures                int
	resume                  time.Time
}

// hasWork drops what nobody waits for, and reports whether anything is left.
func (l *lane) hasWork() bool {
	if l.batch != nil && !slices.ContainsFunc(l.batch, func(it *item) bool { return !it.finished }) {
		l.dissolve()
	}
	for len(l.queue) > 0 && !l.queue[0].wanted() {
		l.queue = l.queue[1:]
	}
	if len(l.queue) == 0 {
		l.queue, l.probe = nil, 0
	}
	return l.batch != nil || len(l.queue) > 0
}

// cut makes the next batch from the queue, unless one is due, and returns its size.
func (l *lane) cut() int {
	if l.batch != nil {
		return l.bytes
	}
	l.batch, l.bytes = make([]*item, 0, min(len(l.queue), 1024)), 0
	for len(l.queue) > 0 {
		it := l.queue[0]
		if it.wanted() {
			if len(l.batch) > 0 && (l.bytes+it.size > l.route.batchBytes || len(l.batch) == l.probe) {
				break
			}
			it.record.OffsetDelta = int64(len(l.batch))
			l.batch, l.bytes = append(l.batch, it), l.bytes+it.size
		}
		l.queue = l.queue[1:]
	}
	return l.bytes
}

func (l *lane) count() int32 {
	return int32(len(l.batch)) //nolint:gosec // a batch is at most a megabyte, or one record
}

func (l *lane) recordBatch() *sarama.RecordBatch {
	batch := &sarama.RecordBatch{
		Version: 2, PartitionLeaderEpoch: -1, LastOffsetDelta: l.count() - 1, Records: make([]*sarama.Record, len(l.batch)),
		ProducerID: l.identity.id, ProducerEpoch: l.identity.epoch, FirstSequence: l.sequence,
	}
	if l.stamped = !l.route.unstamped; l.stamped {
		batch.FirstTimestamp = time.Now()
		batch.MaxTimestamp = batch.FirstTimestamp
	}
	if l.compress {
		batch.Codec, batch.CompressionLevel = sarama.CompressionGZIP, sarama.CompressionLevelDefault
	}
	for i, it := range l.batch {
		batch.Records[i] = &it.record
	}
	return batch
}

// dissolve gives up on the batch as such, and queues its unfinished records first.
func (l *lane) dissolve() {
	l.queue = append(slices.DeleteFunc(l.batch, finished), l.queue...)
	l.burnt = l.burnt || l.doubtful
	l.batch, l.doubtful, l.compress = nil, false, false
}

// settle applies the broker's answer to the batch. An error is an outage, after
// which the batch is sent again.
func (l *lane) settle(answer *sarama.ProduceResponseBlock, logger *slog.Logger) error {
	if answer == nil {
		return sarama.ErrIncompleteResponse
	}
	cause := kafkaclient.Explained(answer.Err, answer.ErrorMessage)
	switch answer.Err {
	case sarama.ErrNoError, sarama.ErrDuplicateSequenceNumber:
		l.sequence += l.count()
		l.burnt, l.doubtful = l.sequence > math.MaxInt32/2, false
		for _, it := range l.batch {
			it.finish(nil)
		}
	case sarama.ErrMessageSizeTooLarge, sarama.ErrMessageSetSizeTooLarge:
		if len(l.batch) > 1 {
			l.route.shrink(l.bytes / 2)
			break
		}
		if topics.IsDLQ(l.route.name) && !l.compress && !l.doubtful {
			// The original may have fitted its own topic only because it was compressed.
			l.compress = true
			return nil
		}
		l.batch[0].reject(l.route.name, fmt.Errorf("about %d bytes exceed the topic's max.message.bytes: %w", l.bytes, cause))
	case sarama.ErrInvalidTimestamp:
		if !l.stamped {
			l.blame(answer.RecordErrors, cause)
		} else if !l.route.unstamped {
			l.route.unstamped = true
			logger.Warn("Kafka refuses this host's clock; sending records without timestamps", "topic", l.route.name, "error", cause)
		}
	case sarama.ErrInvalidRecord, sarama.ErrInvalidMessage:
		l.blame(answer.RecordErrors, cause)
	case sarama.ErrTopicAuthorizationFailed, sarama.ErrInvalidTopic, sarama.ErrUnsupportedForMessageFormat, sarama.ErrPolicyViolation:
		for _, it := range l.batch {
			it.reject(l.route.name, cause)
		}
	case sarama.ErrOutOfOrderSequenceNumber, sarama.ErrUnknownProducerID, sarama.ErrInvalidProducerEpoch,
		sarama.ErrInvalidProducerIDMapping, sarama.ErrProducerFenced:
		// The broker has forgotten us: retention, a new topic, or an unclean election.
		l.burnt = true
		l.dissolve()
		return fmt.Errorf("topic %q partition %d: %w", l.route.name, l.id, cause)
	default:
		return fmt.Errorf("topic %q partition %d: %w", l.route.name, l.id, cause)
	}
	l.dissolve()
	return nil
}

// blame rejects the invalid records of a refused batch. If the broker does not
// say which they are, it halves the next batches until one is alone.
func (l *lane) blame(invalid []sarama.ProduceResponseRecordError, cause error) {
	if len(l.batch) == 1 {
		l.batch[0].reject(l.route.name, cause)
		l.probe = 0
		return
	}
	l.probe = len(l.batch) / 2
	for _, record := range invalid {
		if record.BatchIndex >= 0 && record.BatchIndex < l.count() {
			reason := cmp.Or(record.BatchIndexErrorMessage, new("invalid record"))
			l.batch[record.BatchIndex].reject(l.route.name, errors.New(*reason))
			l.probe = 0
		}
	}
}

package kafkaclient

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/topics"
)

const (
	// smallRequest is a size that no broker refuses.
	smallRequest = 16 << 10
	// maxStrikes is how often a record must make the broker fail before it is blamed.
	maxStrikes = 3
	// longestSuspension bounds how late a call notices that a partition is back.
	longestSuspension = 10 * time.Second
)

// conclude applies a round's results to its call. A record that it leaves unfinished is sent again.
func (p *Producer) conclude(ctx context.Context, c *call, r *round) (trouble error) {
	clusterAnswers := sync.OnceValue(func() bool { return p.clusterAnswers(ctx) })
	refused, written := 0, 0
	for i, it := range r.items {
		topic := it.record.Topic
		switch err := r.results[i]; {
		case err == nil:
			it.finish(nil)
			written++
		case blamesTopic(err):
			it.finish(rejection{topic, err})
			p.routes.forget(topic)
		case errors.Is(err, kerr.InvalidTimestamp) && !it.record.Timestamp.Equal(noTimestamp):
			if p.routes.stopStamping(topic) {
				p.config.Logger.WarnContext(ctx, "Kafka refuses this host's clock; sending records without timestamps", "topic", topic, "error", err)
			}
		case blamesBatch(err) && r.writer.lane.kind != shared && len(r.items) == 1:
			trouble = blame(it, err)
		case blamesBatch(err):
			refused++
		case isAny(err, kerr.UnknownTopicID, kerr.UnknownTopicOrPartition):
			// franz-go never adopts a recreated topic. Purging it would reuse sequence numbers if it is not one.
			p.routes.forget(topic)
			r.writer.retire()
			trouble = err
		case blamesLeader(err) && clusterAnswers():
			p.suspend(ctx, it.to, err, r.took) // and the next step says so
		default:
			trouble = outage(r.writer, err)
		}
	}
	if refused > 0 {
		c.limit = max(1, refused/2)
	}
	if trouble != nil {
		r.writer.ForceMetadataRefresh() // it may not have heard of an added partition
	}
	if written == len(r.items) {
		p.outage.Observe(ctx, nil)
	}
	return trouble
}

func blamesTopic(err error) bool {
	return isAny(err, kerr.TopicAuthorizationFailed, kerr.InvalidTopicException, kerr.UnsupportedForMessageFormat, kerr.UnsupportedCompressionType)
}

// blamesBatch reports whether a smaller batch, or one of other records, might be taken.
func blamesBatch(err error) bool {
	return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp,
		kerr.UnknownServerError, errHangsUp)
}

// blamesLeader reports whether a partition's leader is out of reach, or turned a batch away each time.
func blamesLeader(err error) bool {
	return isAny(err, errOutOfReach, kgo.ErrRecordRetries) || kerr.IsRetriable(err)
}

// clusterAnswers tells the trouble of one leader from an outage of all.
func (p *Producer) clusterAnswers(ctx context.Context) bool {
	if ctx.Err() != nil {
		return false
	}
	_, err := p.routes.client.lookUp(ctx, nil)
	return err == nil
}

// suspend keeps calls away from a leader for three times as long as it took to find out that
// it takes no records. So one bad partition costs the others about a quarter of their time.
func (p *Producer) suspend(ctx context.Context, leader *source, cause error, took time.Duration) {
	reason := fmt.Errorf("%w that takes records: %w", transport.ErrNoLeader, cause)
	p.outage.Observe(ctx, inPartition(leader.Topic, leader.ID, reason))
	p.routes.suspend(*leader, suspension{reason: reason, until: time.Now().Add(min(3*took, longestSuspension))})
}

// blame rejects a record that was refused alone, unless it deserves another try.
func blame(it *item, cause error) (trouble error) {
	tooLarge := isAny(cause, kerr.MessageTooLarge, kerr.RecordListTooLarge)
	hungUp := errors.Is(cause, errHangsUp)
	it.strikes++
	switch {
	case hungUp && it.size <= smallRequest:
		return errors.New("the broker keeps closing the connection")
	case errors.Is(cause, kerr.UnknownServerError) && it.strikes < maxStrikes:
		return cause
	case (tooLarge || hungUp) && it.lane != gzipped && topics.IsDLQ(it.record.Topic):
		// The original may have fitted its own topic only because it was compressed.
		it.lane = gzipped
	case tooLarge:
		it.finish(rejection{it.record.Topic, fmt.Errorf("about %d bytes exceed the topic's max.message.bytes: %w", it.size, cause)})
	default:
		it.finish(rejection{it.record.Topic, cause})
	}
	return nil
}

// outage explains a failure that is no fault of a record, a topic or a partition.
func outage(w *writer, err error) error {
	if errors.Is(err, kerr.PolicyViolation) {
		return fmt.Errorf("the broker is throttling, as Azure Event Hubs does with this error: %w", err)
	}
	if final(err) {
		w.retire() // after a refused producer id, for one, franz-go fails every later record
	}
	if errors.Is(err, kerr.ClusterAuthorizationFailed) {
		return fmt.Errorf("the broker refuses a producer id: the login needs Write on a topic, IdempotentWrite on the cluster "+
			"before Kafka 2.8, or kafka-cluster:WriteDataIdempotently under Amazon MSK's IAM: %w", err)
	}
	return err
}

package kafkaclient

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

var (
	errNoTopic        = errors.New(`the topic does not exist: call EnsureTopics or run "eventctl topics apply"`)
	errAfterRejection = errors.New("kafka: not sent, since an earlier message was rejected")
)

// rejection blames a record or its topic, as opposed to an outage.
type rejection struct {
	topic string
	cause error
}

func (r rejection) Error() string {
	return fmt.Sprintf("kafka: record for topic %.255q rejected: %v", r.topic, r.cause)
}
func (r rejection) Unwrap() error { return r.cause }
func (rejection) Rejected() bool  { return true }

// call is one publishing call, and decides which of its records may be sent next.
type call struct {
	*scratch
	results []error
	topics  []string // each once
	serial  int      // picks the one partition of the call's keyless records
	// whole is for a caller that hears only the first error: a rejection stops all later
	// records, and an offline partition is waited for.
	whole bool

	// stopped maps each stream with a rejected record to that record's index.
	stopped map[stream]int
	// limit, once a batch was refused, bounds the records of a round. Halving it finds the
	// record to blame, or a size that the broker takes.
	limit int
	// abandoned says that franz-go may still hold some of its records.
	abandoned bool
}

// stream is the records that stay in order.
type stream struct{ topic, key string }

// scratch is a call's copy of its messages, reused when franz-go no longer refers to it.
type scratch struct {
	encoder Encoder
	items   []item
	pending []*item
	sends   []send
}

var scratches = sync.Pool{New: func() any { return new(scratch) }}

// item is one record of a call.
type item struct {
	record   kgo.Record
	index    int
	size     int
	pool     int // which writers it needs
	strikes  int // times that it met UNKNOWN_SERVER_ERROR alone
	finished bool
}

func newCall(topics []string, messages []*message.Message, whole bool) *call {
	c := &call{results: make([]error, len(messages)), whole: whole}
	c.scratch, _ = scratches.Get().(*scratch)
	c.items = slices.Grow(c.items[:0], len(messages))[:len(messages)]
	for i, msg := range messages {
		it := &c.items[i]
		*it = item{index: i}
		if msg != nil {
			it.record, it.size = c.encoder.Encode(msg)
		}
		it.record.Topic = topics[i]
		switch {
		case msg == nil:
			c.reject(it, errors.New("the message is nil"))
		case it.size > hugeBytes-2*requestOverhead:
			c.reject(it, fmt.Errorf("it has %d bytes, more than a request can carry", it.size))
		case it.size > largeBytes:
			it.pool = large
		}
		if !slices.Contains(c.topics, topics[i]) {
			c.topics = append(c.topics, topics[i])
		}
		c.pending = append(c.pending, it)
	}
	return c
}

// recycle is for a call that left no record with franz-go.
func (c *call) recycle() {
	if cap(c.encoder.text) <= 2<<20 {
		c.encoder.reset()
		c.pending = c.pending[:0]
		scratches.Put(c.scratch)
	}
}

func (c *call) stream(it *item) stream { return stream{it.record.Topic, string(it.record.Key)} }

// stops is the stream that a rejection of it stops.
func (c *call) stops(it *item) stream {
	if c.whole {
		return stream{}
	}
	return c.stream(it)
}

func (c *call) finish(it *item, err error) {
	it.finished = true
	c.results[it.index] = err
}

func (c *call) reject(it *item, cause error) {
	c.finish(it, rejection{it.record.Topic, cause})
	if c.stopped == nil {
		c.stopped = map[stream]int{}
	}
	if at, ok := c.stopped[c.stops(it)]; (c.whole || it.record.Key != nil) && (!ok || it.index < at) {
		c.stopped[c.stops(it)] = it.index
	}
}

// prune drops from pending what is finished or may no longer be sent, and reports whether anything is left.
func (c *call) prune() bool {
	c.pending = slices.DeleteFunc(c.pending, func(it *item) bool {
		if !it.finished && c.stopped != nil {
			if at, ok := c.stopped[c.stops(it)]; ok && at < it.index {
				c.finish(it, errAfterRejection)
			}
		}
		return it.finished
	})
	return len(c.pending) > 0
}

// place gives each pending record its partition, and finishes those that have nowhere to
// go. It returns those that can be sent, and why the others have to wait.
func (c *call) place(routes map[string]route, partitioner kgo.TopicPartitioner) (ready []*item, trouble error) {
	ready = make([]*item, 0, len(c.pending))
	for _, it := range c.pending {
		r := &it.record
		switch to := routes[r.Topic].layout; {
		case to.missing():
			c.reject(it, errNoTopic)
		case retry.IsPermanent(to.err) || blamesTopic(to.err):
			c.reject(it, to.err)
		case to.err != nil:
			trouble = fmt.Errorf("topic %q: %w", r.Topic, to.err)
		default:
			index := c.serial % len(to.partitions)
			if r.Key != nil {
				index = partitioner.Partition(r, len(to.partitions))
			}
			r.Partition = to.partitions[index].Partition
			if to.partitions[index].Leader >= 0 {
				ready = append(ready, it)
			} else if err := inPartition(r.Topic, r.Partition, transport.ErrNoLeader); c.whole {
				trouble = err
			} else {
				c.finish(it, fmt.Errorf("kafka: %w", err))
			}
		}
	}
	return ready, trouble
}

// choose returns the records of ready that w can take without one overtaking another.
func (c *call) choose(ready []*item, w *writer) []*item {
	if len(ready) == 1 || ready[0].pool != ordinary {
		return ready[:1]
	}
	chosen := ready[:0]
	var held map[stream]bool
	for _, it := range ready {
		if it.pool != ordinary || c.limit > 0 && len(chosen) == c.limit {
			break
		}
		if held != nil && held[c.stream(it)] {
			continue
		}
		chosen = append(chosen, it)
		// A record for a partition that the writer has yet to learn of is buffered only later, during the flush.
		if !w.private || !w.knows(it.record.Topic, it.record.Partition) {
			if held == nil {
				held = make(map[stream]bool, len(ready))
			}
			held[c.stream(it)] = true
		}
	}
	return chosen
}

func blamesTopic(err error) bool {
	return err != nil && isAny(err, kerr.TopicAuthorizationFailed, kerr.InvalidTopicException, kerr.UnsupportedForMessageFormat,
		kerr.PolicyViolation, kerr.UnsupportedCompressionType)
}

// blamesBatch reports whether a smaller batch, or one of other records, might be taken.
func blamesBatch(err error) bool {
	return isAny(err, kerr.MessageTooLarge, kerr.RecordListTooLarge, kerr.InvalidRecord, kerr.CorruptMessage, kerr.InvalidTimestamp,
		kerr.UnknownServerError, errHangsUp)
}

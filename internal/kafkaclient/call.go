package kafkaclient

import (
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// roundBytes bounds a round, so that a call on a slow link sees that it is getting on.
const roundBytes = 4 << 20

var (
	errNoTopic        = errors.New(`the topic does not exist: call EnsureTopics or run "eventctl topics apply"`)
	errAfterRejection = errors.New("not sent, since an earlier message was rejected")
)

// rejection blames a record or its topic, as opposed to an outage.
type rejection struct {
	topic string
	cause error
}

func (r rejection) Error() string {
	return fmt.Sprintf("record for topic %.255q rejected: %v", r.topic, r.cause)
}
func (r rejection) Unwrap() error { return r.cause }
func (rejection) Rejected() bool  { return true }

// call is one publishing call, and decides which of its records may be sent next. It does no I/O.
type call struct {
	encoder encoder
	items   []item
	last    map[stream]*item
	pending []*item
	topics  []string // each once
	serial  int      // picks the one partition of the call's keyless records
	// whole is for a caller that hears only the first error. Its records are sent in the
	// order given, none after a rejection, and an offline partition is waited for.
	whole bool
	// limit, once a batch was refused, bounds the records of a round. Halving it finds the
	// record to blame, or a size that the broker takes.
	limit int
	// abandoned says that franz-go may still hold some of the records.
	abandoned bool
}

// stream is the records that must keep their order.
type stream struct{ topic, key string }

// spareCalls are finished calls, kept for their memory.
var spareCalls = sync.Pool{New: func() any { return &call{last: map[stream]*item{}} }}

// recycle is for a call whose results have been taken.
func (c *call) recycle() {
	if c.abandoned || cap(c.encoder.text) > roundBytes {
		return
	}
	c.encoder.reset()
	clear(c.items)
	clear(c.last)
	*c = call{encoder: c.encoder, items: c.items[:0], last: c.last}
	spareCalls.Put(c)
}

// item is one record of a call.
type item struct {
	record kgo.Record
	size   int
	flaw   error // why it is rejected when its turn comes
	// previous and next are its neighbours among the call's records with the same topic and key.
	// Records with no key count as one key.
	previous, next *item
	lane           laneKind
	to             *source // where it was last placed
	strikes        int     // times that it was refused alone

	finished bool
	result   error
}

func (it *item) finish(result error) {
	it.finished = true
	it.result = result
}

func newCall(topics []string, messages []*message.Message, whole bool) *call {
	c, _ := spareCalls.Get().(*call)
	c.items = slices.Grow(c.items, len(messages))[:len(messages)]
	c.pending = make([]*item, len(messages))
	c.whole = whole
	for i, msg := range messages {
		it := &c.items[i]
		c.pending[i] = it
		s := stream{topic: topics[i]}
		if msg != nil {
			s.key = keyOf(msg.Metadata)
			it.record = c.encoder.encode(msg, s.key)
			it.size = recordSize(&it.record)
		}
		it.record.Topic = topics[i]
		if it.previous = c.last[s]; it.previous != nil {
			it.previous.next = it
		}
		c.last[s] = it
		switch {
		case msg == nil:
			it.flaw = errors.New("the message is nil")
		case it.size > hugeBytes-2*requestOverhead:
			it.flaw = fmt.Errorf("it has %d bytes, more than a request can carry", it.size)
		case it.size > largeBytes:
			it.lane = exclusive
		}
		if !slices.Contains(c.topics, topics[i]) {
			c.topics = append(c.topics, topics[i])
		}
	}
	return c
}

// nextRound returns the records to send together, and on which lane. It finishes those that
// place refuses, unless they can wait, and then it returns why they do.
func (c *call) nextRound(place func(*item) error) (round []*item, kind laneKind, trouble error) {
	bytes, maxBytes := 0, roundBytes
	if c.limit > 0 {
		// Only on an exclusive lane is a refusal certain to be about the call's own records.
		kind, maxBytes = exclusive, largeBytes
	}
	for _, it := range c.pending {
		full := bytes+it.size > maxBytes || len(round) == c.limit
		if len(round) > 0 && (full || it.lane != shared) {
			break
		}
		ready := it.previous == nil || it.previous.finished && it.heldBy() == nil
		if ready {
			switch err := place(it); {
			case err == nil:
			case transport.Rejected(err), errors.Is(err, transport.ErrNoLeader) && !c.whole:
				it.finish(err) // and prune passes that on
				ready = false
			default:
				trouble = err
				ready = false
			}
		}
		switch {
		case ready && it.lane != shared:
			return []*item{it}, it.lane, trouble
		case ready:
			round = append(round, it)
			bytes += it.size
		case c.whole:
			return round, kind, trouble
		}
	}
	return round, kind, trouble
}

// heldBy returns the failure of an earlier record that keeps this one from being sent.
func (it *item) heldBy() error {
	switch earlier := it.previous; {
	case earlier == nil || earlier.result == nil:
		return nil
	case !transport.Rejected(earlier.result):
		return earlier.result
	case it.record.Key == nil:
		return nil
	}
	return errAfterRejection
}

// prune drops from pending what is finished or may no longer be sent.
func (c *call) prune() {
	rejected := false
	c.pending = slices.DeleteFunc(c.pending, func(it *item) bool {
		if it.finished {
			rejected = rejected || it.result != nil && transport.Rejected(it.result)
		} else if c.whole && rejected {
			it.finish(errAfterRejection)
		} else if err := it.heldBy(); err != nil {
			it.finish(err)
		}
		return it.finished
	})
	if rejected {
		// A record was to blame, so the others may go together again.
		c.limit = 0
	}
}

// abandon fails what is pending, and returns all results.
func (c *call) abandon(reason error) []error {
	for _, it := range c.pending {
		it.finish(reason)
	}
	return c.results()
}

func (c *call) results() []error {
	results := make([]error, len(c.items))
	for i := range c.items {
		if err := c.items[i].result; err != nil {
			results[i] = fmt.Errorf("kafka: %w", err)
		}
	}
	return results
}

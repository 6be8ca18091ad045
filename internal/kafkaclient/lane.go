package kafkaclient

import (
	"context"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// requestBytes is under the limits of Kafka's batches and of Azure Event Hubs' requests.
	requestBytes = 1_000_000
	// A record over largeBytes gets a request of its own, of up to hugeBytes.
	largeBytes = requestBytes - 20_000
	hugeBytes  = 100 << 20
	// requestOverhead is more than a request needs around one batch.
	requestOverhead = 10_000
	// recordRetries is how often a leader may turn a batch away, about four times a second,
	// before its partition counts as offline.
	recordRetries = 6
)

// laneKind says which of a producer's three franz-go clients a record needs. franz-go fixes
// a client's limits and codec when it is made. Most services only ever use the first.
type laneKind int

const (
	// shared takes all calls at once, and puts their records in the same batches.
	shared laneKind = iota
	// exclusive takes one call at a time: for a large record, for runs, or to find a refused record.
	exclusive
	// gzipped is exclusive too, for a dead letter that does not fit as it is.
	gzipped
)

// lane lends out its writer, which it makes when it is first needed and after one is retired.
type lane struct {
	kind    laneKind
	client  *Client
	options []kgo.Opt
	turn    chan struct{} // held by the borrower, unless the lane is shared

	mu      sync.Mutex
	current *writer
	closed  bool
}

// writer is a franz-go client that produces.
type writer struct {
	*kgo.Client
	lane  *lane
	links *links
	// written says when it last wrote to each leader. It is the borrower's, and only on the exclusive lane.
	written map[source]time.Time
	// The lane's lock guards these.
	users  int
	topics map[string]bool
}

func newLane(client *Client, kind laneKind, codec kgo.CompressionCodec) *lane {
	maxBytes, gather := int32(hugeBytes), kgo.ManualFlushing()
	if kind == shared {
		// The linger keeps a round's records together. Nothing waits for it, since each round flushes.
		maxBytes, gather = requestBytes, kgo.ProducerLinger(10*time.Millisecond)
	}
	return &lane{kind: kind, client: client, turn: make(chan struct{}, 1), options: []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerBatchCompression(codec),
		kgo.BrokerMaxWriteBytes(maxBytes), kgo.ProducerBatchMaxBytes(maxBytes - requestOverhead),
		gather,
		// Callers bound what is buffered, and a limit here would let one partition stop the others.
		kgo.MaxBufferedRecords(1 << 30),
		kgo.AllowIdempotentProduceCancellation(), kgo.RecordRetries(recordRetries),
		kgo.ProduceRequestTimeout(client.config.RequestTimeout / 3), kgo.MetadataMinAge(250 * time.Millisecond),
	}}
}

// borrow returns the writer for a round of items.
func (l *lane) borrow(ctx context.Context, items []*item) (*writer, error) {
	if l.kind != shared {
		select {
		case l.turn <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	if err := l.open(); err != nil {
		l.endTurn()
		return nil, err
	}
	l.current.users++
	for _, it := range items {
		l.current.topics[it.record.Topic] = true
	}
	return l.current, nil
}

func (l *lane) open() (err error) {
	if l.closed {
		return ErrClosed
	}
	if l.current != nil {
		return nil
	}
	// Its first user is the lane itself, until it is retired.
	w := &writer{lane: l, links: &links{brokers: map[int32]link{}}, written: map[source]time.Time{}, users: 1, topics: map[string]bool{}}
	if w.Client, err = l.client.dial(append([]kgo.Opt{kgo.WithHooks(w.links)}, l.options...)...); err != nil {
		return err
	}
	l.current = w
	go w.retireWhenATopicIsGone()
	return nil
}

func (l *lane) endTurn() {
	if l.kind != shared {
		<-l.turn
	}
}

func (l *lane) close() {
	l.mu.Lock()
	l.closed = true
	w := l.current
	l.mu.Unlock()
	if w != nil {
		w.retire()
	}
}

func (w *writer) giveBack() {
	w.release()
	w.lane.endTurn()
}

// retire gives later rounds a new writer. This one is closed when its last round is over.
func (w *writer) retire() {
	w.lane.mu.Lock()
	current := w.lane.current == w
	if current {
		w.lane.current = nil
	}
	w.lane.mu.Unlock()
	if current {
		w.release()
	}
}

func (w *writer) release() {
	w.lane.mu.Lock()
	w.users--
	unused := w.users == 0
	w.lane.mu.Unlock()
	if unused {
		w.Close()
	}
}

// retireWhenATopicIsGone is needed since franz-go never forgets a topic: once one is
// deleted or forbidden, it asks for its metadata several times a second.
func (w *writer) retireWhenATopicIsGone() {
	for retry.Sleep(w.Context(), time.Second) {
		if w.links.metadataRequests.Swap(0) < 2 {
			continue
		}
		w.lane.mu.Lock()
		topics := slices.Collect(maps.Keys(w.topics))
		w.lane.mu.Unlock()
		layouts, _ := w.lane.client.lookUp(w.Context(), topics) // after a failure there are none
		for _, l := range layouts {
			if l.missing() || final(l.err) {
				w.retire()
				return
			}
		}
	}
}

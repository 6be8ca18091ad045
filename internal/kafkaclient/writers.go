package kafkaclient

import (
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

const (
	// requestBytes is under the limits of Kafka's batches and of Azure Event Hubs' requests.
	requestBytes = 1_000_000
	// A record over largeBytes gets a request of its own, of up to hugeBytes.
	largeBytes = requestBytes - 20_000
	hugeBytes  = 100 << 20
	// requestOverhead is more than a request needs around one batch.
	requestOverhead = 10_000
	// privateWriters bounds the connections of a pool.
	privateWriters = 6
)

// writer is a franz-go client that produces.
//
// franz-go fails all that is buffered for a partition together, but lets a record overtake
// a failed one if it is produced after that failure. So the shared writer, which sends at
// once, gets one record of a key at a time. A private one has one caller at a time and sends
// nothing until it is flushed, so it can take a long run of one key.
type writer struct {
	*kgo.Client
	links   *links
	private bool
	failed  atomic.Bool // a record has failed since the connections were last cut
	users   int         // the pool's lock guards this and retired
	retired bool
}

// knows reports whether a record for the partition would be buffered at once.
func (w *writer) knows(topic string, id int32) bool {
	leader, _, err := w.PartitionLeader(topic, id)
	return leader >= 0 && err == nil
}

// writers is a pool of writers with the same limits, made when they are first needed.
type writers struct {
	client  *Client
	options []kgo.Opt
	lent    chan struct{} // one for each private writer in use

	mu     sync.Mutex
	shared *writer
	idle   []*writer
	closed bool
}

func newWriters(client *Client, maxBytes int32, codec kgo.CompressionCodec) *writers {
	return &writers{client: client, lent: make(chan struct{}, privateWriters), options: []kgo.Opt{
		kgo.RecordPartitioner(kgo.ManualPartitioner()), kgo.ProducerLinger(0), kgo.ProducerBatchCompression(codec),
		kgo.BrokerMaxWriteBytes(maxBytes), kgo.ProducerBatchMaxBytes(maxBytes - requestOverhead),
		// Callers bound what is buffered, and a limit here would let one partition stop the others.
		kgo.MaxBufferedRecords(1 << 30),
		kgo.ProduceRequestTimeout(client.config.RequestTimeout / 3), kgo.MetadataMinAge(250 * time.Millisecond),
	}}
}

// borrow returns a private writer if the caller needs one, or wants one and one is free.
func (p *writers) borrow(ctx context.Context, wants, needs bool) (*writer, error) {
	private := needs
	if needs {
		select {
		case p.lent <- struct{}{}:
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	} else if wants {
		select {
		case p.lent <- struct{}{}:
			private = true
		default:
		}
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	w, err := p.find(private)
	if err == nil {
		w.users++
	} else if private {
		<-p.lent
	}
	return w, err
}

func (p *writers) find(private bool) (w *writer, err error) {
	switch last := len(p.idle) - 1; {
	case p.closed:
		return nil, ErrClosed
	case private && last >= 0:
		w, p.idle = p.idle[last], p.idle[:last]
		return w, nil
	case !private && p.shared != nil:
		return p.shared, nil
	}
	w = &writer{links: newLinks(), private: private}
	options := append([]kgo.Opt{kgo.WithHooks(w.links)}, p.options...)
	if private {
		options = append(options, kgo.ManualFlushing())
	}
	if w.Client, err = p.client.dial(options...); err == nil && !private {
		p.shared = w
	}
	return w, err
}

// giveBack ends a loan. A retired writer is closed when its last user has left, which is
// how records that were given up are dropped without failing other callers' records.
func (p *writers) giveBack(w *writer, retire bool) {
	p.mu.Lock()
	w.users--
	w.retired = w.retired || retire || p.closed
	if w.retired && p.shared == w {
		p.shared = nil
	} else if !w.retired && w.private {
		p.idle = append(p.idle, w)
	}
	unused := w.retired && w.users == 0
	p.mu.Unlock()
	if unused {
		w.Close()
	}
	if w.private {
		<-p.lent
	}
}

// close closes the writers that nobody uses. The others are closed when they come back.
func (p *writers) close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.shared != nil && p.shared.users == 0 {
		p.shared.Close()
	}
	for _, w := range p.idle {
		w.Close()
	}
	p.closed = true
	p.shared = nil
	p.idle = nil
}

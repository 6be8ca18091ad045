package kafka

import (
	"context"
	"log/slog"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	// requestsPerBroker lets one request be built while another is answered. Records
	// that find both busy gather for the next, so batching needs no timer.
	requestsPerBroker = 2
	maxRequestBytes   = 4 << 20
	// maxRecordBytes is what fits in a request under Kafka's and sarama's limit.
	maxRecordBytes = 100<<20 - 64<<10
	// ackTimeout is how long a leader waits for its followers before it answers.
	ackTimeout = 3 * time.Second
)

// producer is an idempotent Kafka producer. Each partition has one batch in
// flight, so a retry cannot reorder, and a failure concerns one partition only.
type producer struct {
	client  *kafkaclient.Client
	timeout time.Duration
	logger  *slog.Logger
	outage  *retry.Outage
	ctx     context.Context // the producer's lifetime
	cancel  context.CancelFunc
	workers sync.WaitGroup

	mu        sync.Mutex
	partition func(key []byte, partitions int) int
	topics    map[string]*route
	active    []*lane        // lanes that have work, longest waiting first
	requests  map[string]int // in flight, by broker
	identity  identity       // the newest
	calls     int
	stale     bool // some route or the identity needs the resolver
	resolving bool
}

// identity is a producer id, under which a broker drops repeated batches.
type identity struct {
	id     int64
	epoch  int16
	serial int // counts our identities from 1
}

func newProducer(ctx context.Context, client *kafkaclient.Client, config Config) *producer {
	p := &producer{
		client: client, timeout: config.PublishTimeout, logger: config.Logger, outage: retry.NewOutage(config.Logger, "publishing to Kafka"),
		partition: config.Partitioner.hasher(), topics: map[string]*route{}, requests: map[string]int{},
	}
	p.ctx, p.cancel = context.WithCancel(ctx)
	return p
}

func (p *producer) close() {
	p.mu.Lock()
	p.cancel() // under the lock, so that no worker starts after it
	p.mu.Unlock()
	p.workers.Wait()
}

func (p *producer) enqueue(c *call, topics []string) {
	now := time.Now()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.calls++
	c.serial = p.calls
	var t *route
	for i := range c.items {
		it := &c.items[i]
		if !it.wanted() {
			continue
		}
		if t == nil || t.name != topics[i] {
			var err error
			if t, err = p.routeOf(topics[i], now); err != nil {
				it.reject(topics[i], err)
				continue
			}
		}
		p.place(t, it)
	}
	p.dispatch()
}

// dispatch starts every request that can start now. It runs under the lock,
// after each change.
func (p *producer) dispatch() {
	if p.ctx.Err() != nil {
		return
	}
	type request struct {
		lanes []*lane
		bytes int
	}
	requests := map[string]*request{}
	waiting := p.active[:0]
	for _, l := range p.active {
		if !l.hasWork() {
			l.listed = false
			continue
		}
		r := requests[l.leader]
		p.stale = p.stale || l.paused
		if l.paused || !p.identify(l) || p.requests[l.leader] >= requestsPerBroker {
			waiting = append(waiting, l)
			continue
		}
		bytes := l.cut()
		if r != nil && r.bytes+bytes > maxRequestBytes {
			waiting = append(waiting, l)
			continue
		}
		if r == nil {
			r = &request{}
			requests[l.leader] = r
		}
		l.listed, l.sending = false, true
		r.lanes, r.bytes = append(r.lanes, l), r.bytes+bytes
	}
	p.active = waiting
	for leader, r := range requests {
		// Version 8 is the first to say which records of a batch are invalid.
		produce := &sarama.ProduceRequest{Version: 8, RequiredAcks: sarama.WaitForAll, Timeout: kafkaclient.Millis(ackTimeout)}
		for _, l := range r.lanes {
			produce.AddBatch(l.route.name, l.id, l.recordBatch())
		}
		p.requests[leader]++
		p.workers.Go(func() { p.send(leader, produce, r.lanes, r.bytes) })
	}
	if p.stale && !p.resolving {
		p.resolving = true
		p.workers.Go(p.resolve)
	}
}

// identify reports whether the lane has an identity to send under.
func (p *producer) identify(l *lane) bool {
	if l.burnt && p.identity.serial > l.identity.serial {
		l.identity, l.sequence, l.burnt = p.identity, 0, false
	}
	p.stale = p.stale || l.burnt
	return !l.burnt
}

func (p *producer) activate(l *lane) {
	if !l.listed && !l.sending {
		l.listed = true
		p.active = append(p.active, l)
	}
}

func (p *producer) send(leader string, request *sarama.ProduceRequest, lanes []*lane, bytes int) {
	transfer := time.Duration(bytes>>18) * time.Second // allows a link of 256 KiB/s
	sends := 0
	produce := func(b *sarama.Broker, request *sarama.ProduceRequest) (*sarama.ProduceResponse, error) {
		sends++
		return b.Produce(request)
	}
	response, failure := kafkaclient.Call(p.ctx, p.client, leader, kafkaclient.RequestTimeout+transfer, produce, request)

	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ctx.Err() != nil {
		return
	}
	p.requests[leader]--
	var trouble error
	for _, l := range lanes {
		// A refusal of the second send says nothing about the first.
		l.doubtful = l.doubtful || sends > 1
		err := failure
		if err == nil {
			err = l.settle(response.GetBlock(l.route.name, l.id), p.logger)
		}
		l.sending = false
		if err == nil {
			l.failures = 0
		} else {
			trouble = err
			l.doubtful = true
			p.pause(l)
		}
		p.activate(l)
	}
	p.outage.Observe(p.ctx, trouble)
	p.dispatch()
}

// pause holds a lane back until the resolver has looked up its leader again.
func (p *producer) pause(l *lane) {
	l.failures++
	l.paused, l.resume = true, time.Now().Add(kafkaclient.Backoff(l.failures))
}

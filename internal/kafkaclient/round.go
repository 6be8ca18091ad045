package kafkaclient

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	// watchInterval is how often a round that has no answer yet looks for the reason.
	watchInterval = 250 * time.Millisecond
	// quietFor is how long a broker may be slow or away before that counts as an outage.
	quietFor = 2 * time.Second
)

var (
	errHangsUp   = errors.New("the broker closes the connection on it: see socket.request.max.bytes")
	errWithdrawn = errors.New("withdrawn, since an earlier record could not be buffered")
)

// round is some records of a call, handed to one writer together.
type round struct {
	writer *writer
	done   chan struct{}
	stuck  atomic.Pointer[error] // why it was last seen waiting

	mu      sync.Mutex
	sends   []send
	waiting int
	over    bool // answers no longer count
}

// tag is a record's Context, which leads its answer back to its send with no closure for
// each record. It is never reused, since franz-go may look at it after it has answered.
type tag struct {
	context.Context
	send *send
}

// send is one try of a record.
type send struct {
	record   kgo.Record
	item     *item
	err      error
	answered bool
}

// run returns a round in which every send has its result.
func (p *Producer) run(ctx context.Context, c *call, w *writer, items []*item, routes map[string]route) *round {
	ctx, giveUp := context.WithCancelCause(ctx)
	defer giveUp(nil)
	c.sends = slices.Grow(c.sends[:0], len(items))[:len(items)]
	r := &round{writer: w, done: make(chan struct{}), sends: c.sends, waiting: len(items)}
	tags := make([]tag, len(items))
	now := time.Now()
	for i, it := range items {
		s := &r.sends[i]
		*s = send{record: it.record, item: it}
		tags[i] = tag{ctx, s}
		s.record.Context = &tags[i]
		s.record.Timestamp = now
		if now.Before(routes[it.record.Topic].unstamped) {
			s.record.Timestamp = time.UnixMilli(-1)
		}
	}
	r.buffer(ctx)
	watching := time.AfterFunc(watchInterval, func() {
		if reason := p.watch(ctx, r, c.topics, c.whole); reason != nil {
			giveUp(reason)
		}
	})
	defer watching.Stop()
	if w.private && len(items) > 1 && r.failedEarly() {
		giveUp(errWithdrawn)
	} else if w.private {
		_ = w.Flush(ctx) // it fails only when ctx ends
	}
	select {
	case <-r.done:
	case <-ctx.Done():
	}

	r.mu.Lock()
	defer r.mu.Unlock()
	r.over = true
	for i := range r.sends {
		// franz-go may be quicker than we are to notice that ctx has ended.
		if s := &r.sends[i]; !s.answered || ctx.Err() != nil && errors.Is(s.err, ctx.Err()) {
			s.err = context.Cause(ctx)
		}
	}
	return r
}

// buffer hands the records to franz-go. The goroutine of a private writer's last flush may
// send the first of them at once, and a refusal must not be heard before the others are
// buffered, or they would overtake it.
func (r *round) buffer(ctx context.Context) {
	if r.writer.private {
		defer r.writer.links.holdAnswers()()
	}
	answer := r.answer
	for i := range r.sends {
		r.writer.Produce(ctx, &r.sends[i].record, answer)
	}
}

func (r *round) answer(record *kgo.Record, err error) {
	if err != nil {
		r.writer.failed.Store(true)
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	if t, ok := record.Context.(*tag); ok && !r.over {
		t.send.err = err
		t.send.answered = true
		if r.waiting--; r.waiting == 0 {
			close(r.done)
		}
	}
}

// failedEarly reports whether franz-go failed some records while it buffered others, which
// a flush would let overtake them. Answers come in order, so the answer to a record without
// a topic comes after all such failures.
func (r *round) failedEarly() bool {
	r.writer.ProduceSync(context.Background(), new(kgo.Record))
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.waiting > 0 && r.waiting < len(r.sends)
}

// watch follows a round that is slow, and returns a reason to give it up: the same
// hopeless one for all that is left of it.
func (p *Producer) watch(ctx context.Context, r *round, topics []string, waitsForLeaders bool) error {
	before := r.writer.links.snapshot()
	for began := time.Now(); ctx.Err() == nil; retry.Sleep(ctx, watchInterval) {
		// The leader may have been deposed without knowing it, and then it names no successor.
		r.writer.ForceMetadataRefresh()
		routes, links, waiting := p.routes.lookUp(ctx, topics), r.writer.links.snapshot(), r.unanswered()
		if len(waiting) == 0 {
			break
		}
		// A request that was queued behind a refused batch goes out with null records, and
		// Kafka then answers neither it nor any later one on that connection.
		if r.writer.failed.Swap(false) {
			r.writer.links.cut()
		}
		var stuck error
		hangsUp, offline := true, !waitsForLeaders
		for at := range waiting {
			why := diagnose(routes[at.topic], at.id, before, links)
			hangsUp = hangsUp && errors.Is(why, errHangsUp)
			offline = offline && errors.Is(why, transport.ErrNoLeader)
			stuck = inPartition(at.topic, at.id, why)
		}
		r.stuck.Store(&stuck)
		switch {
		case hangsUp:
			return errHangsUp
		case offline:
			p.outage.Observe(ctx, stuck)
			for at := range waiting {
				p.routes.suspend(at)
			}
			return transport.ErrNoLeader
		case time.Since(began) > quietFor:
			p.outage.Observe(ctx, stuck)
		}
	}
	return nil
}

func (r *round) unanswered() map[place]bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	waiting := map[place]bool{}
	for i := 0; i < len(r.sends) && !r.over; i++ {
		if s := &r.sends[i]; !s.answered {
			waiting[place{s.item.record.Topic, s.item.record.Partition}] = true
		}
	}
	return waiting
}

// diagnose says why a partition has not acknowledged, since franz-go retries in silence.
// before and now are the writer's links when the wait began, and at present.
func diagnose(to route, id int32, before, now map[int32]link) error {
	if int(id) >= len(to.partitions) {
		return cmp.Or(to.err, errNoTopic)
	}
	home := to.partitions[id]
	leader := now[home.Leader]
	replicas := fmt.Sprintf("%d of %d replicas in sync", len(home.ISR), len(home.Replicas))
	switch {
	case home.Leader < 0:
		return transport.ErrNoLeader
	case leader.hangUps >= 3:
		return errHangsUp
	case leader.err != nil && to.learnt.After(leader.since.Add(watchInterval)):
		// The cluster has answered since, so the outage is this broker's alone.
		return fmt.Errorf("%w within reach: %w", transport.ErrNoLeader, leader.err)
	case leader.err != nil:
		return leader.err
	case len(home.ISR) < len(home.Replicas) && leader.answers >= before[home.Leader].answers+2:
		return fmt.Errorf("%w that takes records, with %s", transport.ErrNoLeader, replicas)
	}
	return fmt.Errorf("no acknowledgement from broker %d, with %s", home.Leader, replicas)
}

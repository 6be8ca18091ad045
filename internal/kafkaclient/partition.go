package kafkaclient

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	nackDelay = 50 * time.Millisecond
	// Watermill tells of an Ack only by closing the message's channel. A pipelining reader has
	// too many out to wait for each, so they are swept: often while that finds something.
	shortestSweep = 2 * time.Millisecond
	longestSweep  = 50 * time.Millisecond
	// recordSweep spaces the sweeps of a full window, where each costs most and is needed least.
	recordSweep = 50 * time.Microsecond
)

// partition delivers the records of one assigned partition, and tracks which are finished.
// Only unacknowledged ones take room, so one that is stuck holds back its key and the
// commit, and nothing else.
type partition struct {
	buffer
	sub      *subscription
	topicID  string
	revoke   context.CancelFunc
	stopped  chan struct{}
	finished atomic.Pointer[position] // everything before it is acknowledged

	committed position // belongs to whoever holds the subscriber's turn to commit
	// These belong to the subscriber's polling.
	outOfRange, misplaced bool

	// The rest belongs to run.
	window     *window
	messageCtx context.Context    // it changes when the log is cut
	next       position           // after the last entry taken
	open       []*flight          // in the order taken; some may be done
	ready      []*flight          // may be delivered now
	lastOfKey  map[string]*flight // the newest open record of each key that is kept in order
	answered   chan *flight
	watchers   sync.WaitGroup
}

// flight is a record that is taken and not yet known to be acknowledged.
type flight struct {
	Record
	from      position // where to resume so that it comes again
	successor *flight  // the next of its key, which waits for it
	message   *message.Message
	release   context.CancelFunc // ends the context of message, if it has its own
	// ordered says that its key waits for it, so a goroutine watches for its answer.
	ordered, done bool
}

func (p *partition) run(ctx context.Context) {
	defer close(p.stopped)
	defer p.stop()
	p.messageCtx = ctx
	pause := shortestSweep
	var sweep <-chan time.Time
	for ctx.Err() == nil {
		p.dropAcknowledged()
		cramped := p.fill(ctx)
		var out chan<- *message.Message
		var offer *message.Message
		var oldest <-chan struct{}
		if len(p.ready) > 0 {
			out, offer = p.sub.out, p.prepare(p.ready[0])
		} else if cramped && len(p.open) > 0 && p.open[0].message != nil && !p.open[0].ordered {
			oldest = p.open[0].message.Acked()
		}
		if sweep == nil && (len(p.open) > 0 || *p.finished.Load() != p.resumeFrom()) {
			sweep = time.After(max(pause, time.Duration(len(p.open))*recordSweep))
		}
		select {
		case out <- offer:
			if f := p.ready[0]; f.ordered {
				p.watchers.Go(func() { p.watch(ctx, f) })
			}
			p.ready = append(p.ready[:0], p.ready[1:]...)
			pause = shortestSweep
		case f := <-p.answered:
			p.conclude(f)
		case <-sweep:
			sweep = nil
			if pause = min(2*pause, longestSweep); p.sweep() {
				pause = shortestSweep
			}
		case <-oldest:
		case <-p.filled:
		case <-ctx.Done():
		}
	}
}

// fill takes entries until a record may be delivered, and reports whether room ran out first.
func (p *partition) fill(ctx context.Context) (cramped bool) {
	for len(p.ready) == 0 {
		// A pipelining reader gets strict offset order: nothing passes a keyless record that
		// waits for the one before it.
		if f := p.lastOfKey[""]; p.sub.pipelining && f != nil && f.message == nil {
			return false
		}
		if !p.window.hasRoom() {
			return true
		}
		e, ok := p.take()
		if !ok || e.gap != nil && !p.sub.report(ctx, *e.gap) {
			return false
		}
		if e.gap != nil && e.gap.Cause == transport.Truncated {
			p.messageCtx = transport.WithRewound(ctx, e.gap.To)
		}
		if e.gap == nil && !e.marker {
			p.admit(&flight{Record: e.Record, from: p.next, ordered: e.key == "" || !p.sub.pipelining})
		}
		p.next = e.after
	}
	return false
}

func (p *partition) admit(f *flight) {
	p.open = append(p.open, f)
	p.window.add(1, f.messageSize())
	if f.ordered {
		earlier := p.lastOfKey[f.key]
		p.lastOfKey[f.key] = f
		if earlier != nil {
			earlier.successor = f
			return
		}
	}
	p.ready = append(p.ready, f)
}

func (p *partition) prepare(f *flight) *message.Message {
	if f.message == nil {
		ctx := p.messageCtx
		if !p.sub.pipelining {
			ctx, f.release = context.WithCancel(ctx)
		}
		f.message = f.Message(p.id)
		f.message.SetContext(ctx)
	}
	return f.message
}

func (p *partition) watch(ctx context.Context, f *flight) {
	select {
	case <-f.message.Acked():
	case <-f.message.Nacked():
	case <-ctx.Done():
		return
	}
	if f.release != nil {
		f.release()
	}
	if f.acked() || retry.Sleep(ctx, nackDelay) {
		p.answered <- f // has room for the whole window
	}
}

func (f *flight) acked() bool { return f.message != nil && isClosed(f.message.Acked()) }

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// conclude finishes a record that was acknowledged, or offers it again.
func (p *partition) conclude(f *flight) {
	if !f.acked() {
		f.message = nil
		p.ready = append(p.ready, f)
		return
	}
	p.window.add(-1, -f.messageSize())
	if f.successor != nil {
		p.ready = append(p.ready, f.successor)
	} else if f.ordered {
		delete(p.lastOfKey, f.key)
	}
	*f = flight{done: true}
}

// dropAcknowledged is the cheap part of sweep, and all that a reader who keeps up needs.
func (p *partition) dropAcknowledged() {
	for len(p.open) > 0 {
		if f := p.open[0]; !f.ordered && f.acked() {
			p.conclude(f)
		} else if !f.done {
			return
		}
		p.open[0] = nil
		p.open = p.open[1:]
	}
}

// sweep forgets the acknowledged records, wherever they are, and reports whether there were any.
func (p *partition) sweep() bool {
	before := len(p.open)
	p.open = slices.DeleteFunc(p.open, func(f *flight) bool {
		if !f.ordered && f.message != nil && (f.acked() || isClosed(f.message.Nacked())) {
			p.conclude(f)
		}
		return f.done
	})
	p.finished.Store(new(p.resumeFrom()))
	return len(p.open) < before
}

func (p *partition) resumeFrom() position {
	if len(p.open) > 0 {
		return p.open[0].from
	}
	return p.next
}

// stop counts the acknowledgements made so far. Later ones are ignored.
func (p *partition) stop() {
	p.watchers.Wait()
	p.open = slices.DeleteFunc(p.open, func(f *flight) bool { return f.done || f.acked() })
	p.finished.Store(new(p.resumeFrom()))
	p.window.close()
}

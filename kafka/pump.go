package kafka

import (
	"container/list"
	"context"
	"sync"
	"sync/atomic"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/internal/retry"
)

// The window: how much may be unfinished. A partition always has its floor, so
// that stuck partitions cannot stop the others, and at most half of the whole.
const (
	windowCount = 2048
	windowBytes = 16 << 20
	floorCount  = 8
	floorBytes  = 64 << 10

	nackDelay = 50 * time.Millisecond
)

// load is what all pumps of a session hold.
type load struct{ count, bytes atomic.Int64 }

// pump delivers one partition's records and tracks which are finished. Only
// unfinished ones take room, so one that is stuck holds back its key and the
// commit, and nothing else.
type pump struct {
	subscription *subscription
	buffer       *buffer
	load         *load

	finished  atomic.Int64 // every record below it is acknowledged
	cramped   atomic.Bool  // it waits for room in the window
	void      atomic.Bool  // its topic is gone or replaced, so its offsets mean nothing
	committed int64        // belongs to the session's committer

	unfinished list.List // of *flight, in offset order
	bytes      int64
	next       int64              // the offset after the last record taken
	lastOfKey  map[string]*flight // the newest unfinished record of each ordered key
	ready      []*flight          // may be delivered now
	settled    chan *flight
	watchers   sync.WaitGroup
}

// flight is a record that is taken and not yet acknowledged.
type flight struct {
	record    kafkaclient.Record
	place     *list.Element
	successor *flight // the next of its key, which waits for it
	message   *message.Message
	release   context.CancelFunc // ends the context of message, if it has its own
}

func newPump(sub *subscription, b *buffer, shared *load) *pump {
	p := &pump{
		subscription: sub, buffer: b, load: shared, committed: b.next, next: b.next,
		lastOfKey: map[string]*flight{}, settled: make(chan *flight, windowCount/2),
	}
	p.finished.Store(b.next)
	return p
}

func (p *pump) run(session context.Context) {
	// Messages get the values of the Subscribe call's context.
	ctx, revoke := context.WithCancel(p.subscription.ctx)
	defer context.AfterFunc(session, revoke)()
	defer p.stop(revoke)
	done := ctx.Done()
	for {
		for len(p.settled) > 0 {
			p.settle(<-p.settled)
		}
		p.fill()
		p.advance()
		var out chan<- *message.Message
		var offer *message.Message
		if len(p.ready) > 0 {
			out, offer = p.subscription.out, p.ready[0].prepare(ctx, p)
		}
		if ctx.Err() != nil {
			return
		}
		select {
		case out <- offer:
			f := p.ready[0]
			p.ready = append(p.ready[:0], p.ready[1:]...)
			p.watchers.Go(func() { p.watch(ctx, f) })
		case f := <-p.settled:
			p.settle(f)
		case <-p.buffer.wake:
		case <-done:
			return
		}
	}
}

// fill takes records until one may be delivered or there is no room.
func (p *pump) fill() {
	for len(p.ready) == 0 {
		// A pipelining reader gets strict offset order: nothing passes a keyless
		// record that waits for the one before it.
		if f := p.lastOfKey[""]; p.subscription.pipelining && f != nil && f.message == nil {
			return
		}
		room := p.hasRoom()
		if p.cramped.Store(!room); !room {
			return
		}
		record, ok := p.buffer.take()
		if p.next = record.Offset; !ok {
			return
		}
		p.next++
		f := &flight{record: record}
		f.place = p.unfinished.PushBack(f)
		p.account(f, 1)
		if record.Key == "" || !p.subscription.pipelining {
			earlier := p.lastOfKey[record.Key]
			p.lastOfKey[record.Key] = f
			if earlier != nil {
				earlier.successor = f
				continue
			}
		}
		p.ready = append(p.ready, f)
	}
}

func (p *pump) hasRoom() bool {
	count := p.unfinished.Len()
	return count < floorCount && p.bytes < floorBytes ||
		count < windowCount/2 && p.bytes < windowBytes/2 && p.load.count.Load() < windowCount && p.load.bytes.Load() < windowBytes
}

func (p *pump) account(f *flight, sign int64) {
	size := sign * int64(f.record.MessageSize())
	p.bytes += size
	p.load.bytes.Add(size)
	p.load.count.Add(sign)
}

func (f *flight) prepare(ctx context.Context, p *pump) *message.Message {
	if f.message == nil {
		f.message = f.record.Message(p.buffer.id)
		if !p.subscription.pipelining {
			ctx, f.release = context.WithCancel(ctx)
		}
		f.message.SetContext(ctx)
	}
	return f.message
}

// watch waits for a message's outcome, which Watermill offers only as channels.
func (p *pump) watch(ctx context.Context, f *flight) {
	nacked := false
	select {
	case <-f.message.Acked():
	case <-f.message.Nacked():
		nacked = true
	case <-ctx.Done():
		return
	}
	if f.release != nil {
		f.release()
	}
	if !nacked || retry.Sleep(ctx, nackDelay) {
		p.settled <- f // has room for the whole window
	}
}

func (f *flight) acked() bool {
	if f.message == nil {
		return false
	}
	select {
	case <-f.message.Acked():
		return true
	default:
		return false
	}
}

func (p *pump) settle(f *flight) {
	if !f.acked() {
		f.message = nil
		p.ready = append(p.ready, f)
		return
	}
	p.unfinished.Remove(f.place)
	p.account(f, -1)
	if f.successor != nil {
		p.ready = append(p.ready, f.successor)
	} else if p.lastOfKey[f.record.Key] == f {
		delete(p.lastOfKey, f.record.Key)
	}
}

// advance moves finished up to the oldest record that is not acknowledged.
func (p *pump) advance() {
	if oldest := p.unfinished.Front(); oldest != nil {
		p.finished.Store(flightAt(oldest).record.Offset)
	} else {
		p.finished.Store(p.next)
	}
}

func flightAt(e *list.Element) *flight {
	f, _ := e.Value.(*flight)
	return f
}

// stop cancels the messages in flight, and counts the acknowledgements made so far.
func (p *pump) stop(revoke context.CancelFunc) {
	revoke()
	p.watchers.Wait()
	for e := p.unfinished.Front(); e != nil && flightAt(e).acked(); e = p.unfinished.Front() {
		p.unfinished.Remove(e)
	}
	p.advance()
}

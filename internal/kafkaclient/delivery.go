package kafkaclient

import (
	"container/list"
	"context"
	"sync"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"golang.org/x/sync/semaphore"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	nackDelay = 50 * time.Millisecond
	// A partition has at most so many messages unacknowledged, or one larger message.
	unackedMessages = 256
	unackedBytes    = 1 << 20
)

// delivery turns one partition's batches into Watermill messages. Each record has a
// goroutine until it is acknowledged, which first waits for the one before it of its key.
// So a record that is stuck holds back its key and the commit, while other keys go on.
type delivery struct {
	cursor  *cursor
	out     chan<- *message.Message
	room    *semaphore.Weighted
	running sync.WaitGroup

	mu        sync.Mutex
	unacked   list.List                // the records' offsets, in the order taken
	lastOfKey map[string]chan struct{} // closed when that record is acknowledged
	end       transport.Point          // after the last record taken
}

// deliver returns when the subscription or the cursor has ended, and every Ack so far is counted.
func deliver(ctx context.Context, c *cursor, out chan<- *message.Message) {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(c.ctx, cancel)()
	d := &delivery{cursor: c, out: out, room: semaphore.NewWeighted(unackedBytes), lastOfKey: map[string]chan struct{}{}}
	defer d.running.Wait()
	for sinceCut := ctx; ctx.Err() == nil; {
		batch, _, ok := c.take(amount{unackedMessages, unackedBytes / 4})
		if !ok {
			c.arrived.Wait(ctx, time.Hour)
			continue
		}
		// inbox.Middleware needs both to tell records apart that have no id but their offset.
		if batch.Gap != nil && batch.Gap.Cause == transport.Truncated {
			sinceCut = transport.WithRewound(ctx, batch.Gap.To)
		}
		batchCtx := transport.WithTopicID(sinceCut, batch.TopicID)
		for _, r := range batch.Records {
			if !d.start(batchCtx, r) {
				return
			}
		}
		d.reach(batch.To)
	}
}

// start waits for room, and reports whether ctx is still alive. A record whose key is free
// is taken by the reader before start returns, so such records come in offset order.
func (d *delivery) start(ctx context.Context, r envelope.Record) bool {
	size := len(r.Key) + len(r.Value)
	for name, value := range r.Headers {
		size += len(name) + len(value)
	}
	weight := int64(min(max(size, unackedBytes/unackedMessages), unackedBytes))
	if d.room.Acquire(ctx, weight) != nil {
		return false
	}
	previous, finish := d.track(r)
	taken := retry.NewSignal()
	d.running.Go(func() {
		defer d.room.Release(weight)
		if previous != nil {
			select {
			case <-previous:
			case <-ctx.Done():
			}
		}
		for ; ctx.Err() == nil; retry.Sleep(ctx, nackDelay) {
			if d.offer(ctx, r, taken) {
				finish()
				return
			}
		}
	})
	if previous == nil {
		select {
		case <-taken:
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}

// offer gives the reader a new message for r, and reports whether that was acknowledged.
func (d *delivery) offer(ctx context.Context, r envelope.Record, taken retry.Signal) bool {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	msg := Message(r)
	msg.SetContext(ctx)
	acked, nacked := msg.Acked(), msg.Nacked()
	select {
	case d.out <- msg:
		taken.Wake()
	case <-ctx.Done():
		return false
	}
	select {
	case <-acked:
	case <-nacked:
	case <-ctx.Done():
	}
	// An Ack that came just before the end counts.
	select {
	case <-acked:
		return true
	default:
		return false
	}
}

// track counts a record as unacknowledged until finish is called. previous is nil if no
// earlier record of its key is unacknowledged.
func (d *delivery) track(r envelope.Record) (previous <-chan struct{}, finish func()) {
	d.mu.Lock()
	defer d.mu.Unlock()
	key, finished := string(r.Key), make(chan struct{})
	previous = d.lastOfKey[key]
	d.lastOfKey[key] = finished
	entry := d.unacked.PushBack(r.Offset)
	d.end = transport.Point{Offset: r.Offset + 1, Epoch: -1}
	return previous, func() {
		d.mu.Lock()
		defer d.mu.Unlock()
		close(finished)
		if d.lastOfKey[key] == finished {
			delete(d.lastOfKey, key)
		}
		d.unacked.Remove(entry)
		d.allowCommit()
	}
}

// reach notes the end of a batch, which may lie past its last record.
func (d *delivery) reach(end transport.Point) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.end = end
	d.allowCommit()
}

// allowCommit lets the member commit up to the first record that is unacknowledged.
func (d *delivery) allowCommit() {
	at := d.end
	if first := d.unacked.Front(); first != nil {
		offset, _ := first.Value.(int64)
		at = transport.Point{Offset: offset, Epoch: -1}
	}
	d.cursor.ackUpTo(at)
}

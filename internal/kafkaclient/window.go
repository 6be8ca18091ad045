package kafkaclient

import "sync/atomic"

// room is an amount of unacknowledged messages.
type room struct{ count, bytes int64 }

var (
	subscriberRoom = room{4096, 16 << 20}
	topicRoom      = room{2048, 8 << 20}
	partitionRoom  = room{1024, 8 << 20}
	// leastRoom is what a partition has however many there are.
	leastRoom = room{8, 64 << 10}
)

// window counts the unacknowledged messages of a partition, a topic or a subscriber. One
// may use what its siblings leave free, and always has an equal share of its parent's room,
// so that stuck ones slow no others. The whole is therefore at most twice the subscriber's.
type window struct {
	parent                 *window
	limit                  room
	count, bytes, children atomic.Int64
}

func (w *window) open(limit room) *window {
	w.children.Add(1)
	return &window{parent: w, limit: limit}
}

func (w *window) close() {
	w.add(-w.count.Load(), -w.bytes.Load())
	w.parent.children.Add(-1)
}

func (w *window) add(count, bytes int64) {
	for ; w != nil; w = w.parent {
		w.count.Add(count)
		w.bytes.Add(bytes)
	}
}

func (w *window) hasRoom() bool { return w.below(leastRoom) || w.hasSpare() }

func (w *window) hasSpare() bool {
	return w.below(w.limit) && (w.parent == nil || w.parent.hasSpare() || w.below(w.share()))
}

func (w *window) below(r room) bool { return w.count.Load() < r.count && w.bytes.Load() < r.bytes }

func (w *window) share() room {
	if w.parent == nil {
		return w.limit
	}
	whole, siblings := w.parent.share(), max(1, w.parent.children.Load())
	return room{min(w.limit.count, whole.count/siblings), min(w.limit.bytes, whole.bytes/siblings)}
}

package kafkaclient

import (
	"slices"
	"sync"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// position is the offset of a partition's next record, with the leader epoch of the one
// before it. By that epoch the broker can tell whether its log was cut since.
type position = kgo.EpochOffset

var nowhere = position{Offset: -1, Epoch: -1}

// entry is a record, a transaction's marker, or a gap.
type entry struct {
	Record
	after  position
	marker bool
	gap    *transport.Gap
}

// buffer holds what was fetched of one partition, and pauses fetching while that is enough.
type buffer struct {
	client *kgo.Client
	topic  string
	id     int32
	filled retry.Signal

	mu      sync.Mutex
	entries []entry
	bytes   int64
	fetched position // after the last entry that was added
	// resumeAt, if not 0, is the size below which the paused partition is fetched again.
	resumeAt int64
	closed   bool
}

func (b *buffer) add(records []*kgo.Record) {
	entries := make([]entry, len(records))
	for i, r := range records {
		entries[i] = entry{Record: NewRecord(r), after: position{Offset: r.Offset + 1, Epoch: r.LeaderEpoch}, marker: r.Attrs.IsControl()}
	}
	b.append(entries...)
}

func (b *buffer) append(entries ...entry) {
	b.mu.Lock()
	defer b.mu.Unlock()
	for i := range entries {
		b.bytes += entries[i].size()
		b.fetched = entries[i].after
	}
	if len(b.entries) > 0 {
		entries = append(b.entries, entries...)
	}
	b.entries = entries
	b.filled.Wake()
}

func (b *buffer) take() (e entry, ok bool) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.entries) == 0 {
		b.entries = nil
		return e, false
	}
	e, b.entries[0] = b.entries[0], entry{}
	b.entries = b.entries[1:]
	if b.bytes -= e.size(); b.bytes < b.resumeAt {
		b.resume()
	}
	return e, true
}

func (b *buffer) state() (bytes int64, fetched position) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.bytes, b.fetched
}

// limit pauses a partition that has its share, until half of that is taken.
func (b *buffer) limit(share int64) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if b.bytes >= share && b.resumeAt == 0 && !b.closed {
		b.resumeAt = share / 2
		b.client.PauseFetchPartitions(map[string][]int32{b.topic: {b.id}})
	}
}

func (b *buffer) resume() {
	b.resumeAt = 0
	b.client.ResumeFetchPartitions(map[string][]int32{b.topic: {b.id}})
}

// trim drops the newest records beyond share, and reports whether there were any.
func (b *buffer) trim(share int64) bool {
	b.mu.Lock()
	defer b.mu.Unlock()
	keep := len(b.entries)
	for keep > 1 && b.bytes > share && b.entries[keep-1].gap == nil {
		keep--
		b.bytes -= b.entries[keep].size()
	}
	if keep == len(b.entries) {
		return false
	}
	b.entries = slices.Clone(b.entries[:keep])
	b.fetched = b.entries[keep-1].after
	if b.bytes < b.resumeAt {
		b.resume()
	}
	return true
}

// close lifts the pause, which would outlast the assignment.
func (b *buffer) close() {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.entries = nil
	b.bytes = 0
	b.closed = true
	b.resume()
}

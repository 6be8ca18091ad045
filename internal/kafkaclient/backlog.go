package kafkaclient

import (
	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// amount is a number of records and their size.
type amount struct{ records, bytes int }

func (a amount) minus(b amount) amount { return amount{a.records - b.records, a.bytes - b.bytes} }
func (a amount) spent() bool           { return a.records <= 0 || a.bytes <= 0 }

// share is one of n equal parts, rounded up.
func (a amount) share(n int) amount { return amount{(a.records + n - 1) / n, (a.bytes + n - 1) / n} }

// backlog is what was fetched of one partition and not yet taken. Only its first batch is
// ever decompressed. It does no I/O and no locking.
type backlog struct {
	// taken is the point after what was taken, and fetched the point after what was added.
	taken, fetched transport.Point
	// bytes is the size of the entries as they came.
	bytes   int
	entries []backlogEntry
	// opened is what is left of the first entry, once a part of it was taken.
	opened []*kgo.Record
}

// backlogEntry is a batch, or a gap that leads to after.
type backlogEntry struct {
	logBatch
	gap *transport.Gap
}

func (b *backlog) add(batches []logBatch) {
	for _, batch := range batches {
		b.entries = append(b.entries, backlogEntry{logBatch: batch})
		b.bytes += len(batch.data)
		b.fetched = batch.after
	}
}

func (b *backlog) addGap(gap transport.Gap, to transport.Point) {
	b.entries = append(b.entries, backlogEntry{logBatch: logBatch{after: to}, gap: &gap})
	b.fetched = to
}

// take returns the next gap, or else the records before it, up to limit. After an error,
// what was not taken is dropped, to be fetched again.
func (b *backlog) take(limit amount) (records []*kgo.Record, gap *transport.Gap, err error) {
	if len(b.entries) > 0 && b.entries[0].gap != nil {
		gap = b.entries[0].gap
		b.finishEntry()
		return nil, gap, nil
	}
	for len(b.entries) > 0 && b.entries[0].gap == nil && !limit.spent() {
		if len(b.opened) == 0 {
			if b.opened, err = b.entries[0].records(); err != nil {
				*b = backlog{taken: b.taken, fetched: b.taken}
				return records, nil, err
			}
		}
		for len(b.opened) > 0 && !limit.spent() {
			r := b.opened[0]
			b.opened = b.opened[1:]
			b.taken = transport.Point{Offset: r.Offset + 1, Epoch: r.LeaderEpoch}
			records = append(records, r)
			limit = limit.minus(amount{1, recordSize(r)})
		}
		if len(b.opened) == 0 {
			b.finishEntry()
		}
	}
	return records, nil, nil
}

func (b *backlog) finishEntry() {
	b.taken = b.entries[0].after
	b.bytes -= len(b.entries[0].data)
	b.entries[0] = backlogEntry{}
	b.entries = b.entries[1:]
	b.opened = nil
}

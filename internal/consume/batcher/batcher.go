// Package batcher lets concurrent callers share a round trip.
package batcher

import "sync"

// Batcher gathers the items that arrive while one send is under way, and sends them together
// next. So an item alone waits for nothing. The zero value is ready for use.
type Batcher[Item, Result any] struct {
	sending sync.Mutex

	mu   sync.Mutex
	open *round[Item, Result]
}

type round[Item, Result any] struct {
	items  []Item
	result Result
	done   chan struct{}
}

// Do adds items to the next round. The round's first caller sends them all with its own send.
// Do returns the round's result, and the index of the caller's first item in it.
func (b *Batcher[Item, Result]) Do(items []Item, send func([]Item) Result) (Result, int) {
	b.mu.Lock()
	first := b.open == nil
	if first {
		b.open = &round[Item, Result]{done: make(chan struct{})}
	}
	r, index := b.open, len(b.open.items)
	r.items = append(r.items, items...)
	b.mu.Unlock()

	if first {
		b.sending.Lock()
		b.mu.Lock()
		b.open = nil
		b.mu.Unlock()
		r.result = send(r.items)
		b.sending.Unlock()
		close(r.done)
	}
	<-r.done
	return r.result, index
}

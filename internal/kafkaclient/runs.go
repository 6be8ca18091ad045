package kafkaclient

import (
	"slices"
	"time"
)

// A run is several records of one key in one round. It spares a call with few keys a round trip
// for each record. No record of a run may be written after an earlier one was refused, so:
//
//   - It goes through the exclusive lane, which sends nothing until the whole round is buffered.
//     It is small enough for one batch, which a broker takes or refuses whole.
//   - It goes only where its writer has just written. So franz-go knows the partition, and the
//     broker knows the producer and would refuse a second batch that came without the first.

const (
	// leastRun is how long a round's runs must be on average to be worth a turn at the exclusive lane.
	leastRun = 8
	// justWritten is far less than a broker's producer.id.expiration.ms.
	justWritten = time.Second
)

// followers returns the records that can follow those of a round in runs, placed as those are.
// There are none unless that is worth while.
func (c *call) followers(round []*item) (followers []*item) {
	if c.whole && len(c.last) > 1 {
		return nil // its order across keys counts too
	}
	room := largeBytes
	for _, it := range round {
		room -= it.size
	}
	for _, first := range round {
		for it := first.next; it != nil && it.flaw == nil && it.lane == shared && it.size <= room; it = it.next {
			it.record.Partition = first.record.Partition
			it.record.Timestamp = first.record.Timestamp
			it.to = first.to
			followers = append(followers, it)
			room -= it.size
		}
	}
	if len(round)+len(followers) < leastRun*len(round) {
		return nil
	}
	return followers
}

// mayFollow returns those of the followers that go where the writer has just written.
func (w *writer) mayFollow(followers []*item) []*item {
	since := time.Now().Add(-justWritten)
	return slices.DeleteFunc(followers, func(it *item) bool { return w.written[*it.to].Before(since) })
}

// noteWritten is for the borrower of an exclusive lane, once its round is over.
func (w *writer) noteWritten(r *round) {
	for i, it := range r.items {
		if r.results[i] == nil {
			w.written[*it.to] = r.began
		}
	}
}

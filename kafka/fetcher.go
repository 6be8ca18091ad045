package kafka

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/IBM/sarama"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
)

const (
	fetchBytes = 1 << 20
	// A partition is fetched while it has less than lowWater buffered, and all have
	// less than bufferBytes together.
	lowWater    = 256 << 10
	bufferBytes = 4 << 20
	// backlogsPerFetch keeps partitions with a backlog from filling every response
	// at the cost of those that are up to date.
	backlogsPerFetch = 4
	longPoll         = 500 * time.Millisecond
	shortPoll        = 20 * time.Millisecond
	// stallLimit is how long full buffers may keep the other partitions waiting.
	stallLimit = 500 * time.Millisecond
)

// fetcher keeps the buffers of a session's partitions filled.
type fetcher struct {
	ctx     context.Context // the session's lifetime
	member  *member
	lost    chan struct{} // asks for metadata
	workers sync.WaitGroup

	mu      sync.Mutex
	buffers []*buffer
	polls   map[string]*polls
	bytes   int
	roomAt  time.Time // when bytes was last seen under the limit
	turn    int
}

// polls says which fetches are in flight at one leader. The long one waits for
// records. A partition that gets room meanwhile is served by short ones, until
// the next long one takes them all.
type polls struct{ long, short bool }

// buffer holds one partition's fetched records. The fetcher's lock guards it.
type buffer struct {
	fetcher *fetcher
	topic   string
	id      int32
	wake    chan struct{}

	home    kafkaclient.Partition
	records []kafkaclient.Record
	bytes   int
	next    int64 // the offset to fetch
	turn    int   // when it was last fetched
	err     error

	fetching, behind bool
	lost             bool // waits for metadata
	trimmed          bool // waits until it is read empty
}

func newFetcher(ctx context.Context, m *member) *fetcher {
	return &fetcher{ctx: ctx, member: m, lost: make(chan struct{}, 1), polls: map[string]*polls{}}
}

func (f *fetcher) add(topic string, id int32, offset int64) *buffer {
	f.mu.Lock()
	defer f.mu.Unlock()
	b := &buffer{fetcher: f, topic: topic, id: id, wake: make(chan struct{}, 1), next: offset, lost: true}
	f.buffers = append(f.buffers, b)
	return b
}

// wait returns when the fetches have ended. Nothing else may be using f.
func (f *fetcher) wait() { f.workers.Wait() }

// locate applies metadata. Partitions that it lacks try their last leader again.
func (f *fetcher) locate(view kafkaclient.View) {
	f.mu.Lock()
	defer f.mu.Unlock()
	for _, b := range f.buffers {
		topic := view.Topics[b.topic]
		if int(b.id) < len(topic.Partitions) {
			b.home = topic.Partitions[b.id]
		}
		b.lost = b.home.Leader == "" || topic.Missing()
		switch {
		case topic.Missing():
			b.err = nil
		case b.lost:
			b.err = cmp.Or(b.err, fmt.Errorf("topic %q partition %d: %w", b.topic, b.id, sarama.ErrLeaderNotAvailable))
			signal(f.lost)
		}
	}
	f.report()
	f.dispatch()
}

func (b *buffer) fetchable() bool {
	return !b.fetching && !b.lost && !b.trimmed && b.bytes < lowWater
}

// dispatch starts every fetch that can start now. It runs under the lock.
func (f *fetcher) dispatch() {
	if f.bytes >= bufferBytes || f.ctx.Err() != nil {
		return
	}
	f.roomAt = time.Now()
	due := map[string][]*buffer{}
	for _, b := range f.buffers {
		if p := f.polls[b.home.Leader]; b.fetchable() && (p == nil || !p.short) {
			due[b.home.Leader] = append(due[b.home.Leader], b)
		}
	}
	for leader, buffers := range due {
		slices.SortFunc(buffers, func(a, b *buffer) int { return a.turn - b.turn })
		var chosen []*buffer
		var positions []kafkaclient.Position
		backlogs := 0
		for _, b := range buffers {
			if b.behind {
				if backlogs++; backlogs > backlogsPerFetch {
					continue
				}
			}
			f.turn++
			b.fetching, b.turn = true, f.turn
			chosen = append(chosen, b)
			positions = append(positions, kafkaclient.Position{Topic: b.topic, Partition: b.id, Epoch: b.home.Epoch, Offset: b.next})
		}
		p := cmp.Or(f.polls[leader], &polls{})
		f.polls[leader] = p
		slot, wait := &p.long, longPoll
		if p.long {
			slot, wait = &p.short, shortPoll
		}
		*slot = true
		f.workers.Go(func() { f.fetch(leader, wait, slot, chosen, positions) })
	}
}

func (f *fetcher) fetch(leader string, wait time.Duration, slot *bool, buffers []*buffer, positions []kafkaclient.Position) {
	results, err := f.member.client.Fetch(f.ctx, leader, wait, fetchBytes, positions)
	if err != nil {
		results = slices.Repeat([]kafkaclient.Fetched{{Err: err}}, len(buffers))
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	*slot = false
	for i, b := range buffers {
		b.fetching = false
		if b.next == positions[i].Offset { // else it was trimmed meanwhile
			b.accept(results[i])
		}
	}
	f.report()
	f.dispatch()
}

func (b *buffer) accept(got kafkaclient.Fetched) {
	f := b.fetcher
	if got.Err != nil {
		b.err, b.lost = fmt.Errorf("topic %q partition %d: %w", b.topic, b.id, got.Err), true
		signal(f.lost)
		return
	}
	if got.Reset && b.next != 0 {
		f.member.logger.WarnContext(f.ctx, "the group's offset is no longer in the partition; continuing at its oldest record",
			"topic", b.topic, "partition", b.id, "offset", b.next, "oldest", got.Next)
	}
	if got.Next != b.next {
		signal(b.wake)
	}
	b.err, b.next, b.behind = nil, got.Next, got.Next < got.Stable
	for _, r := range got.Records {
		b.bytes += r.Size()
		f.bytes += r.Size()
	}
	if len(b.records) == 0 {
		b.records = got.Records
	} else {
		b.records = append(b.records, got.Records...)
	}
}

// report passes on a partition's failure. A leader that merely moved is none.
func (f *fetcher) report() {
	var trouble error
	for _, b := range f.buffers {
		if b.err != nil && !errors.Is(b.err, sarama.ErrNotLeaderForPartition) && !errors.Is(b.err, sarama.ErrFencedLeaderEpoch) &&
			!errors.Is(b.err, sarama.ErrUnknownLeaderEpoch) && !errors.Is(b.err, sarama.ErrUnknownTopicOrPartition) {
			trouble = b.err
		}
	}
	f.member.reading.Observe(f.ctx, trouble)
}

// take returns the next record. With none, Offset is still where reading goes on.
func (b *buffer) take() (r kafkaclient.Record, ok bool) {
	f := b.fetcher
	f.mu.Lock()
	defer f.mu.Unlock()
	wasOpen := b.fetchable()
	hadRoom := f.bytes < bufferBytes
	if ok = len(b.records) > 0; ok {
		r, b.records[0] = b.records[0], kafkaclient.Record{}
		b.records = b.records[1:]
		b.bytes -= r.Size()
		f.bytes -= r.Size()
	} else {
		r.Offset, b.records, b.trimmed = b.next, nil, false
	}
	if !wasOpen && b.fetchable() || !hadRoom {
		f.dispatch()
	}
	return r, ok
}

// relieve cuts the buffers down to equal shares when they have been full for too
// long, so that partitions nobody reads cannot starve the rest. What it drops is
// fetched again when its turn comes.
func (f *fetcher) relieve() {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.bytes < bufferBytes || time.Since(f.roomAt) < stallLimit {
		return
	}
	share := bufferBytes / 2 / len(f.buffers)
	for _, b := range f.buffers {
		keep := len(b.records)
		for ; b.bytes > share; keep-- {
			last := b.records[keep-1]
			b.bytes -= last.Size()
			f.bytes -= last.Size()
			b.next, b.trimmed, b.behind = last.Offset, true, true
		}
		b.records = slices.Clone(b.records[:keep])
	}
	f.dispatch()
}

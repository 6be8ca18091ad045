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

	"github.com/twmb/franz-go/pkg/kerr"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// resumeTimeout turns a ResumeFunc that hangs into a failure, which Health shows.
const resumeTimeout = 30 * time.Second

var (
	errMoved    = errors.New("the partition has a new leader")
	errReplaced = errors.New("the topic was deleted")
)

// cursor reads one partition for as long as its member owns it. Its goroutine finds the
// leader, checks that the log is still the one it has read, and then leaves the fetching to
// the member's loop for that leader until something goes wrong.
type cursor struct {
	transport.Partition
	member *Member
	resume transport.ResumeFunc
	// arrived is woken when there is something new to take.
	arrived retry.Signal
	// ctx ends when the partition is given up, and running then counts what has yet to stop.
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
	// detached carries the reason why source was set to nil.
	detached chan error
	// lastTurn is the member's count of turns when Fetch last took from it.
	lastTurn atomic.Int64

	mu       sync.Mutex
	begun    bool // resume has answered
	topicID  topicID
	database string
	source   *source // nil while nothing may be fetched
	backlog  backlog
	// handed is the To of the last batch that was handed over, or else NoCommit.
	handed transport.Point
	// next is the From of the next batch.
	next             int64
	acked, committed transport.Point

	failures     int
	failure      error
	failingSince time.Time
	// unreadable says that a batch could not be decoded, so a good fetch proves nothing.
	unreadable bool
}

func (c *cursor) run() {
	for c.ctx.Err() == nil {
		err := c.read()
		retry.Sleep(c.ctx, backoff.Delay(c.noteFailure(err)))
	}
}

// read returns when the partition's present leader can no longer be used.
func (c *cursor) read() error {
	from, err := c.member.client.locate(c.ctx, c.Partition)
	if err != nil {
		return err
	}
	// Only this goroutine changes begun and topicID, so it needs no lock to read them.
	switch {
	case !c.begun:
		err = c.begin(from)
	case from.topicID != c.topicID:
		err = errReplaced // and the member replaces the cursor
	}
	if err != nil {
		return err
	}
	if err := c.checkForCut(from); err != nil {
		return err
	}
	if err := c.attach(from); !errors.Is(err, kerr.OffsetOutOfRange) {
		return err
	}
	return c.goToOldest(from)
}

// begin asks the topic's reader where to start.
func (c *cursor) begin(from *source) error {
	commit, err := c.member.client.commitOf(c.ctx, c.member.group, c.Partition)
	if err != nil {
		return fmt.Errorf("reading the group's commit: %w", err)
	}
	assigned := transport.Assignment{Partition: c.Partition, TopicID: from.topicID.String(), Commit: commit.Point, Database: commit.database}
	if commit.outdated(assigned.TopicID) {
		c.member.logGap(transport.Gap{Topic: c.Topic, Partition: c.ID, Cause: transport.Recreated, From: commit.Offset})
		assigned.Commit = transport.NoCommit
		assigned.Database = ""
	}
	ctx, cancel := context.WithTimeout(c.ctx, resumeTimeout)
	defer cancel()
	start, err := c.resume(ctx, assigned)
	if err != nil {
		return fmt.Errorf("finding where to begin: %w", err)
	}
	at := start.At
	if at.Offset < 0 {
		at.Epoch = -1
		if at.Offset, err = c.member.client.firstOffset(c.ctx, from); err != nil {
			return err
		}
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.begun = true
	c.topicID = from.topicID
	c.database = start.Database
	c.backlog = backlog{taken: at, fetched: at}
	c.next = max(start.At.Offset, -1)
	c.acked = at
	return nil
}

// checkForCut asks a new leader whether it has all that was fetched from earlier ones.
func (c *cursor) checkForCut(from *source) error {
	at := c.fetched()
	if at.Epoch < 0 || from.epoch < 0 || at.Epoch == from.epoch {
		return nil
	}
	client := c.member.client
	end, err := client.epochEnd(c.ctx, from, at.Epoch)
	switch {
	case err != nil || end.Offset >= at.Offset:
		return err
	case end.Offset >= 0:
		c.jump(end)
		return nil
	}
	// The leader has never heard of our epoch. Either the log is another one, or this leader
	// has been deposed without knowing it, which the other brokers can tell.
	layouts, err := client.layouts(c.ctx, []string{c.Topic})
	if err != nil {
		return err
	}
	if now, err := layouts[c.Topic].source(c.Partition); err != nil || *now != *from {
		return cmp.Or(err, errMoved)
	}
	return c.goToOldest(from)
}

// goToOldest leaves an offset that the log does not have. So nothing that is left is skipped.
func (c *cursor) goToOldest(from *source) error {
	first, err := c.member.client.firstOffset(c.ctx, from)
	if err == nil {
		c.jump(transport.Point{Offset: first, Epoch: -1})
	}
	return err
}

// jump goes on at another point. The reader hears of it after what was fetched before.
func (c *cursor) jump(to transport.Point) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.next < 0 && len(c.backlog.entries) == 0 {
		// The reader asked for the oldest record, whatever that is, and has seen none yet.
		c.backlog = backlog{taken: to, fetched: to}
		return
	}
	gap := transport.Gap{
		Topic: c.Topic, Partition: c.ID, TopicID: c.topicID.String(),
		From: c.backlog.fetched.Offset, To: to.Offset, Cause: transport.Truncated,
	}
	if gap.From < gap.To {
		gap.Cause = transport.Expired
	}
	c.member.logGap(gap)
	c.backlog.addGap(gap, to)
	c.arrived.Wake()
}

func (c *cursor) fetched() transport.Point {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.backlog.fetched
}

// attach has the partition fetched from a leader, and returns why that has ended.
func (c *cursor) attach(from *source) error {
	c.mu.Lock()
	c.source = from
	c.mu.Unlock()
	c.member.wakeFetcher(from.leader)
	select {
	case err := <-c.detached:
		return err
	case <-c.ctx.Done():
		return c.ctx.Err()
	}
}

// detach needs the lock.
func (c *cursor) detach(reason error) {
	if c.source != nil {
		c.source = nil
		c.detached <- reason
	}
}

// wants returns what to ask of a leader, if it is this partition's and the backlog is under share.
func (c *cursor) wants(leader, share int32) (fetchFrom, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.source == nil || c.source.leader != leader || c.backlog.bytes >= int(share) {
		return fetchFrom{}, false
	}
	return fetchFrom{source: c.source, offset: c.backlog.fetched.Offset, maxBytes: share}, true
}

// receive takes the answer to wants.
func (c *cursor) receive(asked fetchFrom, answer fetched) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.source != asked.source {
		return
	}
	if answer.err != nil {
		c.detach(answer.err)
		return
	}
	if !c.unreadable {
		c.failures = 0
		c.failure = nil
	}
	if len(answer.batches) > 0 {
		c.backlog.add(answer.batches)
		c.arrived.Wake()
	}
}

// compare holds the cursor against the cluster's latest account of its topic. A leader that
// is cut off from the controller goes on answering, so only this shows that it was deposed.
func (c *cursor) compare(topic layout) (replaced bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if now, err := topic.source(c.Partition); err == nil && c.source != nil && now.epoch > c.source.epoch {
		c.detach(errMoved)
	}
	return c.begun && (topic.missing() || topic.err == nil && topic.id != c.topicID)
}

func (c *cursor) hasBacklog() bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return len(c.backlog.entries) > 0
}

// take hands over the next stretch of the partition, if there is one, and says how much it holds.
func (c *cursor) take(limit amount) (batch transport.Batch, size amount, ok bool) {
	c.mu.Lock()
	before := c.backlog.taken
	records, gap, err := c.backlog.take(limit)
	batch = transport.Batch{Partition: c.Partition, TopicID: c.topicID.String(), From: c.next, To: c.backlog.taken, Gap: gap}
	ok = gap != nil || batch.To != before
	if ok {
		c.handed = batch.To
		c.next = batch.To.Offset
		c.unreadable = false
	}
	if err != nil {
		c.unreadable = true
		c.detach(err)
	}
	from := c.source
	c.mu.Unlock()

	if from != nil {
		c.member.wakeFetcher(from.leader)
	}
	batch.Records = slices.Grow(batch.Records, len(records))
	for _, r := range records {
		batch.Records = append(batch.Records, Decode(c.Partition, r))
		size.records++
		size.bytes += recordSize(r)
	}
	return batch, size, ok
}

// ack ignores a batch that an earlier cursor of the partition handed over.
func (c *cursor) ack(batch transport.Batch) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if batch.To == c.handed {
		c.acked = batch.To
	}
}

func (c *cursor) ackUpTo(at transport.Point) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.acked = at
}

// uncommitted returns the commit to make, if Kafka does not have it yet.
func (c *cursor) uncommitted() (groupCommit, bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	return groupCommit{Point: c.acked, topicID: c.topicID.String(), database: c.database}, c.acked != c.committed
}

func (c *cursor) noteCommitted(at transport.Point) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.committed = at
}

// noteFailure returns how many tries in a row have failed.
func (c *cursor) noteFailure(err error) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.failure == nil {
		c.failingSince = time.Now()
	}
	c.failure = err
	c.failures++
	return c.failures
}

// trouble says why the partition has been unread for longer than an election takes. A
// topic that is gone is no trouble: it is waited for, like one that has yet to be created.
func (c *cursor) trouble() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	// With a backlog, the fetch that would clear the failure may not be due for a long time.
	recovered := c.source != nil && len(c.backlog.entries) > 0 && !c.unreadable
	gone := isAny(c.failure, errReplaced, kerr.UnknownTopicOrPartition, kerr.UnknownTopicID)
	if c.failure == nil || recovered || gone || time.Since(c.failingSince) < quietFor {
		return nil
	}
	return inPartition(c.Topic, c.ID, c.failure)
}

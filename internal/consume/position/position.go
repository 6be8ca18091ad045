// Package position compares what a group has stored about each partition with the broker. So it
// finds where the group is to read, the records that were lost before it read them, and the offsets
// that have come to mean other records.
//
// A running consumer, the status of a stopped one and an operator's commands all take
// the same [Tracker.Look], and differ only in what they may conclude from it.
package position

import (
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// gone is the topic id of a partition that no longer exists.
const gone = "-"

// seen is a partition as it was last seen.
type seen inboxdb.Partition

// begin is a log of which nothing is known yet.
func begin(p transport.Partition, topicID string, next int64) seen {
	return seen{Partition: p, TopicID: topicID, Next: next, End: transport.Point{Epoch: -1}, Commit: transport.NoCommit}
}

// firstSight takes the group's word for where it stands. A new group has lost nothing.
func firstSight(now transport.PartitionState) seen {
	if now.Commit == transport.NoCommit {
		return begin(now.Partition, now.TopicID, now.First)
	}
	p := begin(now.Partition, now.TopicID, 0)
	p.Began = now.Commit.Offset
	return p
}

// replacedBy reports whether the topic with this id is another than the one that was seen.
func (p seen) replacedBy(topicID string) bool {
	return p.TopicID == gone || p.TopicID != "" && topicID != "" && p.TopicID != topicID
}

// leave moves on to another topic of the same name. Whatever was unread in the old one
// is lost, and nobody knows how much came after it was last seen.
func (p seen) leave(cause inboxdb.Cause, topicID string) (seen, []inboxdb.Loss) {
	next := begin(p.Partition, topicID, 0)
	next.Version = p.Version
	if p.TopicID == gone {
		return next, nil
	}
	return next, []inboxdb.Loss{p.loss(cause, p.Next, max(p.Next, p.End.Offset))}
}

// reached lists the points that the log is known to have reached. An unchanged commit is
// not among them: the end seen with it covers it, and it may be from before a truncation.
func (p seen) reached(now transport.PartitionState) []transport.Point {
	if now.Commit == p.Commit || now.Commit == transport.NoCommit {
		return []transport.Point{p.End}
	}
	return []transport.Point{p.End, now.Commit}
}

// advance moves to the present state of the same log, which has all that it had below kept.
func (p seen) advance(now transport.PartitionState, kept int64) (seen, []inboxdb.Loss) {
	var reached int64
	for _, point := range p.reached(now) {
		reached = max(reached, point.Offset)
	}
	if now.Commit != p.Commit {
		p.Next = max(p.Next, now.Commit.Offset)
	}
	if now.TopicID != "" {
		p.TopicID = now.TopicID
	}
	p.End = now.End
	p.Commit = now.Commit
	if kept >= reached {
		return p, nil
	}
	p.Next = min(p.Next, kept)
	return p, []inboxdb.Loss{p.loss(inboxdb.Truncated, kept, reached)}
}

// expire moves past the records that the log no longer begins with. It goes by the log's
// start, and not by gaps between records, which compaction and transactions leave too.
func (p seen) expire(first int64) (seen, []inboxdb.Loss) {
	if first <= p.Next {
		return p, nil
	}
	lost := p.loss(inboxdb.Expired, p.Next, first)
	p.Next = first
	return p, []inboxdb.Loss{lost}
}

// resume is the offset that the group reads next.
func (p seen) resume(now transport.PartitionState) int64 {
	// Only a commit from before a truncation is beyond Next.
	return max(now.First, min(now.Commit.Offset, p.Next))
}

func (p seen) loss(cause inboxdb.Cause, from, to int64) inboxdb.Loss {
	return inboxdb.Loss{Topic: p.Topic, Partition: p.ID, TopicID: p.TopicID, Cause: cause, From: from, To: to, Records: to - from}
}

// Package position remembers in Postgres where a group stands in each partition, and
// which log that was. By comparing that with the broker, it finds the records that were
// lost before the group read them, and the offsets that have come to mean other records.
//
// A running consumer, the status of a stopped one and an operator's commands all take
// the same [Store.Look], and differ only in what they may conclude from it.
package position

import (
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// gone is the topic id of a partition that no longer exists.
const gone = "-"

// position is a partition as it was last seen: a row of positions.
type position struct {
	transport.Partition
	topicID string
	// next never falls, but for a truncation or a reset. So records that are deleted
	// after a rewind with Kafka's own tools, and were handled before it, are no loss.
	next        int64
	end, commit transport.Point
	began       int64
	version     int64
}

// begin is the position in a log of which nothing is known yet.
func begin(p transport.Partition, topicID string, next int64) position {
	return position{Partition: p, topicID: topicID, next: next, end: transport.Point{Epoch: -1}, commit: transport.NoCommit}
}

// firstSight takes the group's word for where it stands. A new group has lost nothing.
func firstSight(now transport.PartitionState) position {
	if now.Commit == transport.NoCommit {
		return begin(now.Partition, now.TopicID, now.First)
	}
	p := begin(now.Partition, now.TopicID, 0)
	p.began = now.Commit.Offset
	return p
}

// replacedBy reports whether the topic with this id is another than the position's.
func (p position) replacedBy(topicID string) bool {
	return p.topicID == gone || p.topicID != "" && topicID != "" && p.topicID != topicID
}

// leave moves on to another topic of the same name. Whatever was unread in the old one
// is lost, and nobody knows how much came after it was last seen.
func (p position) leave(cause Cause, topicID string) (position, []Loss) {
	next := begin(p.Partition, topicID, 0)
	next.version = p.version
	if p.topicID == gone {
		return next, nil
	}
	return next, []Loss{p.loss(cause, p.next, max(p.next, p.end.Offset))}
}

// reached lists the points that the log is known to have reached. An unchanged commit is
// not among them: the end seen with it covers it, and it may be from before a truncation.
func (p position) reached(now transport.PartitionState) []transport.Point {
	if now.Commit == p.commit || now.Commit == transport.NoCommit {
		return []transport.Point{p.end}
	}
	return []transport.Point{p.end, now.Commit}
}

// advance moves to the present state of the same log, which has all that it had below kept.
func (p position) advance(now transport.PartitionState, kept int64) (position, []Loss) {
	var reached int64
	for _, point := range p.reached(now) {
		reached = max(reached, point.Offset)
	}
	if now.Commit != p.commit {
		p.next = max(p.next, now.Commit.Offset)
	}
	if now.TopicID != "" {
		p.topicID = now.TopicID
	}
	p.end = now.End
	p.commit = now.Commit
	if kept >= reached {
		return p, nil
	}
	p.next = min(p.next, kept)
	return p, []Loss{p.loss(Truncated, kept, reached)}
}

// expire moves past the records that the log no longer begins with. It goes by the log's
// start, and not by gaps between records, which compaction and transactions leave too.
func (p position) expire(first int64) (position, []Loss) {
	if first <= p.next {
		return p, nil
	}
	lost := p.loss(Expired, p.next, first)
	p.next = first
	return p, []Loss{lost}
}

// resume is the offset that the group reads next.
func (p position) resume(now transport.PartitionState) int64 {
	// Only a commit from before a truncation is beyond next.
	return max(now.First, min(now.Commit.Offset, p.next))
}

func (p position) loss(cause Cause, from, to int64) Loss {
	return Loss{Topic: p.Topic, Partition: p.ID, TopicID: p.topicID, Cause: cause, From: from, To: to, Records: to - from}
}

package transport

import (
	"context"

	"github.com/kazmaps/eventkit/envelope"
)

// BatchSubscriber is a group member that hands over records in batches, and begins each
// partition where its owner says. One goroutine calls Fetch and Ack in turn.
type BatchSubscriber interface {
	// Follow adds a topic, which need not exist yet. Whenever one of its partitions is
	// assigned, the subscriber calls resume, with backoff, until that returns no error.
	// Several partitions may be resumed at once. A topic that is deleted and created again
	// is assigned anew, with its new TopicID.
	Follow(topic string, resume ResumeFunc) error
	// Fetch waits until one of topics has something to hand over, or ctx ends. It returns
	// about limit records at most, and a few MiB, shared fairly among topics and partitions.
	// A followed topic that is left out stays in Kafka, and holds nothing else back.
	Fetch(ctx context.Context, topics []string, limit int) ([]Batch, error)
	// Ack lets the subscriber commit a batch's To, unless its partition has moved since.
	Ack(batch Batch)
}

// ResumeFunc says where to begin in a partition that was just assigned.
type ResumeFunc func(ctx context.Context, assigned Assignment) (Start, error)

// Assignment is a partition as its new owner finds it.
type Assignment struct {
	Partition
	// TopicID is empty if the broker has no such ids.
	TopicID string
	// Commit is NoCommit if the group has none, or only one from a deleted topic.
	Commit Point
	// Database is the one that the commit names. It is empty if another client made the commit.
	Database string
}

// Start is where a partition is read from. The subscriber commits it without waiting for
// a record, so that Kafka's commit soon says the same.
type Start struct {
	// At is NoCommit for the oldest record, whatever that is.
	At Point
	// Database is named in the partition's commits from now on.
	Database string
}

// Batch is the next stretch of one partition. A partition's batches follow each other with
// nothing in between: the first is From its Start, and each later one From the last one's To.
type Batch struct {
	Partition
	TopicID string
	// From is -1 in the first batch of a partition that began at its oldest record.
	From int64
	// To is past any transaction markers and aborted records that follow the last record.
	To Point
	// Records is empty if the stretch has only markers, or is a Gap. Their headers are as
	// in Record, and the caller may keep and change them.
	Records []envelope.Record
	// Gap is set if the subscriber could not go on at From, and has moved to To instead.
	// Its cause is Expired or Truncated.
	Gap *Gap
}

package transport

import (
	"context"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
)

// Log is a broker's records and offsets, as read by someone who is in no group.
// Every method leaves out the topics that do not exist.
type Log interface {
	TopicLister
	FirstOffsets(ctx context.Context, topics []string) (Offsets, error)
	EndOffsets(ctx context.Context, topics []string) (Offsets, error)
	CommittedOffsets(ctx context.Context, group string, topics []string) (Offsets, error)
	// OffsetsAt returns each partition's first record stamped at or after t, or else its end.
	OffsetsAt(ctx context.Context, topics []string, t time.Time) (Offsets, error)
	// Scan calls each for the committed records in [from, to), each partition's in order.
	// A partition that from lacks starts at its first offset. A nil to is the present
	// ends; otherwise a partition that it lacks is left out.
	Scan(ctx context.Context, topic string, from, to map[int32]int64, each func(*message.Message) error) error
}

// History is a Log that can tell whether it is still the one that was seen before.
type History interface {
	Log
	// Partitions describes every partition of the topics. Each commit is read before its end.
	Partitions(ctx context.Context, group string, topics []string) ([]PartitionState, error)
	// EpochEnd returns the offset after the last record that a partition has of its leaders
	// up to epoch, or -1 if the broker cannot tell.
	EpochEnd(ctx context.Context, p Partition, epoch int32) (int64, error)
	// Unread reports whether a committed record lies between a partition's position and its
	// end in ends, an earlier result of EndOffsets. Transaction markers, aborted records and
	// what retention or compaction removed do not count, but an open transaction does. A
	// position that is missing, or outside the log, stands for the oldest record.
	Unread(ctx context.Context, positions, ends Offsets) (bool, error)
}

// Partition names one partition.
type Partition struct {
	Topic string
	ID    int32
}

// PartitionState is a partition's log, and a group's commit in it.
type PartitionState struct {
	Partition
	// TopicID is empty if the broker has no such ids.
	TopicID     string
	First       int64
	End, Commit Point
	// Database is the one that the commit names. It is empty if another client made the commit.
	Database string
}

// Point is an offset, with the leader epoch under which the log reached it: -1 if unknown.
type Point struct {
	Offset int64
	Epoch  int32
}

// NoCommit is the Commit of a group that has none.
var NoCommit = Point{-1, -1}

// LogHolder gives a public type that embeds it a Log, and no exported method.
type LogHolder struct{ held Log }

// Hold returns the LogHolder of log.
func Hold(log Log) LogHolder { return LogHolder{log} }

func (h LogHolder) log() Log { return h.held }

// LogOf returns the Log that a broker is or holds, or else nil.
func LogOf(broker any) Log {
	if holder, ok := broker.(interface{ log() Log }); ok {
		return holder.log()
	}
	log, _ := broker.(Log)
	return log
}

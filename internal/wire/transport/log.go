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

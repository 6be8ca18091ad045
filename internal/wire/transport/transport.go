// Package transport is what the outbox, the inbox and a broker agree on beyond
// Watermill's two interfaces: metadata keys and optional abilities.
package transport

import (
	"context"
	"errors"

	"github.com/ThreeDotsLabs/watermill/message"

	"github.com/kazmaps/eventkit/internal/wire/names"
)

// Metadata keys that describe a record instead of being one of its headers. A
// subscriber sets them, replacing inbound headers of the same names; a
// publisher never sends them.
const (
	// KeyMetadata holds the record's key; empty means none. Without this entry,
	// a publisher keys the record by its Aggregate-Id header.
	KeyMetadata       = "_eventkit_key"
	PartitionMetadata = "_eventkit_partition"
	OffsetMetadata    = "_eventkit_offset"
	// TimestampMetadata holds the record's timestamp in Unix milliseconds.
	TimestampMetadata = "_eventkit_timestamp"
)

// RepeatSeparator marks the earlier values of a header that a record repeats. A publisher
// turns them back into repeated headers.
const RepeatSeparator = names.RepeatSeparator

// BatchPublisher is a publisher that sends many records at once and reports the
// result of each.
type BatchPublisher interface {
	// PublishBatch sends messages[i] to topics[i] and returns one result for
	// each, nil once all replicas have it. Messages with the same topic and key are
	// written in order, and none after one that is not. It is safe for concurrent use, and
	// returns promptly when ctx ends.
	PublishBatch(ctx context.Context, topics []string, messages []*message.Message) []error
}

// Rejected reports whether a publisher blames the record or its topic, as
// opposed to an outage: its error has a method Rejected that returns true.
func Rejected(err error) bool {
	var r interface{ Rejected() bool }
	return errors.As(err, &r) && r.Rejected()
}

// ErrNoLeader is in the result of a record whose partition is offline: it has no leader, or
// one that alone is out of reach or short of replicas. It is no rejection, and says nothing
// of other partitions: only the record's key has to wait.
var ErrNoLeader = errors.New("the partition has no leader")

// Offsets maps a topic and a partition to an offset.
type Offsets = map[string]map[int32]int64

// Progress is a broker that can tell how far a group has read.
type Progress interface {
	// EndOffsets returns the offset after the last record of each partition.
	// Topics that do not exist are left out.
	EndOffsets(ctx context.Context, topics []string) (Offsets, error)
	// CommittedOffsets returns the group's commits, leaving out partitions with none.
	CommittedOffsets(ctx context.Context, group string, topics []string) (Offsets, error)
	// Drained reports whether, in every partition of ends, no data record lies
	// between the later of the committed and first offsets and that end.
	Drained(ctx context.Context, group string, ends Offsets) (bool, error)
}

// TopicLister is a broker that can list its topics, which a pattern needs.
type TopicLister interface {
	Topics(ctx context.Context) ([]string, error)
}

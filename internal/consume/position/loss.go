package position

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/admin/display"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

// Cause says what happened to a log.
type Cause = transport.GapCause

// The causes of a loss.
const (
	Expired         = transport.Expired
	Truncated       = transport.Truncated
	Recreated       = transport.Recreated
	Deleted   Cause = "deleted" // and not created again
)

// Loss is the records that left a partition between two offsets. Its JSON is eventctl's.
type Loss struct {
	Topic     string `json:"topic"`
	Partition int32  `json:"partition"`
	TopicID   string `json:"topic_id"`
	Cause     Cause  `json:"cause"`
	From      int64  `json:"from_offset"`
	To        int64  `json:"to_offset"`
	// Records counts offsets, of which a transaction's marker takes one. For a topic that
	// is gone, it is those unread when the topic was last seen.
	Records int64 `json:"records"`
	// FoundAt is zero for a loss that has only just been found.
	FoundAt time.Time `json:"found_at,omitzero"`
}

// String is a clause: "100 records of t partition 0 expired unread (offsets 5 to 104)".
func (l Loss) String() string {
	records := display.Count(l.Records, "record")
	switch {
	case l.Cause == Expired:
		return fmt.Sprintf("%s of %s partition %d expired unread (offsets %d to %d)", records, l.Topic, l.Partition, l.From, l.To-1)
	case l.Cause == Truncated:
		return fmt.Sprintf("%s partition %d was truncated by %s (offsets %d to %d)", l.Topic, l.Partition, records, l.From, l.To-1)
	case l.Records == 0:
		return fmt.Sprintf("topic %s was %s, with whatever partition %d had from offset %d on", l.Topic, l.Cause, l.Partition, l.From)
	default:
		return fmt.Sprintf("topic %s was %s, with %s or more unread in partition %d (from offset %d)", l.Topic, l.Cause, records, l.Partition, l.From)
	}
}

// Merged sorts losses, and joins those of one partition and cause without counting an offset twice.
func Merged(losses []Loss) (joined []Loss) {
	kind := func(a, b Loss) int {
		return cmp.Or(cmp.Compare(a.Topic, b.Topic), cmp.Compare(a.Partition, b.Partition), cmp.Compare(a.Cause, b.Cause), cmp.Compare(a.TopicID, b.TopicID))
	}
	slices.SortStableFunc(losses, func(a, b Loss) int { return cmp.Or(kind(a, b), cmp.Compare(a.From, b.From)) })
	for _, l := range losses {
		if len(joined) == 0 || kind(joined[len(joined)-1], l) != 0 {
			joined = append(joined, l)
			continue
		}
		last := &joined[len(joined)-1]
		last.Records += max(0, l.To-max(l.From, last.To))
		last.To = max(last.To, l.To)
	}
	return joined
}

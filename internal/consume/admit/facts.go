package admit

import (
	"time"

	"github.com/kazmaps/eventkit/internal/consume/route"
)

// Facts are what Postgres knows, read under the locks of the queues.
type Facts struct {
	// Queues has the queue of each arrival, and any others that are to be reviewed.
	Queues map[int64]Queue
	// Known has an entry for each id that was looked up, which is zero if the id is unknown.
	Known map[string]Known
	// Drained is what a review has learnt. It is zero otherwise.
	Drained Drained
}

// Queue is an aggregate's.
type Queue struct {
	LastPlace int64
	// Admitted has the highest Position that was admitted from each outbox.
	Admitted map[string]int64
	// Blocked are in the order in which they were stored.
	Blocked []BlockedEvent
}

// BlockedEvent is a stored event with no place. Of its record it has only the coordinates.
type BlockedEvent struct {
	Event
	Awaited  Awaited
	Seq      int64
	StoredAt time.Time
}

// Drained says that the group has read all that Topic held when the events up to Seq, and up to
// At, were stored. An event reaches the broker only after its predecessors, so one of theirs
// that has not come by then never will. It takes both, since a failover can set the sequence
// back, and an administrator the clock.
type Drained struct {
	Topic string
	Seq   int64
	At    time.Time
}

func (d Drained) covers(topic string, b *BlockedEvent) bool {
	return topic == d.Topic && b.Seq <= d.Seq && !b.StoredAt.After(d.At)
}

// Status is what a group knows of an event id: the admission of a stored event, or the outcome of a claim.
type Status string

// The statuses, as they are stored.
const (
	Unknown Status = ""

	Admitted Status = "admitted"
	Blocked  Status = "blocked"
	CameLate Status = "late"
	Clashed  Status = "clash"

	Handled   Status = "handled"
	Skipped   Status = "skipped"
	Discarded Status = "discarded"
	// Rediscard is a discard that a reset has kept. Its successors wait until its record has been read again.
	Rediscard Status = "rediscard"
	// Absent never came, and its successors have gone on without it.
	Absent Status = "absent"
)

// Stored reports whether the event is in the events table.
func (s Status) Stored() bool { return s == Admitted || s == Blocked || s == CameLate || s == Clashed }

// Has reports whether the event is stored or finished, so that a further record of it is a copy.
func (s Status) Has() bool { return s != Unknown && s != Absent }

// Known is a stored event or a claim, in brief.
type Known struct {
	Status
	Fingerprint
	// Major is that of a stored event.
	Major int
}

// AppendIDs appends the ids that a decision for e is sure to need, which spares it a second look.
func AppendIDs(ids []string, set *route.Set, e *Event) []string {
	ids = append(ids, e.ID)
	if e.FormerID != "" {
		ids = append(ids, e.FormerID)
	}
	for _, entry := range e.After {
		if set.Handles(entry) {
			ids = append(ids, entry.ID)
		}
	}
	return ids
}

package admit

import (
	"crypto/sha256"
	"encoding/binary"
	"fmt"
	"hash/crc32"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/names"
	"github.com/kazmaps/eventkit/internal/wire/order"
	"github.com/kazmaps/eventkit/topics"
)

// Event is a record with the facts under which it is filed.
type Event struct {
	ID string
	// FormerID is another id under which stored data may have it.
	FormerID string
	Fingerprint

	QueueID                        int64
	Aggregate, Type, CorrelationID string
	Major                          int
	// Handler is the key of its handler, as that is stored. It is empty if none fits.
	Handler string
	Record  envelope.Record

	Position order.Position
	After    []order.Entry
	// BetterTopic is where its copy in a higher version is to come from. This one runs only if that never does.
	BetterTopic string
	// Drained lists the topics from which nothing that it lacks can come any more.
	Drained []string

	// These two are as in its route.
	Versioned, BeforeStart bool
	// Resent is a redrive, or a record of a dead-letter topic. It is out of its order by nature, and so never late.
	Resent bool
	// Passed means that another client has committed past it.
	Passed bool
	// Unreadable is why no handler can take it.
	Unreadable error
}

// File returns the facts of a routed record. fromPayload is the aggregate that the payload names,
// if that was decoded.
func File(group string, r envelope.Record, rt route.Route, fromPayload string) Event {
	aggregate := r.Aggregate(rt.Envelope, fromPayload)
	e := Event{
		ID: rt.Envelope.ID, FormerID: rt.FormerID, Fingerprint: FingerprintOf(rt.StatedType, rt.Envelope.AggregateID),
		QueueID: QueueID(group, aggregate), Aggregate: aggregate, Type: rt.Envelope.Type, CorrelationID: rt.Envelope.CorrelationID,
		Major: rt.Major, Handler: rt.Handler.String(), Record: r,
		Position: rt.Position, After: rt.After, BetterTopic: rt.Better.Topic,
		Versioned: rt.Versioned, BeforeStart: rt.BeforeStart, Resent: rt.Redriven || topics.IsDLQ(r.Topic),
	}
	if aggregate == string(r.Key) {
		e.AggregateHash = hash(aggregate)
	}
	// Nothing is wrong with a copy that no handler reads, unless the better one never comes.
	if e.BetterTopic == "" {
		e.Unreadable = rt.Err
	}
	return e
}

// Undecoded files a record whose payload nobody here can decode. If only that payload names its
// aggregate, it shares a queue with the like records of its partition, so that they later run
// in their order.
func (e *Event) Undecoded(group string) {
	if r := e.Record; e.Aggregate == e.ID && len(r.Key) == 0 && r.Offset >= 0 {
		e.QueueID = QueueID(group, fmt.Sprint("\x00", r.Topic, "\x00", r.Partition))
	}
}

// QueueID is the number of an aggregate's queue in a group. It is stored, so it can never change.
func QueueID(group, aggregate string) int64 {
	sum := sha256.Sum256([]byte(group + "\x00" + aggregate))
	return int64(binary.BigEndian.Uint64(sum[:])) //nolint:gosec // any 64 bits will do
}

// OwnQueueID is the number of the queue that an Unordered event runs from. No aggregate has a NUL.
func OwnQueueID(group, eventID string) int64 { return QueueID(group, "\x00\x00"+eventID) }

// Fingerprint has short hashes of the type and the aggregate that a record states. One that it
// does not state is 0.
type Fingerprint struct{ TypeHash, AggregateHash int32 }

// FingerprintOf returns the fingerprint of a record that states these.
func FingerprintOf(eventType, aggregate string) Fingerprint {
	return Fingerprint{hash(eventType), hash(aggregate)}
}

func hash(text string) int32 {
	return int32(crc32.ChecksumIEEE([]byte(text))) //nolint:gosec // any 32 bits will do
}

// Differs reports whether two records with one id are certainly of two events.
func (f Fingerprint) Differs(other Fingerprint) bool {
	differ := func(a, b int32) bool { return a != 0 && b != 0 && a != b }
	return differ(f.TypeHash, other.TypeHash) || differ(f.AggregateHash, other.AggregateHash)
}

// ClashID is the id under which the second of two events with one id is kept.
func ClashID(id string, f Fingerprint) string {
	sum := sha256.Sum256(fmt.Append(nil, f.TypeHash, f.AggregateHash, " ", id))
	if own := fmt.Sprintf("%s~%x", id, sum[:4]); len(own) <= names.MaxBytes {
		return own
	}
	return fmt.Sprintf("sha256:%x", sum)
}

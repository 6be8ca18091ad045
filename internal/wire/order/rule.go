package order

import "slices"

// Place is all that is known of where an event stands in a sequence.
type Place struct {
	Position  Position
	Topic     string
	Partition int32
	Offset    int64 // negative when the event came from no partition
}

// SameOutbox reports whether both events have a position in one outbox.
func (p Place) SameOutbox(q Place) bool {
	return p.Position.Outbox != "" && p.Position.Outbox == q.Position.Outbox
}

// Below reports whether p is earlier than q in one outbox.
func (p Place) Below(q Place) bool {
	return p.SameOutbox(q) && p.Position.Row < q.Position.Row
}

func (p Place) samePartition(q Place) bool {
	return p.Offset >= 0 && q.Offset >= 0 && p.Partition == q.Partition && p.Topic == q.Topic
}

// Parked is another parked event of the same aggregate.
type Parked struct {
	ID string
	Place
	Failed bool // its handler has failed, or it is dead
}

// precedence is the rule by which a parked event comes first; lower is stronger.
type precedence int

const (
	byPosition precedence = iota
	byOffset
	byFailure
	notFirst
)

// precedes applies the first rule that can tell the two events apart. Going by
// arrival instead would both reorder and deadlock.
func (p Parked) precedes(e Place) precedence {
	rule, first := byFailure, p.Failed
	switch {
	case p.SameOutbox(e) && p.Position.Row != e.Position.Row:
		rule, first = byPosition, p.Position.Row < e.Position.Row
	case p.samePartition(e) && p.Offset != e.Offset:
		rule, first = byOffset, p.Offset < e.Offset
	}
	if !first {
		return notFirst
	}
	return rule
}

// Standing is what a group knows of an unfinished event that After names.
type Standing int

const (
	// Unseen has not arrived, and still may.
	Unseen Standing = iota
	// Awaited is Unseen, and another event already waits for it.
	Awaited
	// Pending is parked.
	Pending
	// Gone has not arrived although the group has read past where it would be.
	Gone
)

// Predecessor is an unfinished After entry of a type that the group handles.
type Predecessor struct {
	ID       string
	Standing Standing
}

// Decision says what an event does now. The zero value is "run".
type Decision struct {
	// WaitsFor is the event whose end is the next reason to look again.
	WaitsFor string
	// Absent lists the predecessors that the event runs without.
	Absent []string
	// Cyclic means that After names an event that is later in the same outbox.
	Cyclic bool
}

// Decide is the waiting rule, for an event whose handler has never run. It waits
// for every predecessor that is not Gone, and behind every parked event that
// comes first.
//
// Of all these it names one, and prefers one that nobody else waits for. Waiters
// then form a chain, in which finishing an event wakes one other.
func Decide(e Place, after []Predecessor, parked []Parked) Decision {
	var nearest Parked
	best := notFirst
	for _, p := range parked {
		if e.Below(p.Place) && slices.Contains(after, Predecessor{p.ID, Pending}) {
			return Decision{Cyclic: true}
		}
		rule := p.precedes(e)
		nearer := rule == byPosition && p.Position.Row > nearest.Position.Row || rule == byOffset && p.Offset > nearest.Offset
		if rule < best || rule == best && nearer {
			nearest, best = p, rule
		}
	}
	for _, blocker := range []string{newest(after, Unseen), nearest.ID, newest(after, Pending), newest(after, Awaited)} {
		if blocker != "" {
			return Decision{WaitsFor: blocker}
		}
	}
	var decision Decision
	for _, p := range after {
		decision.Absent = append(decision.Absent, p.ID)
	}
	return decision
}

// newest picks the greatest id. Of ULIDs that is the latest, and so the last to finish.
func newest(after []Predecessor, standing Standing) (id string) {
	for _, p := range after {
		if p.Standing == standing {
			id = max(id, p.ID)
		}
	}
	return id
}

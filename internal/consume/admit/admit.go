// Package admit decides what a group does with each record that arrives, and in which order an
// aggregate's events join its queue. Order is decided here once; after that a queue is plain first
// in, first out. The package does no I/O.
package admit

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// Answer is what becomes of a record.
type Answer int

// A record gets the first of these answers that fits.
const (
	// Drop is a copy of an event that is stored or finished.
	Drop Answer = iota
	// Spare is a copy in a lower version than the stored one. It is kept in case that is unregistered.
	Spare
	// Skip is from before its handler's StartAt. It is finished without running.
	Skip
	// Lose was committed past by another client, which may have applied it. It is not run, and is reported.
	Lose
	// Clash has the id of another event. It is a dead letter, under an id of its own.
	Clash
	// Late has a successor that is admitted already. It is a dead letter.
	Late
	// Block lacks something that comes before it. It is stored with no place.
	Block
	// Admit goes to the end of its aggregate's queue.
	Admit
)

// Stores reports whether the answer leaves the event in the events table.
func (a Answer) Stores() bool { return a >= Clash }

// Decision is the answer for one event, and what goes with it.
type Decision struct {
	Event
	Answer Answer
	// Dead is why it is a dead letter from the start.
	Dead error
	// Supersedes means that it takes the place of its blocked copy in a lower version.
	Supersedes bool
	// Rediscards means that it is the record of a discard that a reset has kept.
	Rediscards bool

	// Place is that of an admitted event in its aggregate's queue.
	Place int64
	// OwnQueue is where an admitted event of an Unordered handler runs from.
	OwnQueue int64
	// Absent are the predecessors that it is admitted without, since they will never come.
	Absent []order.Entry

	// Awaited is one thing that a blocked event lacks. It is zero if that only waits behind another.
	Awaited Awaited
}

// Awaited is an event that has not come, and a topic that it may come from.
type Awaited struct{ ID, Topic string }

// Plan is all that follows from some arrivals.
type Plan struct {
	// Unknown lists ids that the Facts lack. If there are any, the rest of the plan is void:
	// look them up, and decide again.
	Unknown []string
	// Arrivals has a decision for each, in their order.
	Arrivals []*Decision
	// Reviewed are the blocked events that are now admitted, or await something else.
	Reviewed []*Decision
	// Queues are those that have admitted an event, as they are afterwards.
	Queues map[int64]Queue
}

// Decide answers for each arrival, and looks again at the blocked events of the facts' queues.
func Decide(set *route.Set, arrivals []Event, facts Facts) Plan {
	d := &decider{set: set, facts: facts, arrived: map[string]*Decision{}, plan: Plan{Queues: map[int64]Queue{}}}
	waiting := map[int64][]*Decision{}
	for _, e := range arrivals {
		decision := d.receive(e)
		d.plan.Arrivals = append(d.plan.Arrivals, decision)
		if decision.Answer == Block {
			waiting[e.QueueID] = append(waiting[e.QueueID], decision)
		}
	}
	for id, queue := range facts.Queues {
		if len(queue.Blocked) > 0 || len(waiting[id]) > 0 {
			d.order(id, queue, waiting[id])
		}
	}
	return d.plan
}

type decider struct {
	set   *route.Set
	facts Facts
	// arrived has the arrivals that this plan stores or finishes, which the facts do not know.
	arrived map[string]*Decision
	plan    Plan
}

// known says what the group knows of an id, once the arrivals so far are counted in.
func (d *decider) known(id string) Known {
	if earlier := d.arrived[id]; earlier != nil {
		return Known{Status: earlier.status(), Fingerprint: earlier.Fingerprint, Major: earlier.Major}
	}
	known, lookedUp := d.facts.Known[id]
	if !lookedUp {
		d.plan.Unknown = append(d.plan.Unknown, id)
	}
	return known
}

// receive gives an arrival its answer, or Block for one whose turn is still to be decided.
func (d *decider) receive(e Event) *Decision {
	decision := &Decision{Event: e}
	known := d.known(e.ID)
	if known.Has() && known.Differs(e.Fingerprint) {
		decision.Dead = ClashError{ID: e.ID}
		decision.ID = ClashID(e.ID, e.Fingerprint)
		known = d.known(decision.ID)
	}

	switch {
	case e.FormerID != "" && d.known(e.FormerID).Has():
		return decision
	case known.Status == Rediscard:
		decision.Rediscards = true
	case d.supersedes(e, known):
		return d.supersede(decision)
	case known.Stored() && e.Versioned && e.Handler != "" && e.Major < known.Major:
		decision.Answer = Spare
		return decision
	case known.Has():
		return decision
	case e.BeforeStart:
		decision.Answer = Skip
	case e.Passed:
		decision.Answer = Lose
		return decision
	case decision.Dead != nil:
		decision.Answer = Clash
	case d.late(e, known):
		decision.Answer, decision.Dead = Late, ErrLate
	default:
		decision.Answer, decision.Dead = Block, e.Unreadable
	}
	d.arrived[decision.ID] = decision
	return decision
}

// supersedes reports whether e is the copy in a higher version that a blocked event has waited for.
func (d *decider) supersedes(e Event, known Known) bool {
	if known.Status != Blocked || !e.Versioned || e.Unreadable != nil || e.Major <= known.Major {
		return false
	}
	if earlier := d.arrived[e.ID]; earlier != nil {
		return earlier.QueueID == e.QueueID
	}
	return slices.ContainsFunc(d.facts.Queues[e.QueueID].Blocked, func(b BlockedEvent) bool { return b.ID == e.ID })
}

func (d *decider) supersede(higher *Decision) *Decision {
	higher.Answer, higher.Supersedes = Block, true
	if lower := d.arrived[higher.ID]; lower != nil {
		// The lower copy has not been stored yet.
		higher.Supersedes = lower.Supersedes
		lower.Answer, lower.Supersedes, lower.Dead = Spare, false, nil
	}
	d.arrived[higher.ID] = higher
	return higher
}

// late reports whether a successor of e has gone ahead without it.
func (d *decider) late(e Event, known Known) bool {
	if e.Resent || d.set.Named(e.Handler).Unordered {
		return false
	}
	if known.Status == Absent {
		return true
	}
	return e.Position.Row < d.facts.Queues[e.QueueID].Admitted[e.Position.Outbox]
}

// status is what later arrivals of the same plan are to know of the event.
func (d *Decision) status() Status {
	switch {
	case d.Rediscards:
		return Discarded
	case d.Answer == Skip:
		return Skipped
	case d.Answer == Clash:
		return Clashed
	case d.Answer == Late:
		return CameLate
	case d.Answer == Admit:
		return Admitted
	}
	return Blocked
}

// ErrLate is the cause of an event that came after its successor.
var ErrLate = errors.New("the event came late: a later event of its aggregate is already queued or done, and a replay would run it after that")

// ClashError is the cause of an event whose id the group knows as another event's.
type ClashError struct{ ID string }

func (e ClashError) Error() string {
	return fmt.Sprintf("id clash: %q is also the id of an event of another type or aggregate; a replay runs this one under an id of its own", e.ID)
}

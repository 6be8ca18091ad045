// Package decide says what a group does with an event now: drop it, park it or run it.
// It is the only copy of that logic, and does no I/O.
package decide

import (
	"fmt"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// maxCrashes is how many crashes make a dead letter of the event that was running at each.
// A long job can meet several by bad luck.
const maxCrashes = 5

// Event is an event as a replica has it in hand.
type Event struct {
	park.Event
	Route route.Route
	// Alias is another id under which some release reads the same record.
	Alias string
	// Stamp is zero unless it was read from the parked table.
	Stamp park.Stamp
	// Lease is the token under which its job has run.
	Lease string
}

// Handler is what matters here of the event's handler on this replica.
type Handler struct {
	Local     bool // there is one
	Job       bool
	Unordered bool
	StartAt   time.Time
	// Called means that it has run, and only the outcome is left to record.
	Called bool
}

// Snapshot is what was read under the lock of the event's aggregate.
type Snapshot struct {
	Set   *route.Set
	Marks Marks
	// Statuses has the event, its alias, and its predecessors that the group handles.
	Statuses map[string]park.Status
	// Parked has at least what park.Blockers finds for the event.
	Parked  []park.Neighbour
	History park.History
}

// Action is the gist of a Decision.
type Action int

const (
	// Stale is a parked event that something else has dealt with since it was read.
	Stale Action = iota
	// Duplicate is a copy of an event that is finished or parked.
	Duplicate
	// Ignore is a record of no concern to the group. It gets no claim.
	Ignore
	// Skip finishes the event without running it.
	Skip
	// Park stores it as Hold says.
	Park
	// Run gives it to its handler. Hold then has what a later Park must keep.
	Run
)

// Decision is what to do with an event.
type Decision struct {
	Action Action
	Hold   park.Hold
	// Absent lists the predecessors that it runs without.
	Absent []string

	// KeepSpare stores a Duplicate beside its parked copy of a higher version. Supersede
	// puts the event in the place of its parked copy of a lower one.
	KeepSpare, Supersede bool
	// WakeWaiters makes the events that wait for it look again.
	WakeWaiters bool
	// MayCycle is the blocker of a Park, if that may itself wait for the event. Only a
	// walk through the table can tell; if it does, the decision is Cyclic.
	MayCycle *park.Neighbour
}

// Next decides for one event.
func Next(e *Event, h Handler, s Snapshot) Decision {
	self, parked := s.find(e.ID)
	status := s.Statuses[e.ID]
	finished := status.Final() || e.Alias != "" && s.Statuses[e.Alias].Final()
	// Copies in other versions have the same id.
	versioned := parked && self.LockID == e.LockID && e.Route.Err == nil && e.Record.Header(envelope.HeaderSchemaVersions) != ""
	d := Decision{Action: Park, Hold: park.Hold{State: park.Waiting, Tried: self.Tried, Attempts: self.Attempts, ReplayID: self.ReplayID}}
	switch {
	case e.Lease != "" && s.History.Lease != e.Lease,
		e.Lease == "" && e.Stored() && (self.Seq != e.Stamp.Seq || !self.Due && !s.History.Queued):
		return Decision{Action: Stale}
	case e.Stored() && finished:
		// Its id was claimed for another aggregate, or its alias by another release, while it was parked.
		return Decision{Action: Skip}
	case e.Stored():
	case e.Route.Skip:
		return Decision{Action: Ignore}
	case versioned && self.Major < e.Major && !self.Tried && !finished:
		d.Supersede = true
	case finished || status == park.Parked || e.Alias != "" && s.Statuses[e.Alias] == park.Parked:
		return Decision{Action: Duplicate, KeepSpare: versioned && self.Major > e.Major}
	}

	rt := e.Route
	switch {
	case h.Called:
		d.Action = Run
	case rt.Skip && s.Set.TopicOf(e.Type, e.Major) == "":
		d.Action = Skip
	case rt.Skip:
		// Its version was unregistered, and it has no spare.
		d.die(fmt.Errorf("group %s no longer handles version %d of %s", s.Set.Group, e.Major, e.Type))
	case !rt.Envelope.OccurredAt.IsZero() && rt.Envelope.OccurredAt.Before(h.StartAt):
		d.Action = Skip
	case rt.Better != route.Key{} && !self.Tried && !s.Marks[rt.Better.Topic].Covers(e.Stamp):
		d.Hold.AwaitedTopic = rt.Better.Topic
	case rt.Err != nil:
		d.die(rt.Err)
	case !h.Local:
		d.Hold.Due = true // for a replica that has its handler
	case s.History.MayRunFor > 0:
		// Something that knows no lease has made it due, and its owner has yet to notice.
		d.Hold.State, d.Hold.Due, d.Hold.Delay = park.Retrying, true, min(s.History.MayRunFor, time.Second)
	case s.History.Crashes >= maxCrashes,
		s.History.Crashes == maxCrashes-1 && !h.Job: // only a job's first crash is sure to be recorded
		d.Hold.Tried = true
		d.Hold.Attempts++
		d.die(CrashError(s.History.Crashes))
	case self.Tried || h.Unordered:
		d.Action = Run
	default:
		d.runOrWait(e, s)
	}
	return d
}

// CrashError is the cause of an event that was running at so many crashes.
type CrashError int

func (e CrashError) Error() string {
	return fmt.Sprintf("the event kills its process: the process crashed or was killed %d times while handling it", int(e))
}

// Cyclic turns a Park into a dead letter, because the event would wait for itself.
func (d *Decision) Cyclic() {
	// Tried, so that a replay runs it instead of finding the same cycle.
	d.Hold.Tried, d.Hold.WaitsFor, d.Hold.AwaitedTopic = true, "", ""
	d.die(route.ErrCyclic)
}

func (d *Decision) die(cause error) { d.Hold.State, d.Hold.Err = park.Dead, cause }

// runOrWait applies the waiting rule.
func (d *Decision) runOrWait(e *Event, s Snapshot) {
	var (
		others []order.Parked
		after  []order.Predecessor
	)
	for _, n := range s.Parked {
		if n.LockID == e.LockID && n.ID != e.ID {
			others = append(others, n.Parked)
		}
	}
	unfinished := Unfinished(e, s.Set, s.Statuses)
	for _, entry := range unfinished {
		after = append(after, order.Predecessor{ID: entry.ID, Standing: s.standing(e, entry)})
	}
	rule := order.Decide(e.Place(), after, others)
	if rule.WaitsFor == "" && !rule.Cyclic {
		d.Action, d.Absent = Run, rule.Absent
		return
	}

	blocker, parked := s.find(rule.WaitsFor)
	waiter, awaited := s.waiterOf(e, e.ID)
	switch {
	case !awaited:
	case d.Hold.ReplayID != 0 && e.Stored() && !e.Place().Below(waiter.Place), waiter.Below(e.Place()):
		// It waits because this event was dead, or its After is false. Either way it
		// must look again, which also breaks any cycle.
		d.WakeWaiters = true
	case parked:
		d.MayCycle = &blocker
	}
	if rule.Cyclic {
		d.Cyclic()
		return
	}
	d.Hold.WaitsFor = rule.WaitsFor
	at := slices.IndexFunc(unfinished, func(entry order.Entry) bool { return entry.ID == rule.WaitsFor })
	if at >= 0 && (!parked || blocker.LockID != e.LockID) {
		// Nothing under this aggregate's lock is sure to wake it.
		d.Hold.AwaitedTopic, _ = s.Marks.awaited(s.Set.Sources(unfinished[at]), e.Stamp)
	}
}

// Unfinished lists the event's After entries that the group handles and has not finished.
func Unfinished(e *Event, set *route.Set, statuses map[string]park.Status) []order.Entry {
	var entries []order.Entry
	for _, entry := range e.Route.After {
		if status := statuses[entry.ID]; (status == park.Unknown || status == park.Parked) && set.Handles(entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}

// Stored reports whether the event is known to have a row in the parked table.
func (e *Event) Stored() bool { return e.Stamp.Seq != 0 || e.Lease != "" }

func (s Snapshot) standing(e *Event, entry order.Entry) order.Standing {
	if s.Statuses[entry.ID] == park.Parked {
		return order.Pending
	}
	if _, open := s.Marks.awaited(s.Set.Sources(entry), e.Stamp); !open {
		return order.Gone
	}
	if _, awaited := s.waiterOf(e, entry.ID); awaited {
		return order.Awaited
	}
	return order.Unseen
}

func (s Snapshot) find(id string) (park.Neighbour, bool) {
	for i := range s.Parked {
		if s.Parked[i].ID == id {
			return s.Parked[i], true
		}
	}
	return park.Neighbour{}, false
}

// waiterOf finds another event that waits for id, preferring one that is earlier than e.
func (s Snapshot) waiterOf(e *Event, id string) (waiter park.Neighbour, found bool) {
	for i := range s.Parked {
		if n := &s.Parked[i]; n.WaitsFor == id && n.ID != e.ID && (!found || n.Below(e.Place())) {
			waiter, found = *n, true
		}
	}
	return waiter, found
}

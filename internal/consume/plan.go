package consume

import (
	"context"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/order"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
)

// plan decides what happens to one item whose lane is locked, and queues the writes.
func (p *pass) plan(ctx context.Context, it *item) error {
	self, parked := p.neighbour(it, it.ID)
	status := p.statuses[it.ID]
	// Copies in other versions have the same id.
	version := parked && self.Lane == it.Lane && it.route.Err == nil && it.Record.Header(envelope.HeaderSchemaVersions) != ""
	switch {
	case it.stored() && (self.Seq != it.stamp.Seq || !self.Due):
		p.settle(it, stale)
		return nil
	case it.stored() && status.Final():
		// Its id was claimed for another aggregate while it was being parked.
		p.tx.Finish(it.ID, park.Skipped)
		p.settle(it, Duplicate)
		return nil
	case it.stored():
	case it.route.Skip:
		p.settle(it, Skipped)
		return nil
	case version && self.Major < it.Major && !self.Tried && !status.Final():
		if p.triage {
			return nil
		}
		p.tx.Supersede(&it.Event)
	case status == park.Parked || status.Final():
		if version && self.Major > it.Major {
			p.tx.KeepSpare(&it.Event)
		}
		p.settle(it, Duplicate)
		return nil
	}

	hold := park.Hold{State: park.Waiting, Tried: self.Tried, Attempts: self.Attempts, ReplayID: self.ReplayID}
	rt, h := it.route, it.handler
	switch {
	case it.failure != nil:
		p.recordFailure(it, hold)
	case rt.Skip && p.set.TopicOf(it.Type, it.Major) == "":
		p.finish(it, park.Skipped)
	case rt.Skip:
		// Its version was unregistered, and it has no spare.
		hold.State, hold.Err = park.Dead, fmt.Errorf("group %s no longer handles version %d of %s", p.config.Group, it.Major, it.Type)
		p.hold(it, hold)
	case h != nil && !rt.Envelope.OccurredAt.IsZero() && rt.Envelope.OccurredAt.Before(h.StartAt):
		p.finish(it, park.Skipped)
	case rt.Better != route.Key{} && !self.Tried && !p.marks[rt.Better.Topic].Covers(it.stamp):
		hold.AwaitedTopic = rt.Better.Topic
		p.hold(it, hold)
	case rt.Err != nil:
		hold.State, hold.Err = park.Dead, rt.Err
		p.hold(it, hold)
	case h == nil:
		// Another replica has its handler.
		hold.Due = true
		p.hold(it, hold)
	case self.Tried || h.Unordered:
		it.floors = floors{}
		if !p.triage {
			p.finish(it, park.Handled)
		}
	default:
		return p.runOrWait(ctx, it, hold)
	}
	return nil
}

func (p *pass) recordFailure(it *item, hold park.Hold) {
	f := it.failure
	hold.State, hold.Due, hold.Tried, hold.Err = park.Retrying, true, true, f.err
	if s := p.session.Load(); f.blameless || s != nil && !f.slowSince.IsZero() && s.pulse.stalledSince(f.slowSince) {
		hold.Delay = p.config.Retry.Delay(hold.Attempts + 1)
	} else {
		hold.Attempts++
		if hold.Delay, hold.Due = p.config.Retry.Next(hold.Attempts, f.err); !hold.Due {
			hold.State = park.Dead
		}
	}
	if len(it.absent) > 0 {
		p.tx.RecordAbsent(it.absent)
	}
	p.hold(it, hold)
}

// runOrWait applies the waiting rule.
func (p *pass) runOrWait(ctx context.Context, it *item, hold park.Hold) error {
	var (
		others []order.Parked
		after  []order.Predecessor
	)
	for _, n := range p.neighbours(it) {
		if n.Lane == it.Lane && n.ID != it.ID {
			others = append(others, n.Parked)
		}
	}
	unfinished := p.unfinished(it)
	for _, entry := range unfinished {
		after = append(after, order.Predecessor{ID: entry.ID, Standing: p.standing(it, entry)})
	}
	verdict := order.Decide(it.Place(), after, others)
	it.absent = verdict.Absent
	if verdict.WaitsFor == "" && !verdict.Cyclic {
		if p.triage {
			return nil
		}
		if len(it.absent) > 0 {
			p.tx.RecordAbsent(it.absent)
		}
		it.raiseFloors()
		p.finish(it, park.Handled)
		return nil
	}

	blocker, parked := p.neighbour(it, verdict.WaitsFor)
	waiter, awaited := p.waiterOf(it, it.ID)
	switch {
	case !awaited:
	case hold.ReplayID != 0 && it.stored() && !it.Place().Below(waiter.Place), waiter.Below(it.Place()):
		// It waits because this event was dead, or its After is false. Either way it
		// must look again, which also breaks any cycle.
		p.tx.Wake(it.ID)
	case parked:
		var err error
		if verdict.Cyclic, err = p.tx.ClosesCycle(ctx, &it.Event, blocker); err != nil {
			return err
		}
	}
	if verdict.Cyclic {
		// Tried, so that a replay runs it instead of finding the same cycle.
		hold.State, hold.Tried, hold.Err = park.Dead, true, route.ErrCyclic
		p.hold(it, hold)
		return nil
	}
	hold.WaitsFor = verdict.WaitsFor
	if at := slices.IndexFunc(unfinished, func(e order.Entry) bool { return e.ID == hold.WaitsFor }); at >= 0 && (!parked || blocker.Lane != it.Lane) {
		// Nothing under this lane's lock is sure to wake it.
		hold.AwaitedTopic, _ = p.marks.awaited(p.set.Sources(unfinished[at]), it.stamp)
	}
	p.hold(it, hold)
	return nil
}

// unfinished lists the item's After entries that the group handles and has not finished.
func (p *pass) unfinished(it *item) []order.Entry {
	var entries []order.Entry
	for _, entry := range it.route.After {
		if status := p.statuses[entry.ID]; (status == park.Unknown || status == park.Parked) && p.set.Handles(entry) {
			entries = append(entries, entry)
		}
	}
	return entries
}

func (p *pass) standing(it *item, entry order.Entry) order.Standing {
	if p.statuses[entry.ID] == park.Parked {
		return order.Pending
	}
	if _, open := p.marks.awaited(p.set.Sources(entry), it.stamp); !open {
		return order.Gone
	}
	if _, awaited := p.waiterOf(it, entry.ID); awaited {
		return order.Awaited
	}
	return order.Unseen
}

func (it *item) raiseFloors() {
	if !it.crowded {
		return
	}
	if it.floors.offsets == nil {
		it.floors.offsets = map[partition]int64{}
	}
	it.floors.row, it.floors.offsets[it.partition()] = it.Position.Row, it.Record.Offset
}

func (p *pass) neighbours(it *item) []park.Neighbour {
	if s := p.surveys[it]; s != nil {
		return s.Found
	}
	return nil
}

func (p *pass) neighbour(it *item, id string) (park.Neighbour, bool) {
	for _, n := range p.neighbours(it) {
		if n.ID == id {
			return n, true
		}
	}
	return park.Neighbour{}, false
}

// waiterOf finds another event that waits for id, preferring one that is earlier than the item.
func (p *pass) waiterOf(it *item, id string) (waiter park.Neighbour, found bool) {
	for _, n := range p.neighbours(it) {
		if n.WaitsFor == id && n.ID != it.ID && (!found || n.Below(it.Place())) {
			waiter, found = n, true
		}
	}
	return waiter, found
}

func (p *pass) settle(it *item, outcome Outcome) {
	p.settled = append(p.settled, settlement{item: it, outcome: outcome})
}

// finish claims the item, and has its handler run if the outcome is Handled.
func (p *pass) finish(it *item, outcome park.Status) {
	if outcome == park.Handled && !it.crowded && p.statuses[it.ID] == park.Unknown {
		p.tx.Claim(it.ID)
	} else {
		p.tx.Finish(it.ID, outcome)
	}
	p.statuses[it.ID] = outcome
	if outcome == park.Handled {
		p.runs = append(p.runs, it)
	}
	p.settle(it, Outcome(outcome))
}

func (p *pass) hold(it *item, hold park.Hold) {
	if p.statuses[it.ID] == park.Absent {
		p.tx.Forget(it.ID)
	}
	p.tx.Hold(&it.Event, hold)
	it.crowded, p.statuses[it.ID] = true, park.Parked
	p.settled = append(p.settled, settlement{it, Outcome(hold.State), hold})
}

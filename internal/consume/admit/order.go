package admit

import (
	"cmp"
	"maps"
	"slices"

	"github.com/kazmaps/eventkit/internal/wire/order"
)

// maxOutboxes bounds those whose last Position a queue remembers.
const maxOutboxes = 16

// candidate is an event of one aggregate that has no place yet.
type candidate struct {
	*Decision
	// stored is how it was blocked before; nil for an arrival.
	stored *BlockedEvent
	// before are the candidates that come first. If one stays blocked, so does this one.
	before  []*candidate
	visited bool
	blocked bool
}

// order admits those of an aggregate's blocked and new events that lack nothing, in their order.
func (d *decider) order(id int64, queue Queue, arrivals []*Decision) {
	candidates := d.candidates(queue.Blocked, arrivals)
	linkByPosition(candidates)
	linkByPartition(candidates)
	linkByAfter(candidates)

	next := Queue{LastPlace: queue.LastPlace, Admitted: map[string]int64{}}
	maps.Copy(next.Admitted, queue.Admitted)
	for _, c := range candidates {
		d.visit(c, &next)
	}
	if next.LastPlace > queue.LastPlace {
		d.plan.Queues[id] = next
	}
}

// candidates lists the events in the order in which they came.
func (d *decider) candidates(blocked []BlockedEvent, arrivals []*Decision) []*candidate {
	all := make([]*candidate, 0, len(blocked)+len(arrivals))
	for i, b := range blocked {
		if d.arrived[b.ID] == nil { // or else a higher version has superseded it
			all = append(all, &candidate{Decision: &Decision{Event: b.Event, Answer: Block}, stored: &blocked[i]})
		}
	}
	for _, arrival := range arrivals {
		if arrival.Answer == Block {
			all = append(all, &candidate{Decision: arrival})
		}
	}
	return all
}

// linkByPosition puts each event behind the next lower one of its outbox, whatever the offsets say.
func linkByPosition(candidates []*candidate) {
	sorted := slices.Clone(candidates)
	slices.SortStableFunc(sorted, func(a, b *candidate) int {
		return cmp.Or(cmp.Compare(a.Position.Outbox, b.Position.Outbox), cmp.Compare(a.Position.Row, b.Position.Row))
	})
	for i := 1; i < len(sorted); i++ {
		if sameOutbox(sorted[i-1], sorted[i]) {
			sorted[i].before = append(sorted[i].before, sorted[i-1])
		}
	}
}

// linkByPartition puts each event behind the last one of its partition that its Position does not place.
func linkByPartition(candidates []*candidate) {
	type partition struct {
		topic string
		id    int32
	}
	last := map[partition]*candidate{}
	// The event before a run of one outbox's events, which all of them are behind.
	beforeRun := map[partition]*candidate{}
	for _, c := range candidates {
		if c.Record.Offset < 0 {
			continue
		}
		p := partition{c.Record.Topic, c.Record.Partition}
		if previous := last[p]; previous != nil && !sameOutbox(previous, c) {
			beforeRun[p] = previous
		}
		if first := beforeRun[p]; first != nil {
			c.before = append(c.before, first)
		}
		last[p] = c
	}
}

// linkByAfter puts each event behind the predecessors that it names. Within one outbox the
// Position has settled that, and a predecessor whose Position is not lower is no predecessor.
func linkByAfter(candidates []*candidate) {
	byID := make(map[string]*candidate, len(candidates))
	for _, c := range candidates {
		byID[c.ID] = c
	}
	for _, c := range candidates {
		for _, entry := range c.After {
			if named := byID[entry.ID]; named != nil && !sameOutbox(named, c) {
				c.before = append(c.before, named)
			}
		}
	}
}

func sameOutbox(a, b *candidate) bool {
	return a.Position.Outbox != "" && a.Position.Outbox == b.Position.Outbox
}

// visit decides for c, after all that come before it. Only forged headers can make a cycle. The
// walk then meets an event that is visited and not yet blocked, so events never wait for each other.
func (d *decider) visit(c *candidate, queue *Queue) {
	if c.visited {
		return
	}
	c.visited = true
	behind := false
	for _, first := range c.before {
		d.visit(first, queue)
		behind = behind || first.blocked
	}

	lacking := d.lacking(c)
	c.After = lacking
	c.Awaited = d.awaited(c)
	c.blocked = behind || c.Awaited != Awaited{}
	if !c.blocked {
		c.Absent = lacking
		d.admit(c, queue)
	}
	if c.stored != nil && (!c.blocked || c.Awaited != c.stored.Awaited || len(c.Drained) > len(c.stored.Drained)) {
		d.plan.Reviewed = append(d.plan.Reviewed, c.Decision)
	}
}

// lacking lists c's predecessors that the group handles and has not had.
func (d *decider) lacking(c *candidate) (entries []order.Entry) {
	for _, entry := range c.After {
		if !d.set.Handles(entry) {
			continue
		}
		if status := d.known(entry.ID).Status; status == Unknown || status == Rediscard {
			entries = append(entries, entry)
		}
	}
	return entries
}

// awaited returns something that c lacks and that may still come. On the way it notes in
// c.Drained each topic from which nothing more can.
func (d *decider) awaited(c *candidate) Awaited {
	var possible []Awaited
	if c.BetterTopic != "" && d.set.Reads(c.BetterTopic) {
		possible = append(possible, Awaited{Topic: c.BetterTopic})
	}
	for _, entry := range c.After {
		for _, topic := range d.set.Sources(entry) {
			possible = append(possible, Awaited{ID: entry.ID, Topic: topic})
		}
	}

	var open Awaited
	for _, a := range possible {
		switch {
		case slices.Contains(c.Drained, a.Topic):
		case c.stored != nil && d.facts.Drained.covers(a.Topic, c.stored):
			c.Drained = append(slices.Clip(c.Drained), a.Topic)
		case open == Awaited{}:
			open = a
		}
	}
	return open
}

func (d *decider) admit(c *candidate, queue *Queue) {
	queue.LastPlace++
	c.Answer, c.Place = Admit, queue.LastPlace
	if d.set.Named(c.Handler).Unordered {
		c.OwnQueue = OwnQueueID(d.set.Group, c.ID)
	}
	outbox := c.Position.Outbox
	_, remembered := queue.Admitted[outbox]
	if outbox != "" && (remembered || len(queue.Admitted) < maxOutboxes) {
		queue.Admitted[outbox] = max(queue.Admitted[outbox], c.Position.Row)
	}
}

package admit_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/internal/wire/order"
)

type rule func(order.Place, []order.Predecessor, []order.Parked) order.Decision

// row is a parked event of the model.
type row struct {
	*fact
	seq, attempts    int
	tried, due, dead bool
	waitsFor         string
	lease            int // of the call that may record its end; 0 for none
}

// model is a consumer group reduced to its decisions. As in the real one, a parked
// event is looked at again only when the one it waits for ends, or a topic drains.
type model struct {
	decide   rule
	arrivals []record
	seq      int
	parked   []*row
	finished map[string]bool
	marks    map[string]int
	effects  []string

	failed, snoozed, takenOver map[string]int

	calls  []call // the jobs under way, those that have lost their leases too
	leases int
	fenced bool // a call without the lease records nothing

	paused     string // a topic
	pausesLeft int
}

type call struct {
	*row
	token int
}

// play takes steps in the order that pick chooses, until none is possible.
func play(s scenario, decide rule, fenced bool, pick func(n int) int) error {
	m := &model{
		decide: decide, fenced: fenced, arrivals: s.arrivals, pausesLeft: 3, finished: map[string]bool{}, marks: map[string]int{},
		failed: map[string]int{}, snoozed: map[string]int{}, takenOver: map[string]int{},
	}
	for steps := m.possible(); len(steps) > 0; steps = m.possible() {
		steps[pick(len(steps))]()
	}
	if len(m.parked) > 0 {
		return fmt.Errorf("%s waits for %s for ever", m.parked[0].ID, m.parked[0].waitsFor)
	}
	return s.check(m.effects)
}

func (m *model) possible() (steps []func()) {
	if len(m.arrivals) > 0 {
		steps = append(steps, m.arrive)
	}
	for _, r := range m.parked {
		switch {
		case r.due && r.Topic == m.paused:
		case r.due:
			steps = append(steps, func() { m.look(r) })
		case r.dead && r.Discarded:
			steps = append(steps, func() { m.finish(r.ID) })
		case r.dead:
			steps = append(steps, func() { r.dead, r.due, r.attempts = false, true, 0 })
		}
	}
	for i, c := range m.calls {
		if c.token == c.lease && m.takenOver[c.ID] < c.Takeovers {
			steps = append(steps, func() { m.loseLease(c.row) })
		} else {
			steps = append(steps, func() { m.endJob(i) })
		}
	}
	if m.paused != "" {
		steps = append(steps, func() { m.paused = "" })
	}
	for _, topic := range topicNames {
		if m.pausesLeft > 0 {
			steps = append(steps, func() { m.paused, m.pausesLeft = topic, m.pausesLeft-1 })
		}
		if m.marks[topic] < m.seq && !slices.ContainsFunc(m.arrivals, func(r record) bool { return r.Topic == topic }) {
			steps = append(steps, func() { m.drain(topic) })
		}
	}
	return steps
}

func (m *model) find(id string) int {
	return slices.IndexFunc(m.parked, func(r *row) bool { return r.ID == id })
}

func (m *model) arrive() {
	f := m.arrivals[0].fact
	m.arrivals = m.arrivals[1:]
	if !m.finished[f.ID] && m.find(f.ID) < 0 {
		m.seq++
		r := &row{fact: f, seq: m.seq}
		m.parked = append(m.parked, r)
		m.look(r)
	}
}

func (m *model) drain(topic string) {
	m.marks[topic] = m.seq
	for _, r := range m.parked {
		if m.find(r.waitsFor) < 0 && slices.Contains(r.After, order.Entry{Type: topic, ID: r.waitsFor, Topic: topic}) {
			r.due = true
		}
	}
}

func (m *model) look(r *row) {
	r.due = false
	if !r.tried {
		decision := m.decide(r.Place, m.predecessors(r), m.neighbours(r))
		if r.waitsFor = decision.WaitsFor; r.waitsFor != "" || decision.Cyclic {
			return
		}
		for _, id := range decision.Absent {
			m.finished[id] = true
		}
	}
	switch r.Topic {
	case m.paused:
		r.due = true
	case jobs:
		m.leases++
		r.tried, r.lease = true, m.leases
		m.calls = append(m.calls, call{r, r.lease})
	default:
		m.record(r)
	}
}

func (m *model) loseLease(r *row) {
	m.takenOver[r.ID]++
	r.lease, r.due = 0, true
}

func (m *model) endJob(i int) {
	c := m.calls[i]
	m.calls = slices.Delete(m.calls, i, i+1)
	if c.token == c.lease || !m.fenced {
		m.record(c.row)
	}
}

// record ends a call as the event's fact says.
func (m *model) record(r *row) {
	r.tried = true
	switch {
	case m.snoozed[r.ID] < r.Snoozes:
		m.snoozed[r.ID]++
		r.due = true
	case m.failed[r.ID] < r.Failures:
		m.failed[r.ID]++
		r.attempts++
		r.dead = r.attempts == attempts
		r.due = !r.dead
	default:
		m.effects = append(m.effects, r.ID)
		m.finish(r.ID)
	}
}

func (m *model) predecessors(r *row) (after []order.Predecessor) {
	for _, e := range r.After {
		standing := order.Unseen
		switch {
		case e.Topic == unhandled || m.finished[e.ID]:
			continue
		case m.find(e.ID) >= 0:
			standing = order.Pending
		case m.marks[e.Topic] >= r.seq:
			standing = order.Gone
		case slices.ContainsFunc(m.parked, func(o *row) bool { return o != r && o.waitsFor == e.ID }):
			standing = order.Awaited
		}
		after = append(after, order.Predecessor{ID: e.ID, Standing: standing})
	}
	return after
}

func (m *model) neighbours(r *row) (parked []order.Parked) {
	for _, o := range m.parked {
		if o != r && o.Aggregate == r.Aggregate {
			parked = append(parked, order.Parked{ID: o.ID, Place: o.Place, Failed: o.tried})
		}
	}
	return parked
}

func (m *model) finish(id string) {
	m.finished[id] = true
	m.parked = slices.DeleteFunc(m.parked, func(r *row) bool { return r.ID == id })
	for _, r := range m.parked {
		if r.waitsFor == id {
			r.due, r.waitsFor = true, ""
		}
	}
}

func TestNothingIsReorderedOrRepeatedAndEverythingFinishes(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			s := scenarios(1, 40, 3).Draw(t, "scenario")
			if err := play(s, order.Decide, true, func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "step") }); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestTheModelCatchesWeakerRules(t *testing.T) {
	for name, weaker := range map[string]rule{
		"ignoring After": func(e order.Place, _ []order.Predecessor, parked []order.Parked) order.Decision {
			return order.Decide(e, nil, parked)
		},
		"ignoring parked events": func(e order.Place, after []order.Predecessor, _ []order.Parked) order.Decision {
			return order.Decide(e, after, nil)
		},
		"ordering by arrival": func(e order.Place, after []order.Predecessor, parked []order.Parked) order.Decision {
			if len(parked) > 0 {
				return order.Decision{WaitsFor: parked[len(parked)-1].ID}
			}
			return order.Decide(e, after, nil)
		},
	} {
		if !caught(weaker, true) {
			t.Errorf("the model accepts a rule that works by %s", name)
		}
	}
	if !caught(order.Decide, false) {
		t.Error("the model accepts the outcome of a job that has lost its lease")
	}
	if caught(order.Decide, true) {
		t.Error("the model refuses the real rules")
	}
}

func caught(decide rule, fenced bool) bool {
	for seed := range 200 {
		if play(scenarios(30, 40, 2).Example(seed), decide, fenced, func(int) int { return 0 }) != nil {
			return true
		}
	}
	return false
}

package admit_test

import (
	"fmt"
	"slices"
	"testing"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

// model is a consumer group with maps for its tables. As in the real one, a blocked event is looked
// at again only when a record of its aggregate comes, or the topic that it awaits is drained.
type model struct {
	set      *route.Set
	arrivals []record
	// weaken spoils what Decide is told of an arrival.
	weaken func(*admit.Event)

	seq      int64
	known    map[string]admit.Known
	queues   map[int64]admit.Queue
	admitted []string
}

// play takes steps in the order that pick chooses, until none is possible. A queue is first in,
// first out, so the order of admission is that of the effects.
func play(s scenario, weaken func(*admit.Event), pick func(n int) int) error {
	var handlers []route.Handler
	for _, topic := range topicNames {
		if topic != unhandled {
			handlers = append(handlers, route.Handler{Key: route.Key{Topic: topic, Type: topic, Major: 1}})
		}
	}
	m := &model{
		set: route.NewSet("group", 1, handlers), arrivals: s.arrivals, weaken: weaken,
		known: map[string]admit.Known{}, queues: map[int64]admit.Queue{},
	}
	for steps := m.possible(); len(steps) > 0; steps = m.possible() {
		if err := steps[pick(len(steps))](); err != nil {
			return err
		}
	}
	for _, queue := range m.queues {
		if len(queue.Blocked) > 0 {
			return fmt.Errorf("%s is blocked for ever", queue.Blocked[0].ID)
		}
	}
	effects := slices.DeleteFunc(m.admitted, func(id string) bool {
		return slices.ContainsFunc(s.facts, func(f *fact) bool { return f.ID == id && f.endsDiscarded() })
	})
	return s.check(effects)
}

func (m *model) possible() (steps []func() error) {
	for _, size := range []int{1, 3, 50} {
		if len(m.arrivals) > 0 {
			steps = append(steps, func() error { return m.arrive(min(size, len(m.arrivals))) })
		}
	}
	for _, topic := range topicNames {
		unread := slices.ContainsFunc(m.arrivals, func(r record) bool { return r.Topic == topic })
		if awaiters := m.awaiters(topic); !unread && len(awaiters) > 0 {
			steps = append(steps, func() error { return m.intake(nil, awaiters, admit.Drained{Topic: topic, Seq: m.seq}) })
		}
	}
	return steps
}

func (m *model) awaiters(topic string) (queues []int64) {
	for id, queue := range m.queues {
		if slices.ContainsFunc(queue.Blocked, func(b admit.BlockedEvent) bool { return b.Awaited.Topic == topic }) {
			queues = append(queues, id)
		}
	}
	return queues
}

func (m *model) arrive(n int) error {
	var (
		events []admit.Event
		queues []int64
	)
	for _, r := range m.arrivals[:n] {
		e := admit.Event{
			ID: r.ID, QueueID: admit.QueueID("group", r.Aggregate), Fingerprint: admit.FingerprintOf(r.Topic, r.Aggregate),
			Position: r.Position, After: r.After, Record: envelope.Record{Topic: r.Topic, Partition: r.Partition, Offset: r.offset},
		}
		m.weaken(&e)
		events, queues = append(events, e), append(queues, e.QueueID)
	}
	m.arrivals = m.arrivals[n:]
	return m.intake(events, queues, admit.Drained{})
}

// intake tells Decide only what it asks for, and applies its plan.
func (m *model) intake(events []admit.Event, queues []int64, drained admit.Drained) error {
	facts := admit.Facts{Queues: map[int64]admit.Queue{}, Known: map[string]admit.Known{}, Drained: drained}
	for _, id := range queues {
		facts.Queues[id] = m.queues[id]
	}
	plan := admit.Decide(m.set, events, facts)
	for len(plan.Unknown) > 0 {
		for _, id := range plan.Unknown {
			facts.Known[id] = m.known[id]
		}
		plan = admit.Decide(m.set, events, facts)
	}

	for id, next := range plan.Queues {
		next.Blocked = m.queues[id].Blocked
		m.queues[id] = next
	}
	decisions := slices.Concat(plan.Reviewed, plan.Arrivals)
	for _, d := range decisions {
		if err := m.apply(d); err != nil {
			return err
		}
	}
	slices.SortStableFunc(decisions, func(a, b *admit.Decision) int { return int(a.Place - b.Place) })
	for _, d := range decisions {
		if d.Answer == admit.Admit {
			m.admitted = append(m.admitted, d.ID)
		}
	}
	return nil
}

func (m *model) apply(d *admit.Decision) error {
	queue := m.queues[d.QueueID]
	at := slices.IndexFunc(queue.Blocked, func(b admit.BlockedEvent) bool { return b.ID == d.ID })
	switch {
	case d.Answer == admit.Drop:
		return nil
	case d.Answer == admit.Admit:
		m.known[d.ID] = admit.Known{Status: admit.Admitted, Fingerprint: d.Fingerprint}
		queue.Blocked = slices.DeleteFunc(slices.Clone(queue.Blocked), func(b admit.BlockedEvent) bool { return b.ID == d.ID })
	case d.Answer == admit.Block && at >= 0:
		queue.Blocked[at].Awaited, queue.Blocked[at].Drained = d.Awaited, d.Drained
	case d.Answer == admit.Block:
		m.seq++
		m.known[d.ID] = admit.Known{Status: admit.Blocked, Fingerprint: d.Fingerprint}
		queue.Blocked = append(queue.Blocked, admit.BlockedEvent{Event: d.Event, Awaited: d.Awaited, Seq: m.seq})
	default:
		return fmt.Errorf("%s of an honest producer is a dead letter: %w", d.ID, d.Dead)
	}
	m.queues[d.QueueID] = queue
	for _, entry := range d.Absent {
		m.known[entry.ID] = admit.Known{Status: admit.Absent}
	}
	return nil
}

func asItIs(*admit.Event) {}

func TestNothingIsReorderedOrRepeatedAndEverythingIsAdmitted(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		for range 10 {
			s := scenarios(1, 40, 3).Draw(t, "scenario")
			if err := play(s, asItIs, func(n int) int { return rapid.IntRange(0, n-1).Draw(t, "step") }); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestTheModelCatchesWeakerRules(t *testing.T) {
	for name, weaken := range map[string]func(*admit.Event){
		"After":    func(e *admit.Event) { e.After = nil },
		"Position": func(e *admit.Event) { e.Position = order.Position{} },
		"offsets":  func(e *admit.Event) { e.Record.Offset = -1 },
	} {
		if !caught(weaken) {
			t.Errorf("the model accepts a rule that ignores %s", name)
		}
	}
	if caught(asItIs) {
		t.Error("the model refuses the real rules")
	}
}

func caught(weaken func(*admit.Event)) bool {
	for seed := range 200 {
		if play(scenarios(30, 40, 2).Example(seed), weaken, func(int) int { return 0 }) != nil {
			return true
		}
	}
	return false
}

func TestForgedHeadersNeverMakeEventsWaitForEachOther(t *testing.T) {
	rapid.Check(t, func(t *rapid.T) {
		set := route.NewSet("group", 1, []route.Handler{{Key: route.Raw("topic")}})
		facts := admit.Facts{Queues: map[int64]admit.Queue{1: {}}, Known: map[string]admit.Known{}}
		n := rapid.IntRange(1, 8).Draw(t, "events")
		events := make([]admit.Event, n)
		for i := range events {
			e := admit.Event{ID: fmt.Sprint(i), QueueID: 1}
			e.Record = envelope.Record{Topic: "topic", Partition: rapid.Int32Range(0, 1).Draw(t, "partition"), Offset: int64(i)}
			if outbox := rapid.SampledFrom([]string{"", "A", "B"}).Draw(t, "outbox"); outbox != "" {
				e.Position = order.Position{Outbox: outbox, Row: rapid.Int64Range(1, 5).Draw(t, "row")}
			}
			for _, other := range rapid.SliceOfN(rapid.IntRange(0, n-1), 0, 3).Draw(t, "after") {
				e.After = append(e.After, order.Entry{Type: "type", ID: fmt.Sprint(other), Topic: "topic"})
			}
			events[i], facts.Known[e.ID] = e, admit.Known{}
		}
		places := map[int64]bool{}
		for _, d := range admit.Decide(set, events, facts).Arrivals {
			if d.Answer != admit.Admit || places[d.Place] {
				t.Fatalf("%s has the answer %d and the place %d", d.ID, d.Answer, d.Place)
			}
			places[d.Place] = true
		}
	})
}

package admit_test

import (
	"fmt"
	"maps"
	"slices"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/internal/wire/order"
)

const (
	attempts  = 2 // the group's retry budget
	jobs      = "step.a"
	unhandled = "step.d" // the group does not read it
)

var topicNames = []string{jobs, "step.b", "step.c", unhandled}

// fact is one event of a scenario. Each topic has one type, of the same name.
type fact struct {
	ID, Aggregate string
	Topic         string
	Partition     int32
	Position      order.Position
	After         []order.Entry

	Failures  int  // of its handler, before it succeeds
	Discarded bool // when it dies; otherwise it is replayed
	Snoozes   int  // before its first failure or success
	Takeovers int  // how often it loses its lease, if it is a job
	Expired   bool // it is gone from the broker
}

func (f *fact) endsDiscarded() bool { return f.Discarded && f.Failures >= attempts }

// record is a copy of a fact at some offset.
type record struct {
	*fact
	offset int64
}

// scenario is what producers wrote, in order, and an order in which it arrives.
type scenario struct {
	facts    []*fact
	arrivals []record
}

// scenarios has two outboxes and a foreign producer write to shared aggregates.
func scenarios(minEvents, maxEvents, aggregates int) *rapid.Generator[scenario] {
	return rapid.Custom(func(t *rapid.T) scenario {
		var s scenario
		chance := func(label string, oneIn int) bool { return rapid.IntRange(1, oneIn).Draw(t, label) == oneIn }
		logs := map[string][]record{}
		write := func(f *fact) {
			log := fmt.Sprint(f.Topic, "/", f.Partition)
			logs[log] = append(logs[log], record{f, int64(len(logs[log]))})
		}
		latest := map[[2]string]map[string]order.Entry{}
		for i := range rapid.IntRange(minEvents, maxEvents).Draw(t, "events") {
			aggregate := rapid.IntRange(0, aggregates-1).Draw(t, "aggregate")
			f := &fact{ID: fmt.Sprint("e", i), Aggregate: fmt.Sprint("agg", aggregate)}
			f.Topic, f.Partition = rapid.SampledFrom(topicNames).Draw(t, "topic"), []int32{0, 1}[aggregate%2]
			if outbox := rapid.SampledFrom([]string{"A", "A", "A", "B", ""}).Draw(t, "outbox"); outbox != "" {
				key := [2]string{outbox, f.Aggregate}
				if latest[key] == nil {
					latest[key] = map[string]order.Entry{}
				}
				f.Position = order.Position{Outbox: outbox, Row: int64(i + 1)}
				for _, topic := range slices.Sorted(maps.Keys(latest[key])) {
					f.After = append(f.After, latest[key][topic])
				}
				latest[key][f.Topic] = order.Entry{Type: f.Topic, ID: f.ID, Topic: f.Topic}
			}
			if chance("fails", 4) {
				f.Failures, f.Discarded = rapid.IntRange(1, 2*attempts).Draw(t, "failures"), chance("discarded", 3)
			}
			if chance("snoozes", 6) {
				f.Snoozes = rapid.IntRange(1, attempts+1).Draw(t, "snoozes")
			}
			if chance("taken over", 8) {
				f.Takeovers = 1
			}
			f.Expired = chance("expired", 8)
			write(f)
			s.facts = append(s.facts, f)
			if chance("duplicate", 4) {
				write(rapid.SampledFrom(s.facts).Draw(t, "repeated"))
			}
		}
		for len(logs) > 0 {
			log := rapid.SampledFrom(slices.Sorted(maps.Keys(logs))).Draw(t, "log")
			n := rapid.IntRange(1, len(logs[log])).Draw(t, "run")
			for _, r := range logs[log][:n] {
				if !r.Expired && r.Topic != unhandled {
					s.arrivals = append(s.arrivals, r)
				}
			}
			if logs[log] = logs[log][n:]; len(logs[log]) == 0 {
				delete(logs, log)
			}
		}
		return s
	})
}

// check compares the ids that took effect, in order, with what the promise demands.
func (s scenario) check(effects []string) error {
	when := map[string]int{}
	for i, id := range effects {
		if _, twice := when[id]; twice {
			return fmt.Errorf("%s took effect twice", id)
		}
		when[id] = i
	}
	var applied []*fact
	for _, f := range s.facts {
		want := !f.Expired && f.Topic != unhandled && !f.endsDiscarded()
		if _, got := when[f.ID]; got != want {
			return fmt.Errorf("%+v: took effect is %t, want %t", *f, got, want)
		}
		if !want {
			continue
		}
		for _, earlier := range applied {
			sameOutbox := f.Position.Outbox != "" && earlier.Position.Outbox == f.Position.Outbox
			ordered := earlier.Aggregate == f.Aggregate && (sameOutbox || earlier.Topic == f.Topic)
			if ordered && when[earlier.ID] > when[f.ID] {
				return fmt.Errorf("%+v overtook %+v", *f, *earlier)
			}
		}
		applied = append(applied, f)
	}
	return nil
}

// Package check judges a chaos run. It compares what producers committed with what
// consumers did, and imports nothing of the library, so it shares no mistake with it.
package check

import (
	"cmp"
	"fmt"
	"slices"
)

// Fact is a business row, committed together with one event.
type Fact struct {
	Token     int64 // names the event; a rolled-back event's token is in no Fact
	Aggregate string
	Seq       int64 // its place among the aggregate's commits
	Poison    bool  // its handlers fail until an operator steps in
}

// Effect is a row that a handler committed.
type Effect struct {
	Group string
	Token int64
	Turn  int64 // its place among the group's commits for the aggregate
}

// DeadLetter is an event that was given up on at some time.
type DeadLetter struct {
	Token  int64
	Reason string
}

// Ledger is all the evidence of a run.
type Ledger struct {
	Groups      []string
	Facts       []Fact
	Effects     []Effect
	DeadLetters []DeadLetter
}

// Verdict has one line for each broken promise.
type Verdict struct {
	Lost        []string // a fact has no effect in a group
	Twice       []string // an effect is repeated
	OutOfOrder  []string // an effect came after that of a later fact of its aggregate
	HealthyDead []string // a dead letter was no poison
	Invented    []string // an effect has no fact, as when a rollback is published
}

// OK reports whether the promise held.
func (v Verdict) OK() bool {
	return len(v.Lost)+len(v.Twice)+len(v.OutOfOrder)+len(v.HealthyDead)+len(v.Invented) == 0
}

func (v Verdict) String() string {
	return fmt.Sprintf("%d lost, %d applied twice, %d out of order, %d healthy events dead-lettered, %d applied without a commit",
		len(v.Lost), len(v.Twice), len(v.OutOfOrder), len(v.HealthyDead), len(v.Invented))
}

func (f Fact) String() string {
	return fmt.Sprintf("event %d of %s (token %d)", f.Seq, f.Aggregate, f.Token)
}

// Judge compares the ledger's facts with its effects and dead letters.
func (l Ledger) Judge() Verdict {
	var v Verdict
	facts := make(map[int64]Fact, len(l.Facts))
	for _, fact := range l.Facts {
		facts[fact.Token] = fact
	}
	effects := slices.SortedFunc(slices.Values(l.Effects), func(a, b Effect) int { return cmp.Compare(a.Turn, b.Turn) })
	for _, group := range l.Groups {
		applied := make(map[int64]bool, len(facts))
		latest := map[string]int64{}
		for _, effect := range effects {
			if effect.Group != group {
				continue
			}
			switch fact, committed := facts[effect.Token]; {
			case !committed:
				v.Invented = append(v.Invented, fmt.Sprintf("%s applied token %d, which was never committed", group, effect.Token))
			case applied[fact.Token]:
				v.Twice = append(v.Twice, fmt.Sprintf("%s applied %s again", group, fact))
			case fact.Seq < latest[fact.Aggregate]:
				v.OutOfOrder = append(v.OutOfOrder, fmt.Sprintf("%s applied %s after event %d", group, fact, latest[fact.Aggregate]))
			default:
				latest[fact.Aggregate] = fact.Seq
			}
			applied[effect.Token] = true
		}
		for _, fact := range l.Facts {
			if !applied[fact.Token] {
				v.Lost = append(v.Lost, fmt.Sprintf("%s never applied %s", group, fact))
			}
		}
	}
	blamed := map[int64]bool{}
	for _, dead := range l.DeadLetters {
		if fact := facts[dead.Token]; !fact.Poison && !blamed[dead.Token] {
			blamed[dead.Token] = true
			v.HealthyDead = append(v.HealthyDead, fmt.Sprintf("%s was dead-lettered: %q", fact, dead.Reason))
		}
	}
	return v
}

// Package check judges a chaos run. It compares what producers committed with what
// consumers did, and imports nothing of the library, so it shares no mistake with it.
package check

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"
)

// Fact is a business row, committed together with one event.
type Fact struct {
	Token     int64 // names the event; a rolled-back event's token is in no Fact
	Aggregate string
	Seq       int64     // its place among the aggregate's commits; 0 for a scheduled event, which has none
	Poison    bool      // its handlers fail until an operator steps in
	Due       time.Time // of a scheduled event
	Cancelled bool      // Unschedule said that it was in time
	Topic     string
	Origin    Origin
	Mailed    bool // a batch job is to send it too
}

// Origin is the way in which an event was added.
type Origin string

// The origins.
const (
	FromGo        Origin = "go"
	FromSQL       Origin = "sql"
	FromTimetable Origin = "timetable"
)

// Effect is a row that a handler committed.
type Effect struct {
	Group string
	Token int64
	Turn  int64 // its place among the group's commits for the aggregate
	At    time.Time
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
	Journal     []Sighting
}

// Breach is a way to break a promise.
type Breach string

// The breaches that Judge counts.
const (
	Lost             Breach = "lost"
	Twice            Breach = "applied twice"
	OutOfOrder       Breach = "out of order"
	HealthyDead      Breach = "healthy events dead-lettered"
	Unnamed          Breach = "lethal events not named as such"
	Invented         Breach = "applied without a commit"
	Early            Breach = "applied before they were due"
	Uncancelled      Breach = "applied though cancelled"
	RanAtOnce        Breach = "two runs of one job at once"
	StepRepeated     Breach = "stored steps run again"
	RepeatedInDeploy Breach = "calls repeated in clean deploys"
	Recurred         Breach = "recurring events added twice"
	OverRate         Breach = "calls over the shared rate"
)

// Breaches lists them all, in the order of the report.
var Breaches = []Breach{
	Lost, Twice, OutOfOrder, HealthyDead, Unnamed, Invented, Early, Uncancelled, Recurred, RanAtOnce, StepRepeated, OverRate, RepeatedInDeploy,
}

// Verdict describes each case of each breach. It is empty if the promises held.
type Verdict map[Breach][]string

func (v Verdict) add(b Breach, format string, args ...any) {
	v[b] = append(v[b], fmt.Sprintf(format, args...))
}

func (f Fact) String() string {
	return fmt.Sprintf("event %d of %s (token %d)", f.Seq, f.Aggregate, f.Token)
}

// Judge compares the ledger's facts with its effects and dead letters, and reads its journal.
func (l Ledger) Judge() Verdict {
	v := Verdict{}
	v.judgeJournal(l.Journal)
	facts, mailed := map[int64]Fact{}, map[int64]Fact{}
	for _, fact := range l.Facts {
		if _, repeated := facts[fact.Token]; repeated {
			v.add(Recurred, "%s was added again", fact)
		}
		facts[fact.Token] = fact
		if fact.Mailed {
			mailed[fact.Token] = fact
		}
	}
	effects := slices.SortedFunc(slices.Values(l.Effects), func(a, b Effect) int { return cmp.Compare(a.Turn, b.Turn) })
	for _, group := range l.Groups {
		v.judgeEffects(group, facts, slices.DeleteFunc(slices.Clone(effects), func(e Effect) bool { return e.Group != group }))
	}
	v.judgeEffects("the batch jobs", mailed, firstMails(l.Journal))
	v.judgeDeadLetters(l, facts)
	return v
}

// judgeEffects takes all that one group has done, in order, and the facts that it had to apply.
func (v Verdict) judgeEffects(group string, facts map[int64]Fact, effects []Effect) {
	applied := make(map[int64]bool, len(facts))
	latest := map[string]int64{}
	for _, effect := range effects {
		switch fact, committed := facts[effect.Token]; {
		case !committed:
			v.add(Invented, "%s applied token %d, which was never committed", group, effect.Token)
		case applied[fact.Token]:
			v.add(Twice, "%s applied %s again", group, fact)
		case fact.Cancelled:
			v.add(Uncancelled, "%s applied %s", group, fact)
		case effect.At.Before(fact.Due):
			v.add(Early, "%s applied %s %s early", group, fact, fact.Due.Sub(effect.At))
		case fact.Seq == 0:
		case fact.Seq < latest[fact.Aggregate]:
			v.add(OutOfOrder, "%s applied %s after event %d", group, fact, latest[fact.Aggregate])
		default:
			latest[fact.Aggregate] = fact.Seq
		}
		applied[effect.Token] = true
	}
	for _, fact := range facts {
		if !applied[fact.Token] && !fact.Cancelled {
			v.add(Lost, "%s never applied %s", group, fact)
		}
	}
}

// firstMails returns the first time that each event was sent. A job runs at least once, so repeats are no breach.
func firstMails(journal []Sighting) (effects []Effect) {
	sent := map[int64]bool{}
	for _, s := range journal {
		if s.Act == Mailed && !sent[s.Token] {
			sent[s.Token] = true
			effects = append(effects, Effect{Token: s.Token, At: s.At})
		}
	}
	return effects
}

func (v Verdict) judgeDeadLetters(l Ledger, facts map[int64]Fact) {
	blamed := map[int64]bool{}
	for _, dead := range l.DeadLetters {
		if fact := facts[dead.Token]; !fact.Poison && !blamed[dead.Token] {
			blamed[dead.Token] = true
			v.add(HealthyDead, "%s was dead-lettered: %q", fact, dead.Reason)
		}
	}
	for _, s := range l.Journal {
		named := func(dead DeadLetter) bool {
			return dead.Token == s.Token && strings.Contains(dead.Reason, "kills its process")
		}
		if s.Act == Crashed && !slices.ContainsFunc(l.DeadLetters, named) {
			v.add(Unnamed, "%s killed its process, and no dead letter says so", s)
		}
	}
}

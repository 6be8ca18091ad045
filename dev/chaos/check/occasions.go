package check

import "cmp"

// Occasion is something that must have happened for a clean verdict to mean much.
type Occasion struct {
	Name  string
	Times int
}

// Occasions counts what the run put to the test.
func (l Ledger) Occasions() []Occasion {
	var scheduled, cancelled int
	origins := map[Origin]int{}
	for _, fact := range l.Facts {
		origins[fact.Origin]++
		if fact.Cancelled {
			cancelled++
		} else if fact.Seq == 0 {
			scheduled++
		}
	}
	dead := map[int64]bool{}
	for _, letter := range l.DeadLetters {
		dead[letter.Token] = true
	}
	var (
		acts              = map[Act]int{}
		previous          = map[int64]Sighting{} // each job's latest act
		takeovers, reused int
	)
	for _, s := range l.Journal {
		acts[s.Act]++
		if s.Run == 0 {
			continue
		}
		switch before := previous[s.Token]; {
		case s.Act == Began && before.Run != 0 && before.PID != s.PID:
			takeovers++
		case s.Act == StepStored && (before.Act == Began || before.Act == StepStored):
			reused++
		}
		previous[s.Token] = s
	}
	return []Occasion{
		{"calls in clean deploys", acts[Called]},
		{"runs of jobs", acts[Began]},
		{"jobs that went on in another process", takeovers},
		{"steps answered from the store", reused},
		{"events sent by batch jobs", acts[Mailed]},
		{"calls under the shared rate", acts[Limited]},
		{"calls that the provider refused", acts[Refused]},
		{"processes killed by an event", acts[Crashed]},
		{"scheduled events that fell due", scheduled},
		{"scheduled events cancelled in time", cancelled},
		{"recurring events", origins[FromTimetable]},
		{"events added in SQL", origins[FromSQL]},
		{"events dead-lettered", len(dead)},
	}
}

// Spanning returns the share of the events whose aggregates have events on several topics.
func (l Ledger) Spanning() float64 {
	firstTopic, spans := map[string]string{}, map[string]bool{}
	for _, fact := range l.Facts {
		first := cmp.Or(firstTopic[fact.Aggregate], fact.Topic)
		firstTopic[fact.Aggregate] = first
		if fact.Topic != first {
			spans[fact.Aggregate] = true
		}
	}
	spanning := 0
	for _, fact := range l.Facts {
		if spans[fact.Aggregate] {
			spanning++
		}
	}
	return float64(spanning) / float64(max(1, len(l.Facts)))
}

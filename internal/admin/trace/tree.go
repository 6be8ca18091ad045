package trace

import (
	"cmp"
	"maps"
	"slices"
	"time"
)

// tree lists events depth first, each after its cause.
func tree(events map[string]*Event) []Event {
	all := slices.SortedFunc(maps.Values(events), func(a, b *Event) int {
		return cmp.Or(a.sortTime().Compare(b.sortTime()), cmp.Compare(a.ID, b.ID))
	})
	effects := map[string][]*Event{}
	for _, e := range all {
		effects[e.CausationID] = append(effects[e.CausationID], e)
	}
	var (
		listed []Event
		done   = map[string]bool{}
		visit  func(e *Event, depth int)
	)
	visit = func(e *Event, depth int) {
		if done[e.ID] {
			return
		}
		done[e.ID] = true
		e.Depth = depth
		e.Outcomes = append([]Outcome{}, e.Outcomes...) // never null in JSON
		slices.SortFunc(e.Outcomes, func(a, b Outcome) int {
			return cmp.Or(cmp.Compare(a.Group, b.Group), cmp.Compare(a.Database, b.Database))
		})
		listed = append(listed, *e)
		for _, effect := range effects[e.ID] {
			visit(effect, depth+1)
		}
	}
	for _, e := range all {
		if events[e.CausationID] == nil {
			visit(e, 0)
		}
	}
	// What is left names its causes in a circle, as another producer's headers may.
	for _, e := range all {
		visit(e, 0)
	}
	return listed
}

// sortTime is At or, if only the audit knows the event, when it was removed.
func (e *Event) sortTime() time.Time {
	if e.At.IsZero() && e.Removed != nil {
		return e.Removed.At
	}
	return e.At
}

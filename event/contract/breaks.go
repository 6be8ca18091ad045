package contract

import (
	"errors"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/wire/describe"
)

// breaks compares the catalog with all that was ever published.
func (b *baseline) breaks(events []describe.Event, retired []string) error {
	var names []string
	published := map[string][]fact{}
	for _, f := range b.facts {
		if published[f.name()] == nil {
			names = append(names, f.name())
		}
		published[f.name()] = append(published[f.name()], f)
	}

	var problems []error
	for _, name := range names {
		i := slices.IndexFunc(events, func(e describe.Event) bool { return e.Name() == name })
		if i < 0 {
			if !slices.Contains(retired, name) {
				problems = append(problems, fmt.Errorf(
					"%s has left the catalog: keep it beside its successor until its consumers have moved, then add %q to the contract's Retired list", name, name))
			}
			continue
		}
		for _, change := range changesSince(events[i], published[name]) {
			problems = append(problems, fmt.Errorf(
				"%s: %s, which is a breaking change: undo it, and either add a payload with a higher Version and publish both with event.AlsoAs, or open a .v2 topic",
				name, change))
		}
	}
	for _, name := range retired {
		if slices.ContainsFunc(events, func(e describe.Event) bool { return e.Name() == name }) {
			problems = append(problems, fmt.Errorf("%s is both retired and in the catalog: remove it from one of them", name))
		}
	}
	return errors.Join(problems...)
}

func changesSince(e describe.Event, published []fact) []string {
	var changes []string
	fields := e.Fields()
	known := map[string]bool{"": true}
	for _, was := range published {
		known[was.Field] = true
		change := changeOfField(fields, was)
		if was.Field == "" {
			change = changeOfEvent(e, was)
		}
		if change != "" && !slices.Contains(changes, change) {
			changes = append(changes, change)
		}
	}
	for _, f := range fields {
		// A required field inside a new optional object is harmless.
		if f.Required && !known[f.Path] && known[f.Parent] {
			changes = append(changes, fmt.Sprintf("new field %q is required, and older records lack it (a pointer with omitempty would be optional)", f.Path))
		}
	}
	return changes
}

func changeOfEvent(e describe.Event, was fact) string {
	switch {
	case was.Topic != e.Topic:
		return fmt.Sprintf("it moved from topic %q to %q", was.Topic, e.Topic)
	case was.Document != e.Document:
		return fmt.Sprintf("Spec.Document changed to %t", e.Document)
	case !was.hasTerms():
		return ""
	case was.Publisher != e.Publisher:
		return fmt.Sprintf("its publisher changed from %q to %q", was.Publisher, e.Publisher)
	case was.Public && e.Internal:
		return "it was made Internal, and other services may be subscribed"
	}
	if now, known := aggregateToday(e, was.Example); known && now != was.Aggregate {
		return fmt.Sprintf("the aggregate id of its example changed from %q to %q, so old and new records would lose their order", was.Aggregate, now)
	}
	return ""
}

// aggregateToday returns the aggregate id that an earlier example has now. So it is the rule
// that is compared, and the catalog is free to show another example.
func aggregateToday(e describe.Event, example jsonText) (aggregate string, known bool) {
	if example == compact(e.Example.Value) {
		return string(e.Example.Key), true
	}
	// An id that is not made of the JSON's fields cannot be worked out from JSON.
	if e.AggregateOf(e.Example.Value) != string(e.Example.Key) {
		return "", false
	}
	aggregate = e.AggregateOf([]byte(example))
	return aggregate, aggregate != ""
}

func changeOfField(fields []describe.Field, was fact) string {
	i := slices.IndexFunc(fields, func(f describe.Field) bool { return f.Path == was.Field })
	if i < 0 {
		return fmt.Sprintf("field %q was removed or renamed", was.Field)
	}
	switch f := fields[i]; {
	case f.Kind != was.Type:
		return fmt.Sprintf("field %q was retyped from %s to %s", was.Field, was.Type, f.Kind)
	case f.Required && !was.Required:
		return fmt.Sprintf("field %q was made required", was.Field)
	case !f.Required && was.Required:
		return fmt.Sprintf("field %q was made optional, and older consumers refuse a record without it", was.Field)
	case was.Value != "" && len(f.Values) > 0 && !slices.Contains(f.Values, string(was.Value)):
		return fmt.Sprintf("the value %s was removed from the enum of field %q, and older records may have it", was.Value, was.Field)
	}
	return ""
}

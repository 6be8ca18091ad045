package contract

import (
	"errors"
	"fmt"
	"slices"
)

// breaks compares the catalog with all that was ever published.
func (b *baseline) breaks(entries []entry, retired []string) error {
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
		i := slices.IndexFunc(entries, func(e entry) bool { return e.name() == name })
		if i < 0 {
			if !slices.Contains(retired, name) {
				problems = append(problems, fmt.Errorf(
					"%s has left the catalog: keep it beside its successor until its consumers have moved, then add %q to the contract's Retired list", name, name))
			}
			continue
		}
		for _, change := range entries[i].changesSince(published[name]) {
			problems = append(problems, fmt.Errorf(
				"%s: %s, which is a breaking change: undo it, and either add a payload with a higher Version and publish both with event.AlsoAs, or open a .v2 topic",
				name, change))
		}
	}
	for _, name := range retired {
		if slices.ContainsFunc(entries, func(e entry) bool { return e.name() == name }) {
			problems = append(problems, fmt.Errorf("%s is both retired and in the catalog: remove it from one of them", name))
		}
	}
	return errors.Join(problems...)
}

func (e entry) changesSince(published []fact) []string {
	var changes []string
	known := map[string]bool{"": true}
	for _, was := range published {
		known[was.Field] = true
		if change := e.changeOf(was); change != "" {
			changes = append(changes, change)
		}
	}
	for _, f := range e.fields {
		// A required field inside a new optional object is harmless.
		if f.required && !known[f.path] && known[f.parent] {
			changes = append(changes, fmt.Sprintf("new field %q is required, and older records lack it (a pointer with omitempty would be optional)", f.path))
		}
	}
	return changes
}

func (e entry) changeOf(was fact) string {
	if was.Field == "" {
		switch {
		case was.Topic != e.Topic:
			return fmt.Sprintf("it moved from topic %q to %q", was.Topic, e.Topic)
		case was.Document != e.Document:
			return fmt.Sprintf("Spec.Document changed to %t", e.Document)
		}
		return ""
	}
	i := slices.IndexFunc(e.fields, func(f field) bool { return f.path == was.Field })
	switch {
	case i < 0:
		return fmt.Sprintf("field %q was removed or renamed", was.Field)
	case e.fields[i].kind != was.Type:
		return fmt.Sprintf("field %q was retyped from %s to %s", was.Field, was.Type, e.fields[i].kind)
	case e.fields[i].required && !was.Required:
		return fmt.Sprintf("field %q was made required", was.Field)
	case !e.fields[i].required && was.Required:
		return fmt.Sprintf("field %q was made optional, and older consumers refuse a record without it", was.Field)
	}
	return ""
}

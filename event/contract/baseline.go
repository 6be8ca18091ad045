package contract

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"

	"github.com/kazmaps/eventkit/internal/wire/describe"
)

// fact is one line of a baseline: something that was published. It is about the
// event as a whole if Field is empty.
type fact struct {
	Event    string `json:"event"`
	Major    int    `json:"major"`
	Topic    string `json:"topic,omitempty"`
	Document bool   `json:"document,omitempty"`
	Field    string `json:"field,omitempty"`
	Type     string `json:"type,omitempty"`
	Required bool   `json:"required,omitempty"`
	terms
}

// terms are further promises about an event or a field. Each set has a line of its own, so that
// a new example or enum value only appends to the file. Format 1 has no such lines.
type terms struct {
	Publisher string `json:"publisher,omitempty"`
	// Public is the opposite of Spec.Internal.
	Public bool `json:"public,omitempty"`
	// Aggregate is the aggregate id of Example.
	Aggregate string   `json:"aggregate,omitempty"`
	Example   jsonText `json:"example,omitempty"`
	// Value is one of the field's enumeration.
	Value jsonText `json:"value,omitempty"`
}

// jsonText is a json.RawMessage that can be compared.
type jsonText string

func (t jsonText) MarshalJSON() ([]byte, error) { return []byte(t), nil }

func (t *jsonText) UnmarshalJSON(data []byte) error {
	*t = compact(data)
	return nil
}

// compact spells JSON as a line of the baseline has it.
func compact(data []byte) jsonText {
	text, _ := json.Marshal(json.RawMessage(data)) // it has been parsed before
	return jsonText(text)
}

func (f fact) name() string { return describe.Name(f.Event, f.Major) }

func (f fact) hasTerms() bool { return f.terms != terms{} }

func factsOf(events []describe.Event) []fact {
	var facts []fact
	with := func(f fact, t terms) {
		f.terms = t
		facts = append(facts, f)
	}
	for _, e := range events {
		whole := fact{Event: e.Type, Major: e.Major, Topic: e.Topic, Document: e.Document}
		with(whole, terms{})
		with(whole, terms{Publisher: e.Publisher, Public: !e.Internal, Aggregate: string(e.Example.Key), Example: compact(e.Example.Value)})
		for _, f := range e.Fields() {
			field := fact{Event: e.Type, Major: e.Major, Field: f.Path, Type: f.Kind, Required: f.Required}
			with(field, terms{})
			for _, value := range f.Values {
				with(field, terms{Value: jsonText(value)})
			}
		}
	}
	return facts
}

type baseline struct {
	path string
	// facts are those of the file, then those that only its history has.
	facts []fact
	seen  map[fact]bool
}

// loadBaseline takes the terms of a baseline of format 1 from the AsyncAPI document that was
// committed with it.
func loadBaseline(path, apiPath string) (*baseline, error) {
	text, err := readText(path)
	if err != nil {
		return nil, err
	}
	b := &baseline{path: path, seen: map[fact]bool{}}
	for i, line := range bytes.Split(text, []byte("\n")) {
		if len(bytes.TrimSpace(line)) > 0 && !b.addLine(line) {
			return nil, fmt.Errorf("%s:%d is not a baseline entry: restore the line, and after a merge keep the lines of both sides", path, i+1)
		}
	}
	committed, err := committedLines(path)
	if err != nil {
		return nil, err
	}
	for _, line := range committed {
		b.addLine(line) // a damaged line of the past promised nothing
	}
	if len(b.facts) == 0 || slices.ContainsFunc(b.facts, fact.hasTerms) {
		return b, nil
	}
	api, err := readText(apiPath)
	if err != nil {
		return nil, err
	}
	_, published, _ := describe.ReadAsyncAPI(api) // one that is missing or damaged is reported as stale
	for _, f := range factsOf(published) {
		if f.hasTerms() {
			b.add(f)
		}
	}
	return b, nil
}

func (b *baseline) addLine(line []byte) bool {
	var f fact
	if json.Unmarshal(line, &f) != nil || f.Event == "" || (f.Topic == "") == (f.Field == "") {
		return false
	}
	b.add(f)
	return true
}

func (b *baseline) add(f fact) {
	if !b.seen[f] {
		b.seen[f] = true
		b.facts = append(b.facts, f)
	}
}

// extended returns the file's content with what is new in events appended.
func (b *baseline) extended(events []describe.Event) []byte {
	added := slices.DeleteFunc(factsOf(events), func(f fact) bool { return b.seen[f] })
	text := []byte{}
	for _, f := range slices.Concat(b.facts, added) {
		line, _ := json.Marshal(f) // plain fields cannot fail
		text = append(append(text, line...), '\n')
	}
	return text
}

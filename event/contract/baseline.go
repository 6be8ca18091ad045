package contract

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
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
}

func (f fact) name() string { return eventName(f.Event, f.Major) }

func (e entry) facts() []fact {
	facts := []fact{{Event: e.Type, Major: e.major, Topic: e.Topic, Document: e.Document}}
	for _, f := range e.fields {
		facts = append(facts, fact{Event: e.Type, Major: e.major, Field: f.path, Type: f.kind, Required: f.required})
	}
	return facts
}

type baseline struct {
	path string
	// facts are those of the file, then those that only its history has.
	facts []fact
	seen  map[fact]bool
}

func loadBaseline(path string) (*baseline, error) {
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
	return b, nil
}

func (b *baseline) addLine(line []byte) bool {
	var f fact
	if json.Unmarshal(line, &f) != nil || f.Event == "" || (f.Topic == "") == (f.Field == "") {
		return false
	}
	if !b.seen[f] {
		b.seen[f], b.facts = true, append(b.facts, f)
	}
	return true
}

// extended returns the file's content with what is new in entries appended.
func (b *baseline) extended(entries []entry) []byte {
	facts := slices.Clone(b.facts)
	for _, e := range entries {
		facts = append(facts, slices.DeleteFunc(e.facts(), func(f fact) bool { return b.seen[f] })...)
	}
	text := []byte{}
	for _, f := range facts {
		line, _ := json.Marshal(f) // plain fields cannot fail
		text = append(append(text, line...), '\n')
	}
	return text
}

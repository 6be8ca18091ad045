package describe

import (
	"encoding/json"
	"reflect"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// AggregateOf returns the aggregate id of a bare payload: by the Go type if there is one, and
// otherwise by the template. It returns "" if that cannot be told.
func (e Event) AggregateOf(value []byte) (aggregate string) {
	if e.GoType == nil {
		plain, _ := e.Rewrite(value) // what a consumer cannot read has no fields to fill in
		return fill(e.Aggregate, plain)
	}
	defer func() {
		if recover() != nil {
			aggregate = "" // the type's methods need not expect every value
		}
	}()
	into := reflect.New(e.GoType)
	if payload.Decode(value, into.Interface()) != nil {
		return ""
	}
	p, _ := reflect.TypeAssert[event.Payload](into.Elem())
	return p.AggregateID()
}

var placeholder = regexp.MustCompile(`\{[^{}]+\}`)

// fill returns the template with the value's fields in it, or "" if one is no string or integer.
func fill(template string, value []byte) string {
	members, _ := payload.Members(value)
	complete := true
	filled := placeholder.ReplaceAllStringFunc(template, func(name string) string {
		i := slices.IndexFunc(members, func(m payload.Member) bool { return "{"+m.Name+"}" == name })
		if i < 0 {
			complete = false
			return ""
		}
		text, ok := scalar(members[i].Value)
		complete = complete && ok
		return text
	})
	if !complete {
		return ""
	}
	return filled
}

func scalar(raw []byte) (string, bool) {
	if n, err := strconv.ParseInt(string(raw), 10, 64); err == nil {
		return strconv.FormatInt(n, 10), true
	}
	return payload.Text(raw)
}

// InferAggregate finds the template that does what the Go type's AggregateID does, for tools
// that do not have the type. It changes the last character of each of the example's fields,
// and sees where the id changes. It returns "" unless the template gives the right id for every
// value that was tried.
func (e Event) InferAggregate() string {
	members, _ := payload.Members(e.Example.Value)
	id := string(e.Example.Key)
	tried := [][]byte{e.Example.Value}
	endsAt := map[int]payload.Member{}
	for _, m := range members {
		text, ok := scalar(m.Value)
		if !ok || text == "" {
			continue
		}
		last := "1"
		if strings.HasSuffix(text, last) {
			last = "2"
		}
		// The longer values show up padding, case folding and escaping.
		near := with(members, m, text[:len(text)-1]+last)
		tried = append(tried, near, with(members, m, text+"234567"), with(members, m, text+" Aa:/"))
		changed := e.AggregateOf(near)
		for i := range min(len(id), len(changed)) {
			if id[i] != changed[i] {
				endsAt[i+1] = m
			}
		}
	}
	template := id
	for end := len(id); end > 0; end-- {
		m, found := endsAt[end]
		if text, _ := scalar(m.Value); found && len(text) <= end {
			template = template[:end-len(text)] + "{" + m.Name + "}" + template[end:]
			end -= len(text) - 1
		}
	}
	// An id in which no field was found may depend on one that is nested, or that the example lacks.
	if len(endsAt) == 0 || e.AggregateOf(e.Example.Value) != id || slices.ContainsFunc(tried, func(value []byte) bool {
		actual := e.AggregateOf(value)
		return actual != "" && actual != fill(template, value)
	}) {
		return ""
	}
	return template
}

// with returns the object with other text in one member, as a string if it was one.
func with(members []payload.Member, changed payload.Member, text string) []byte {
	object := map[string]json.RawMessage{}
	for _, m := range members {
		object[m.Name] = m.Value
	}
	if object[changed.Name] = []byte(text); changed.Value[0] == '"' {
		object[changed.Name], _ = json.Marshal(text) // a string always has JSON
	}
	value, _ := json.Marshal(object) // nil, which has no aggregate, for text that is no number
	return value
}

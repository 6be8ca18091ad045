package describe

import (
	"cmp"
	"encoding/json"
	"slices"
	"strings"

	"github.com/invopop/jsonschema"
)

// Field is one place in an event's JSON: "rating", "tags[]" for the elements of
// an array, "prices{}" for the values of a map, "items[].sku".
type Field struct {
	Path, Kind, Description string
	Required                bool
	// Parent is the path of the enclosing value; empty at the top.
	Parent string
	// Values has the JSON of each value of an enumeration.
	Values []string
}

// Fields lists the places in the event's value, each before those inside it.
func (e Event) Fields() []Field { return fieldsOf(e.Schema, "") }

func fieldsOf(s *jsonschema.Schema, parent string) []Field {
	var fields []Field
	add := func(path string, s *jsonschema.Schema, required bool) {
		s = withoutNull(s)
		f := Field{Path: path, Kind: kindOf(s), Description: s.Description, Required: required, Parent: parent}
		for _, value := range s.Enum {
			text, _ := json.Marshal(value) // AsyncAPI reports one that has no JSON
			f.Values = append(f.Values, string(text))
		}
		fields = append(append(fields, f), fieldsOf(s, path)...)
	}
	if s.Properties != nil {
		prefix := parent
		if prefix != "" {
			prefix += "."
		}
		for name, property := range s.Properties.FromOldest() {
			add(prefix+name, property, slices.Contains(s.Required, name))
		}
	}
	if s.Items != nil {
		add(parent+"[]", s.Items, true)
	}
	if s.Properties == nil && s.AdditionalProperties != nil {
		add(parent+"{}", s.AdditionalProperties, true)
	}
	return fields
}

func withoutNull(s *jsonschema.Schema) *jsonschema.Schema {
	if options := slices.Concat(s.AnyOf, s.OneOf); len(options) == 2 && options[1].Type == "null" {
		return withoutNull(options[0])
	}
	return s
}

// kindOf names a type as far as the reader cares: a format such as "email" is
// advice, but an integer's width, a time and base64 decide what can be read.
func kindOf(s *jsonschema.Schema) string {
	switch {
	case s.Type == "integer" && strings.Contains(s.Format, "int"), s.Format == "date-time":
		return s.Format
	case s.Type == "object" && s.Properties == nil:
		return "map"
	default:
		return cmp.Or(s.ContentEncoding, s.Type, "any")
	}
}

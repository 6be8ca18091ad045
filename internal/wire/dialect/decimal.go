package dialect

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"reflect"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/internal/wire/payload"
)

const connectDecimal = "org.apache.kafka.connect.data.Decimal"

// connectSchema is as much of a Kafka Connect schema as it takes to find its Decimals.
type connectSchema struct {
	Name, Field   string
	Fields        []connectSchema
	Items, Values *connectSchema
}

func (s connectSchema) field(name string) connectSchema {
	if i := slices.IndexFunc(s.Fields, func(f connectSchema) bool { return f.Field == name }); i >= 0 {
		return s.Fields[i]
	}
	return connectSchema{}
}

// checkDecimals refuses a value in which a payload of type t would read a Decimal. Connect
// writes 123.45 as "MDk=", the base64 of its digits, which a string would take as it is.
func checkDecimals(value []byte, t reflect.Type, fields []string) error {
	if !bytes.Contains(value, []byte(connectDecimal)) {
		return nil
	}
	var schema connectSchema // of the value, as far as it has been unwrapped
	value, _ = unwrap(value, func(w wrapper, o object, content []byte) bool {
		if w.name == connect.name {
			inner := connectSchema{Field: "payload"}
			_ = json.Unmarshal(o.get("schema"), &inner) // a part that has another form marks nothing
			schema = connectSchema{Fields: []connectSchema{inner}}
		}
		if w.isDescribedBy(fields, o, content) {
			return false
		}
		schema = schema.field(w.content[0])
		return true
	})
	if path, found := schema.findDecimal(value, t); found {
		return fmt.Errorf("%s is a Kafka Connect Decimal in base64: set the converter's decimal.format to NUMERIC, or make the field a []byte",
			cmp.Or(strings.TrimPrefix(path, "."), "the payload"))
	}
	return nil
}

// findDecimal returns the path of the first Decimal in base64 that t reads as anything but bytes.
func (s connectSchema) findDecimal(value []byte, t reflect.Type) (path string, found bool) {
	if t == nil {
		return "", false
	}
	for t.Kind() == reflect.Pointer {
		t = t.Elem()
	}
	switch {
	case s.Name == connectDecimal:
		takesBytes := t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Uint8 && !payload.ReadsItself(t)
		return "", bytes.HasPrefix(value, []byte(`"`)) && !takesBytes
	case s.Items != nil:
		var items []json.RawMessage
		_ = json.Unmarshal(value, &items) // the decoder names anything else
		for i, item := range items {
			if path, found := s.Items.findDecimal(item, partType(t, "")); found {
				return fmt.Sprintf("[%d]%s", i, path), true
			}
		}
		return "", false
	}
	for _, m := range objectOf(value) {
		inner, step := s.field(m.Name), "."+m.Name
		if s.Values != nil {
			inner, step = *s.Values, "[…]" // a map's keys are data
		}
		if path, found := inner.findDecimal(m.Value, partType(t, m.Name)); found {
			return step + path, true
		}
	}
	return "", false
}

// partType returns the type into which t reads an element, or the member with the given name.
// It is nil for one that t ignores.
func partType(t reflect.Type, name string) reflect.Type {
	switch kind := t.Kind(); {
	case kind == reflect.Interface || payload.ReadsItself(t):
		return reflect.TypeFor[any]()
	case kind == reflect.Slice || kind == reflect.Array || kind == reflect.Map:
		return t.Elem()
	}
	fields, _ := payload.Fields(t) // the payload's type has been checked
	if i := slices.IndexFunc(fields, func(f payload.Field) bool { return strings.EqualFold(f.Name, name) }); i >= 0 {
		return fields[i].Type
	}
	return nil
}

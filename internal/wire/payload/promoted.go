package payload

import (
	"bytes"
	"reflect"
)

// besideWriter lists a struct's other fields if it embeds a type that writes
// itself. Unless the struct has a MarshalJSON of its own, the embedded one is
// promoted and drops them.
func besideWriter(t reflect.Type) []int {
	if t.Kind() != reflect.Struct {
		return nil
	}
	var others []int
	embeds := false
	for i := range t.NumField() {
		switch f := t.Field(i); {
		case f.Anonymous && WritesItself(f.Type):
			embeds = true
		case f.IsExported() && f.Tag.Get("json") != "-":
			others = append(others, i)
		}
	}
	if !embeds {
		return nil
	}
	return others
}

// checkNoneDropped refuses a field whose value leaves no mark on what was written.
func (s *shape) checkNoneDropped(v reflect.Value, written []byte) error {
	for _, i := range s.besideWriter {
		if isEmpty(v.Field(i)) || v.Field(i).IsZero() {
			continue
		}
		without := reflect.New(s.typ)
		without.Elem().Set(v)
		without.Elem().Field(i).SetZero()
		if same, err := appendJSON(nil, without.Interface()); err == nil && bytes.Equal(same, written) {
			return under(s.typ.Field(i).Name, problemf("would be dropped by the MarshalJSON of an embedded type: name the embedded field instead"))
		}
	}
	return nil
}

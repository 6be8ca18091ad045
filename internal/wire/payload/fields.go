package payload

import (
	"reflect"
	"slices"
	"strings"
)

// Field is a struct field as JSON sees it.
type Field struct {
	Name string
	Type reflect.Type
	// Required is false for a pointer, and with omitempty or omitzero.
	Required bool
	// Nullable is true when a nil pointer is written as null.
	Nullable bool
}

type field struct {
	Field
	index          []int
	shape          *shape
	tagged, quoted bool
}

// Fields lists the JSON fields of a struct type, those of embedded structs
// included. It is empty for a type that both writes and reads itself.
func Fields(t reflect.Type) ([]Field, error) {
	s, err := shapeOf(t)
	if err != nil {
		return nil, err
	}
	fields := make([]Field, len(s.fields))
	for i, f := range s.fields {
		fields[i] = f.Field
	}
	return fields, nil
}

// FieldNames lists the names of Fields, in a slice that the caller must not change.
func FieldNames(t reflect.Type) ([]string, error) {
	s, err := shapeOf(t)
	if err != nil {
		return nil, err
	}
	return s.names, nil
}

// fields resolves names as encoding/json does, but refuses a tie, of which
// encoding/json would drop both sides.
func (b builder) fields(t reflect.Type) ([]field, error) {
	all, err := flatten(t, nil)
	if err != nil {
		return nil, err
	}
	var fields []field
	for _, f := range all {
		if slices.ContainsFunc(all, f.hiddenBy) {
			continue
		}
		if slices.ContainsFunc(fields, func(other field) bool { return other.Name == f.Name }) {
			return nil, under(f.Name, problemf("is the JSON name of two fields"))
		}
		if f.shape, err = b.build(f.Type); err != nil {
			return nil, under(f.Name, err)
		}
		fields = append(fields, f)
	}
	return fields, nil
}

func (f field) hiddenBy(other field) bool {
	return other.Name == f.Name &&
		(len(other.index) < len(f.index) || len(other.index) == len(f.index) && other.tagged && !f.tagged)
}

func flatten(t reflect.Type, parent []int) ([]field, error) {
	var all []field
	for i := range t.NumField() {
		sf := t.Field(i)
		tag := sf.Tag.Get("json")
		name, _, _ := strings.Cut(tag, ",")
		index := append(slices.Clone(parent), i)
		switch promoted := sf.Anonymous && name == ""; {
		case tag == "-":
		case promoted && sf.Type.Kind() == reflect.Struct:
			inner, err := flatten(sf.Type, index)
			if err != nil {
				return nil, err
			}
			all = append(all, inner...)
		case promoted && sf.Type.Kind() == reflect.Pointer && sf.Type.Elem().Kind() == reflect.Struct:
			return nil, under(sf.Name, problemf("is an embedded pointer: embed the struct itself, or give the field a JSON name"))
		case sf.IsExported():
			all = append(all, newField(sf, index))
		case name != "":
			return nil, under(sf.Name, problemf("has a JSON name but is not exported"))
		}
	}
	return all, nil
}

func newField(sf reflect.StructField, index []int) field {
	name, rest, _ := strings.Cut(sf.Tag.Get("json"), ",")
	options := strings.Split(rest, ",")
	f := field{Field: Field{Name: name, Type: sf.Type}, index: index, tagged: name != ""}
	if name == "" {
		f.Name = sf.Name
	}

	value, pointer := sf.Type, sf.Type.Kind() == reflect.Pointer
	if pointer {
		value = value.Elem()
	}
	f.quoted = slices.Contains(options, "string") && isScalar(value.Kind()) && !WritesItself(value)
	omitted := slices.Contains(options, "omitempty") || slices.Contains(options, "omitzero")
	f.Required, f.Nullable = !pointer && !omitted, pointer && !omitted
	return f
}

// isWritten reports whether JSON sees a field. It sees into an embedded struct of an unexported type.
func isWritten(f reflect.StructField) bool {
	promotes := f.Anonymous && (f.Type.Kind() == reflect.Struct || f.Type.Kind() == reflect.Pointer && f.Type.Elem().Kind() == reflect.Struct)
	return f.Tag.Get("json") != "-" && (f.IsExported() || promotes)
}

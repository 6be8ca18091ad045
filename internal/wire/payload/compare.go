package payload

import (
	"bytes"
	"encoding/json"
	"reflect"
	"strconv"
	"time"

	jsonv2 "github.com/go-json-experiment/json"
)

// compare says where back, which was read from the JSON of v, differs from it.
func compare(v, back reflect.Value) error {
	if isEmpty(v) && isEmpty(back) {
		return nil
	}
	if v.Type() == back.Type() && v.CanInterface() && WritesItself(v.Type()) && ReadsItself(v.Type()) {
		return compareOpaque(v, back)
	}
	switch v.Kind() {
	case reflect.Interface:
		return compareContent(v, back)
	case reflect.Pointer:
		if v.IsNil() || back.IsNil() {
			return errDiffers()
		}
		return compare(v.Elem(), back.Elem())
	case reflect.Struct:
		return compareFields(v, back)
	case reflect.Slice, reflect.Array:
		return compareLists(v, back, compare)
	case reflect.Map:
		return compareMaps(v, back, compare)
	default:
		return differsUnless(v.Comparable() && v.Equal(back))
	}
}

func differsUnless(same bool) error {
	if same {
		return nil
	}
	return errDiffers()
}

func errDiffers() error { return problemf("would not come back from JSON as it is") }

// compareOpaque compares a type that writes and reads itself. Its fields are its own affair: a
// time has a monotonic reading, and a big.Int spare words.
func compareOpaque(v, back reflect.Value) error {
	if t, ok := reflect.TypeAssert[time.Time](v); ok {
		other, _ := reflect.TypeAssert[time.Time](back)
		return differsUnless(t.Equal(other))
	}
	first, _ := jsonv2.Marshal(v.Interface(), valueOptions) // it has been written before
	second, err := jsonv2.Marshal(back.Interface(), valueOptions)
	return differsUnless(err == nil && bytes.Equal(first, second))
}

// compareContent compares what an interface held with the plain JSON value that it has become.
func compareContent(v, back reflect.Value) error {
	if back.Kind() == reflect.Interface {
		back = back.Elem()
	}
	for v.Kind() == reflect.Interface || v.Kind() == reflect.Pointer {
		v = v.Elem()
	}
	if !v.IsValid() || !back.IsValid() {
		return differsUnless(!back.IsValid() && (!v.IsValid() || isEmpty(v)))
	}
	switch k := v.Kind(); {
	case isNumber(v) && isNumber(back):
		return nil // readExactly has kept its digits
	case k == reflect.String && back.Kind() == k:
		return differsUnless(v.String() == back.String())
	case k == reflect.Bool && back.Kind() == k:
		return differsUnless(v.Bool() == back.Bool())
	case (k == reflect.Slice || k == reflect.Array) && back.Kind() == reflect.Slice:
		return compareLists(v, back, compareContent)
	case k == reflect.Map && v.Type().Key().Kind() == reflect.String && back.Kind() == k:
		return compareMaps(v, back, compareContent)
	}
	return problemf("is a %s in an interface, and would come back as a %s: declare its type", v.Type(), back.Type())
}

func isNumber(v reflect.Value) bool {
	return v.CanInt() || v.CanUint() || v.CanFloat() || v.Type() == reflect.TypeFor[json.Number]()
}

func compareFields(v, back reflect.Value) error {
	for i := range v.NumField() {
		f := v.Type().Field(i)
		var err error
		if isWritten(f) {
			err = compare(v.Field(i), back.Field(i))
		} else if !isEmpty(v.Field(i)) && isEmpty(back.Field(i)) {
			err = problemf(`is unexported or tagged "-", so JSON would lose it: use a type without it`)
		}
		if err != nil {
			return under(f.Name, err)
		}
	}
	return nil
}

func compareLists(v, back reflect.Value, each func(v, back reflect.Value) error) error {
	if v.Len() != back.Len() {
		return errDiffers()
	}
	for i := range v.Len() {
		if err := each(v.Index(i), back.Index(i)); err != nil {
			return under("["+strconv.Itoa(i)+"]", err)
		}
	}
	return nil
}

func compareMaps(v, back reflect.Value, each func(v, back reflect.Value) error) error {
	if v.Len() != back.Len() {
		return errDiffers()
	}
	others := map[string]reflect.Value{}
	for key, value := range back.Seq2() {
		others[keyText(key)] = value
	}
	for key, value := range v.Seq2() {
		other, found := others[keyText(key)]
		if !found {
			return problemf("has a key that would not come back from JSON as it is")
		}
		if err := each(value, other); err != nil {
			return under(anyKey, err)
		}
	}
	return nil
}

// keyText identifies a key by what it writes, since == fails for a time that has been read back.
func keyText(key reflect.Value) string {
	if key.Kind() == reflect.String {
		return key.String()
	}
	text, _ := jsonv2.Marshal(key.Interface(), valueOptions) // it has been written before
	return string(text)
}

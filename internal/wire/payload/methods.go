package payload

import (
	"bytes"
	"cmp"
	"encoding"
	"encoding/json"
	"errors"
	"reflect"
	"strconv"
	"strings"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

// writeByMarshalJSON calls a type's MarshalJSON, and refuses what that would lose in silence.
// Left to itself, the library would also pass over a pointer receiver in a map's values.
func writeByMarshalJSON(enc *jsontext.Encoder, m json.Marshaler) error {
	if wantsKey(enc) {
		return errors.ErrUnsupported // the library's rules for keys apply
	}
	written, err := callChecked(m, json.Marshaler.MarshalJSON)
	if err != nil {
		return err
	}
	return enc.WriteValue(written)
}

// writeByMarshalText is writeByMarshalJSON for MarshalText.
func writeByMarshalText(enc *jsontext.Encoder, m encoding.TextMarshaler) error {
	if wantsKey(enc) {
		return errors.ErrUnsupported
	}
	written, err := callChecked(m, encoding.TextMarshaler.MarshalText)
	if err != nil {
		return err
	}
	return enc.WriteToken(jsontext.String(string(written)))
}

func wantsKey(enc *jsontext.Encoder) bool {
	kind, tokens := enc.StackIndex(enc.StackDepth())
	return kind == '{' && tokens%2 == 0
}

// callChecked calls the method of m, which is a pointer.
func callChecked[M any](m M, method func(M) ([]byte, error)) ([]byte, error) {
	v := reflect.ValueOf(m).Elem()
	if err := checkText(v, 0); err != nil {
		return nil, err
	}
	written, err := method(m)
	if err != nil {
		return nil, cannotWrite(err)
	}
	// A struct may have its method from a type that it embeds, which knows nothing of the
	// other fields. So each of those has to leave a mark on what is written.
	for _, i := range fieldsBesideWriter(v) {
		without := reflect.New(v.Type())
		without.Elem().Set(v)
		without.Elem().Field(i).SetZero()
		other, _ := reflect.TypeAssert[M](without)
		if same, err := method(other); err == nil && bytes.Equal(same, written) {
			return nil, under(v.Type().Field(i).Name, problemf("would be dropped by the MarshalJSON of an embedded type: name the embedded field instead"))
		}
	}
	return written, nil
}

// fieldsBesideWriter lists the other fields that are set, if v embeds a type that writes itself.
func fieldsBesideWriter(v reflect.Value) []int {
	if v.Kind() != reflect.Struct {
		return nil
	}
	var others []int
	embeds := false
	for i := range v.NumField() {
		switch f := v.Type().Field(i); {
		case f.Anonymous && WritesItself(f.Type):
			embeds = true
		case f.IsExported() && f.Tag.Get("json") != "-" && !isEmpty(v.Field(i)):
			others = append(others, i)
		}
	}
	if !embeds {
		return nil
	}
	return others
}

func isEmpty(v reflect.Value) bool {
	if v.Kind() == reflect.Slice || v.Kind() == reflect.Map {
		return v.Len() == 0
	}
	return v.IsZero()
}

// maxSteps stops a cycle. A level of JSON can take several steps, through pointers.
const maxSteps = 4 * MaxDepth

// checkText looks for broken text in a value. A MarshalJSON that calls encoding/json would
// mend it in silence.
func checkText(v reflect.Value, steps int) error {
	if steps++; steps > maxSteps {
		return errTooDeep()
	}
	switch v.Kind() {
	case reflect.String:
		if !utf8.ValidString(v.String()) {
			return problemf(brokenText)
		}
	case reflect.Pointer, reflect.Interface:
		return checkText(v.Elem(), steps)
	case reflect.Struct:
		return checkStructText(v, steps)
	case reflect.Slice, reflect.Array:
		if v.Type().Elem().Kind() == reflect.Uint8 {
			return nil
		}
		for i := range v.Len() {
			if err := checkText(v.Index(i), steps); err != nil {
				return under("["+strconv.Itoa(i)+"]", err)
			}
		}
	case reflect.Map:
		for key, value := range v.Seq2() {
			if err := cmp.Or(checkText(key, steps), checkText(value, steps)); err != nil {
				return under(anyKey, err)
			}
		}
	default:
	}
	return nil
}

func checkStructText(v reflect.Value, steps int) error {
	for i := range v.NumField() {
		sf := v.Type().Field(i)
		if !isWritten(sf) {
			continue
		}
		if err := checkText(v.Field(i), steps); err != nil {
			name, _, _ := strings.Cut(sf.Tag.Get("json"), ",")
			return under(cmp.Or(name, sf.Name), err)
		}
	}
	return nil
}

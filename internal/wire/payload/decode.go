package payload

import (
	"bytes"
	"encoding"
	"fmt"
	"reflect"
	"strconv"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	jsonv1 "github.com/go-json-experiment/json/v1"
)

// readOptions are encoding/json's rules, except that no number is rounded on its way into an interface.
var readOptions = jsonv2.JoinOptions(
	jsonv1.DefaultOptionsV1(),
	jsonv2.WithUnmarshalers(jsonv2.JoinUnmarshalers(jsonv2.UnmarshalFromFunc(readExactly), jsonv2.UnmarshalFromFunc(readNumber))),
)

const (
	brokenText  = "is not valid UTF-8"
	repeatedKey = "has a key that appears twice"
)

// Decode reads JSON into the value that into points to, which should be zero.
// It ignores a byte-order mark and unknown fields, so data may be a document.
func Decode(data []byte, into any) error {
	v := reflect.ValueOf(into)
	if v.Kind() != reflect.Pointer || v.IsNil() {
		return fmt.Errorf("cannot decode into %T, want a pointer", into)
	}
	s, err := shapeOf(v.Type().Elem())
	if err != nil {
		return err
	}
	if data == nil {
		return problemf("is missing: the record is a tombstone")
	}
	raw, err := wellFormed(data)
	if err != nil {
		return err
	}
	if raw[0] == 'n' {
		return mismatch(raw, "an object")
	}
	return s.decode(raw, v.Elem())
}

func (s *shape) decode(raw []byte, v reflect.Value) error {
	switch {
	case s.isTime:
		return decodeTime(raw, v)
	case s.ownReader:
		return s.delegate(raw, v)
	case raw[0] == 'n' && (s.kind == reflect.Pointer || s.kind == reflect.Slice || s.kind == reflect.Map):
		// Go producers write an empty list as null.
		v.SetZero()
		return nil
	case s.isBytes:
		return decodeBytes(raw, v)
	}
	switch s.kind {
	case reflect.Pointer:
		v.Set(reflect.New(s.typ.Elem()))
		return s.elem.decode(raw, v.Elem())
	case reflect.Struct:
		return s.decodeStruct(raw, v)
	case reflect.Slice, reflect.Array:
		return s.decodeList(raw, v)
	case reflect.Map:
		return s.decodeMap(raw, v)
	default:
		return decodeScalar(raw, v)
	}
}

// delegate has the library read an interface, or a type that reads itself. Its error is kept
// out of the message, since it may quote the data.
func (s *shape) delegate(raw []byte, v reflect.Value) error {
	if raw[0] == 'n' {
		if zero, err := jsonv2.Marshal(reflect.New(s.typ).Interface(), valueOptions); err != nil || string(zero) != "null" {
			return mismatch(raw, "a "+s.typ.String())
		}
	}
	if !jsontext.Value(raw).IsValid(jsontext.AllowDuplicateNames(true)) {
		return problemf(brokenText)
	}
	if !jsontext.Value(raw).IsValid() {
		return problemf(repeatedKey)
	}
	if err := jsonv2.Unmarshal(raw, v.Addr().Interface(), readOptions); err != nil {
		return &problem{text: "is not a valid " + s.typ.String(), cause: err}
	}
	return nil
}

// match is the best key found for a field. Its exact name wins; without that,
// another letter case will do, as in encoding/json.
type match struct {
	raw   []byte
	exact bool
	count int
}

func (s *shape) decodeStruct(raw []byte, v reflect.Value) error {
	if raw[0] != '{' {
		return mismatch(raw, "an object")
	}
	var few [12]match
	matches := few[:]
	if len(s.fields) > len(few) {
		matches = make([]match, len(s.fields))
	}
	for key, value := range members(raw) {
		i, exact := s.lookUp(key)
		if i < 0 {
			continue
		}
		if m := &matches[i]; m.count > 0 && m.exact == exact {
			m.count++
		} else if !m.exact {
			*m = match{value, exact, 1}
		}
	}
	for i := range s.fields {
		f := &s.fields[i]
		if err := f.decode(matches[i], v); err != nil {
			return under(f.Name, err)
		}
	}
	return nil
}

func (s *shape) lookUp(key []byte) (index int, exact bool) {
	name, _ := unquote(key)
	for i := range s.fields {
		if s.fields[i].Name == string(name) {
			return i, true
		}
	}
	for i := range s.fields {
		if bytes.EqualFold([]byte(s.fields[i].Name), name) {
			return i, false
		}
	}
	return -1, false
}

func (f *field) decode(m match, parent reflect.Value) error {
	switch {
	case m.count > 1:
		return problemf("appears %d times", m.count)
	case m.count == 0 && f.Required:
		return problemf("is missing")
	case m.count == 0 || m.raw[0] == 'n' && !f.Required:
		return nil
	case f.quoted && m.raw[0] == '"':
		inner, _ := unquote(m.raw)
		if inner = bytes.TrimSpace(inner); !jsontext.Value(inner).IsValid(tolerant) {
			return problemf("is a string that does not hold a %s", f.Type)
		}
		m.raw = inner
	}
	return f.shape.decode(m.raw, parent.FieldByIndex(f.index))
}

func (s *shape) decodeList(raw []byte, v reflect.Value) error {
	if raw[0] != '[' {
		return mismatch(raw, "an array")
	}
	if s.kind == reflect.Slice {
		v.Set(reflect.MakeSlice(s.typ, 0, 0))
	}
	count := 0
	for i, element := range elements(raw) {
		// Growing as elements prove valid keeps a long, bad array cheap.
		if count++; s.kind == reflect.Slice {
			v.Grow(1)
			v.SetLen(count)
		} else if i >= v.Len() {
			continue
		}
		if err := s.elem.decode(element, v.Index(i)); err != nil {
			return under("["+strconv.Itoa(i)+"]", err)
		}
	}
	if count != v.Len() {
		return problemf("has %d elements, want %d", count, v.Len())
	}
	return nil
}

// anyKey stands for a map's key in a path: keys are data.
const anyKey = "[…]"

func (s *shape) decodeMap(raw []byte, v reflect.Value) error {
	if raw[0] != '{' {
		return mismatch(raw, "an object")
	}
	v.Set(reflect.MakeMap(s.typ))
	for quoted, value := range members(raw) {
		key, element := reflect.New(s.typ.Key()).Elem(), reflect.New(s.typ.Elem()).Elem()
		if !decodeKey(quoted, key) {
			return problemf("has a key that is not a valid %s", key.Type())
		}
		if v.MapIndex(key).IsValid() {
			return problemf(repeatedKey)
		}
		if err := s.elem.decode(value, element); err != nil {
			return under(anyKey, err)
		}
		v.SetMapIndex(key, element)
	}
	return nil
}

func decodeKey(quoted []byte, key reflect.Value) bool {
	text, ok := unquote(quoted)
	if !ok {
		return false
	}
	if u, own := reflect.TypeAssert[encoding.TextUnmarshaler](key.Addr()); own {
		return u.UnmarshalText(text) == nil
	}
	if key.Kind() == reflect.String {
		key.SetString(string(text))
		return true
	}
	return setInteger(string(text), key)
}

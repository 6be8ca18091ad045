package payload

import (
	"bytes"
	"encoding"
	"encoding/base64"
	"encoding/json"
	"maps"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"
)

// Encode returns value's JSON as encoding/json writes it, except that a nil
// slice or map is empty instead of null, and that HTML is not escaped. It
// refuses what Decode would refuse, or read differently.
func Encode(value any) ([]byte, error) {
	v := reflect.ValueOf(value)
	if !v.IsValid() {
		return nil, problemf("is nil")
	}
	s, err := shapeOf(v.Type())
	if err != nil {
		return nil, err
	}
	data, err := s.encode(make([]byte, 0, 128), v, 0)
	switch {
	case err != nil:
		return nil, err
	case len(data) > MaxSize:
		return nil, problemf("is %d bytes, want at most %d", len(data), MaxSize)
	case tooDeep(data):
		return nil, problemf("is nested more than %d levels deep", MaxDepth)
	case s.ownWriter:
		if err := Decode(data, reflect.New(s.typ).Interface()); err != nil {
			return nil, problemf("cannot be read back from what its MarshalJSON wrote: %v", err)
		}
	}
	return data, nil
}

// maxSteps stops a cycle. A level of JSON can take several steps, through pointers.
const maxSteps = 4 * MaxDepth

func errCycle() error { return problemf("is nested more than %d levels deep", MaxDepth) }

func (s *shape) encode(b []byte, v reflect.Value, steps int) ([]byte, error) {
	if steps++; steps > maxSteps {
		return nil, errCycle()
	}
	switch k := s.kind; {
	case s.ownWriter:
		return s.encodeOwn(b, v, steps)
	case s.isBytes:
		return append(base64.StdEncoding.AppendEncode(append(b, '"'), v.Bytes()), '"'), nil
	case k == reflect.Pointer && v.IsNil():
		return append(b, "null"...), nil
	case k == reflect.Pointer:
		return s.elem.encode(b, v.Elem(), steps)
	case k == reflect.Struct:
		return s.encodeStruct(b, v, steps)
	case k == reflect.Slice || k == reflect.Array:
		return s.encodeList(b, v, steps)
	case k == reflect.Map:
		return s.encodeMap(b, v, steps)
	default:
		return encodeScalar(b, v)
	}
}

func (s *shape) encodeOwn(b []byte, v reflect.Value, steps int) ([]byte, error) {
	if err := checkText(v, steps); err != nil {
		return nil, err
	}
	out, err := appendJSON(b, pointerTo(v).Interface())
	if err != nil {
		return nil, err
	}
	return out, s.checkNoneDropped(v, out[len(b):])
}

func encodeScalar(b []byte, v reflect.Value) ([]byte, error) {
	switch k := v.Kind(); {
	case isSigned(k):
		return strconv.AppendInt(b, v.Int(), 10), nil
	case isUnsigned(k):
		return strconv.AppendUint(b, v.Uint(), 10), nil
	case k == reflect.Bool:
		return strconv.AppendBool(b, v.Bool()), nil
	case k == reflect.String && !utf8.ValidString(v.String()):
		return nil, problemf(brokenText)
	case k == reflect.String:
		return appendString(b, v.String()), nil
	case math.IsNaN(v.Float()) || math.IsInf(v.Float(), 0):
		return nil, problemf("is %v, which JSON cannot hold", v.Float())
	default:
		return appendJSON(b, v.Interface())
	}
}

func (s *shape) encodeStruct(b []byte, v reflect.Value, steps int) ([]byte, error) {
	b = append(b, '{')
	for i := range s.fields {
		f := &s.fields[i]
		value := v.FieldByIndex(f.index)
		if f.omits(value) {
			continue
		}
		b = append(b, f.key...)
		start := len(b)
		var err error
		if b, err = f.shape.encode(b, value, steps); err != nil {
			return nil, under(f.Name, err)
		}
		if f.quoted && b[start] != 'n' {
			b = appendString(b[:start], string(b[start:]))
		}
		b = append(b, ',')
	}
	return closeWith(b, '}'), nil
}

func (s *shape) encodeList(b []byte, v reflect.Value, steps int) ([]byte, error) {
	b = append(b, '[')
	for i := range v.Len() {
		var err error
		if b, err = s.elem.encode(b, v.Index(i), steps); err != nil {
			return nil, under("["+strconv.Itoa(i)+"]", err)
		}
		b = append(b, ',')
	}
	return closeWith(b, ']'), nil
}

func (s *shape) encodeMap(b []byte, v reflect.Value, steps int) ([]byte, error) {
	values := make(map[string]reflect.Value, v.Len())
	for key, value := range v.Seq2() {
		name, ok := encodeKey(key)
		if _, repeated := values[name]; !ok || repeated || !utf8.ValidString(name) {
			return nil, problemf("has a key that cannot be written as distinct, valid UTF-8")
		}
		values[name] = value
	}
	b = append(b, '{')
	for _, name := range slices.Sorted(maps.Keys(values)) {
		var err error
		if b, err = s.elem.encode(append(appendString(b, name), ':'), values[name], steps); err != nil {
			return nil, under(anyKey, err)
		}
		b = append(b, ',')
	}
	return closeWith(b, '}'), nil
}

func encodeKey(key reflect.Value) (string, bool) {
	if key.Kind() == reflect.String {
		return key.String(), true
	}
	if m, own := reflect.TypeAssert[encoding.TextMarshaler](key); own {
		text, err := m.MarshalText()
		return string(text), err == nil
	}
	digits, err := encodeScalar(nil, key)
	return string(digits), err == nil
}

// closeWith ends an object or array, in place of the last element's comma.
func closeWith(b []byte, end byte) []byte {
	return append(bytes.TrimSuffix(b, []byte(",")), end)
}

func appendString(b []byte, s string) []byte {
	const hex = "0123456789abcdef"
	b = append(b, '"')
	start := 0
	for i := range len(s) {
		c := s[i]
		if c >= ' ' && c != '"' && c != '\\' {
			continue
		}
		b, start = append(b, s[start:i]...), i+1
		if short := strings.IndexByte("\"\\\b\f\n\r\t", c); short >= 0 {
			b = append(b, '\\', `"\bfnrt`[short])
		} else {
			b = append(b, '\\', 'u', '0', '0', hex[c>>4], hex[c&0xf])
		}
	}
	return append(append(b, s[start:]...), '"')
}

func appendJSON(b []byte, value any) ([]byte, error) {
	buffer := bytes.NewBuffer(b)
	encoder := json.NewEncoder(buffer)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		return nil, &problem{text: "cannot be written: " + err.Error(), cause: err}
	}
	out := bytes.TrimSuffix(buffer.Bytes(), []byte("\n"))
	if !textIntact(out[len(b):]) {
		return nil, problemf(brokenText)
	}
	return out, nil
}

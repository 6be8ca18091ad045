package payload

import (
	"bytes"
	"iter"
	"sync"
	"unicode/utf8"

	jsonv2 "github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

// Member is one field of a JSON object. Value shares the object's memory.
type Member struct {
	Name  string
	Value []byte
}

// Members splits a JSON object into its fields, in their order. Its errors are those of Decode.
func Members(data []byte) ([]Member, error) {
	raw, err := wellFormed(data)
	if err != nil {
		return nil, err
	}
	if raw[0] != '{' {
		return nil, mismatch(raw, "an object")
	}
	var all []Member
	for key, value := range members(raw) {
		name, _ := unquote(key) // broken text is no field's name
		all = append(all, Member{string(name), value})
	}
	return all, nil
}

// Text returns the text of a JSON string. It reports false for anything else, and for broken
// text, which encoding/json would mend so that different strings become one.
func Text(raw []byte) (string, bool) {
	text, err := jsontext.AppendUnquote(nil, raw)
	if err != nil {
		return "", false
	}
	return string(text), true
}

// unquote is Text for a well-formed string. The result may share raw's memory.
func unquote(raw []byte) ([]byte, bool) {
	if bytes.IndexByte(raw, '\\') < 0 && utf8.Valid(raw) {
		return raw[1 : len(raw)-1], true
	}
	text, ok := Text(raw)
	return []byte(text), ok
}

// tolerant lets a repeated key and broken text through the tokeniser. They are harmless in a
// field that is ignored, and in any other the error has to name the field.
var tolerant = jsonv2.JoinOptions(jsontext.AllowDuplicateNames(true), jsontext.AllowInvalidUTF8(true))

type tokeniser struct {
	input bytes.Buffer
	jsontext.Decoder
}

var tokenisers = sync.Pool{New: func() any { return new(tokeniser) }}

// elements yields what a well-formed array holds, or an object's keys and values in turn.
func elements(raw []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		t, _ := tokenisers.Get().(*tokeniser)
		defer tokenisers.Put(t)
		t.input = *bytes.NewBuffer(raw)
		t.Reset(&t.input, tolerant)
		_, _ = t.ReadToken() // the opening bracket
		for i := 0; t.PeekKind() != '}' && t.PeekKind() != ']'; i++ {
			value, err := t.ReadValue()
			end := int(t.InputOffset())
			if err != nil || !yield(i, raw[end-len(value):end]) {
				return
			}
		}
	}
}

// members yields a well-formed object's keys, still quoted, and its values.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		var key []byte
		for i, element := range elements(object) {
			if i%2 == 0 {
				key = element
			} else if !yield(key, element) {
				return
			}
		}
	}
}

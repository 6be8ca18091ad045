package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

// wellFormed checks size, nesting and syntax, and returns the bare value.
func wellFormed(data []byte) ([]byte, error) {
	if len(data) > MaxSize {
		return nil, problemf("is %d bytes, want at most %d", len(data), MaxSize)
	}
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	value := bytes.Trim(data, " \t\r\n")
	switch {
	case len(value) == 0:
		return nil, problemf("is empty")
	case tooDeep(value):
		return nil, errTooDeep()
	case jsontext.Value(value).IsValid(tolerant):
		return value, nil
	case len(value) > 1 && (value[0] == 0 || value[1] == 0 || value[0] >= 0xfe && value[1] >= 0xfe):
		return nil, problemf("is not JSON in UTF-8 (is it UTF-16, or binary?)")
	}
	return nil, problemf("%s", SyntaxProblem(data))
}

// SyntaxProblem says why data is not JSON, in words that follow its name. It knows the usual
// causes; encoding/json's message would quote the data.
func SyntaxProblem(data []byte) string {
	syntax, ok := errors.AsType[*json.SyntaxError](json.Unmarshal(data, new(struct{})))
	if !ok || syntax.Offset == 0 {
		return "is not valid JSON"
	}
	before, c := bytes.TrimSpace(data[:syntax.Offset-1]), data[syntax.Offset-1]
	cause := "an unexpected character"
	switch {
	case strings.HasPrefix(syntax.Error(), "unexpected end"):
		cause = "it is cut short"
	case strings.HasSuffix(syntax.Error(), "in string literal"):
		cause = "an unescaped control character"
	case (c == '}' || c == ']') && bytes.HasSuffix(before, []byte(",")):
		cause = "a trailing comma"
	case c == '/' || c == '#':
		cause = "a comment"
	case bytes.HasPrefix(data[syntax.Offset-1:], []byte("NaN")) || bytes.HasPrefix(data[syntax.Offset-1:], []byte("Infinity")):
		cause = "NaN or Infinity, which JSON has no number for"
	case c == '\'':
		cause = "single quotes, as Python's str writes them"
	case json.Valid(before):
		cause = "more follows the value"
	}
	return fmt.Sprintf("is not valid JSON (at byte %d of %d): %s", syntax.Offset, len(data), cause)
}

func tooDeep(data []byte) bool {
	if bytes.Count(data, []byte("{"))+bytes.Count(data, []byte("[")) <= MaxDepth {
		return false
	}
	tokens := jsontext.NewDecoder(bytes.NewBuffer(data), tolerant)
	for tokens.StackDepth() <= MaxDepth {
		if _, err := tokens.ReadToken(); err != nil {
			return false
		}
	}
	return true
}

func errTooDeep() error { return problemf("is nested more than %d levels deep", MaxDepth) }

// kindOf names a value's kind for an error.
func kindOf(raw []byte) string {
	switch raw[0] {
	case '{':
		return "an object"
	case '[':
		return "an array"
	case '"':
		return "a string"
	case 't', 'f':
		return "a boolean"
	case 'n':
		return "null"
	default:
		return "a number"
	}
}

func mismatch(raw []byte, want string) error { return problemf("is %s, want %s", kindOf(raw), want) }

package payload

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"iter"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"
)

// wellFormed checks size, nesting and syntax, and returns the bare value. The
// other functions of this file rely on it, and check nothing.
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
		return nil, problemf("is nested more than %d levels deep", MaxDepth)
	case json.Valid(value):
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
	depth := 0
	for i := 0; i < len(data) && depth <= MaxDepth; i++ {
		switch data[i] {
		case '"':
			i = stringEnd(data, i) - 1
		case '{', '[':
			depth++
		case '}', ']':
			depth--
		}
	}
	return depth > MaxDepth
}

// stringEnd returns the index after the string that starts at i.
func stringEnd(data []byte, i int) int {
	for i++; i < len(data); i++ {
		switch data[i] {
		case '\\':
			i++
		case '"':
			return i + 1
		}
	}
	return len(data)
}

// valueEnd returns the index after the value that starts at i, inside an object or array.
func valueEnd(data []byte, i int) int {
	for depth := 0; ; i++ {
		switch c := data[i]; {
		case c == '"':
			i = stringEnd(data, i) - 1
		case c == '{' || c == '[':
			depth++
		case depth == 0 && (c == ',' || c == '}' || c == ']' || c <= ' '):
			return i
		case c == '}' || c == ']':
			depth--
		}
	}
}

// skipGap skips white space and separators.
func skipGap(data []byte, i int) int {
	for data[i] <= ' ' || data[i] == ',' || data[i] == ':' {
		i++
	}
	return i
}

// members yields an object's keys, still quoted, and its values.
func members(object []byte) iter.Seq2[[]byte, []byte] {
	return func(yield func(key, value []byte) bool) {
		for i := skipGap(object, 1); object[i] != '}'; {
			keyEnd := stringEnd(object, i)
			start := skipGap(object, keyEnd)
			end := valueEnd(object, start)
			if !yield(object[i:keyEnd], object[start:end]) {
				return
			}
			i = skipGap(object, end)
		}
	}
}

func elements(array []byte) iter.Seq2[int, []byte] {
	return func(yield func(int, []byte) bool) {
		for n, i := 0, skipGap(array, 1); array[i] != ']'; n++ {
			end := valueEnd(array, i)
			if !yield(n, array[i:end]) {
				return
			}
			i = skipGap(array, end)
		}
	}
}

// unquote returns a string's text, which may share raw's memory. It fails for
// invalid UTF-8 and for half a surrogate pair.
func unquote(raw []byte) ([]byte, bool) {
	raw = raw[1 : len(raw)-1]
	if !utf8.Valid(raw) {
		return nil, false
	}
	if bytes.IndexByte(raw, '\\') < 0 {
		return raw, true
	}
	text := make([]byte, 0, len(raw))
	for {
		plain, rest, found := bytes.Cut(raw, []byte(`\`))
		if text = append(text, plain...); !found {
			return text, true
		}
		if rest[0] != 'u' {
			text, raw = append(text, unescaped[rest[0]]), rest[1:]
			continue
		}
		r := hexRune(rest[1:5])
		if raw = rest[5:]; utf16.IsSurrogate(r) {
			if !bytes.HasPrefix(raw, []byte(`\u`)) {
				return nil, false
			}
			if r, raw = utf16.DecodeRune(r, hexRune(raw[2:6])), raw[6:]; r == utf8.RuneError {
				return nil, false
			}
		}
		text = utf8.AppendRune(text, r)
	}
}

var unescaped = [128]byte{'"': '"', '\\': '\\', '/': '/', 'b': '\b', 'f': '\f', 'n': '\n', 'r': '\r', 't': '\t'}

func hexRune(digits []byte) rune {
	n, _ := strconv.ParseInt(string(digits), 16, 32)
	return rune(n)
}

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

// Package names says what text can be an id or a name: of an event, an aggregate, a type,
// a service or a group. Such text fits a header, a Postgres index and a line of a log.
package names

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// MaxBytes is the length of the longest id or name.
const MaxBytes = 255

// RepeatSeparator lets a map hold a header name that a record repeats: the last value is
// stored under the name, and each earlier one under the name, this separator and its index.
const RepeatSeparator = "\x00#"

// Problem says why text cannot be an id, in words that follow a field's name, or returns "".
func Problem(text string) string {
	switch {
	case len(text) > MaxBytes:
		return fmt.Sprintf("is %d bytes, want at most %d", len(text), MaxBytes)
	case !utf8.ValidString(text):
		return "is not valid UTF-8"
	case strings.ContainsFunc(text, unicode.IsControl):
		return "contains a control character"
	}
	return ""
}

// Check checks the name in a field of a configuration. Unlike an id it has no outer spaces,
// which a reader of headers would drop.
func Check(field, name string) error {
	if name == "" {
		return fmt.Errorf("%s is empty", field)
	}
	if Problem(name) != "" || name != strings.TrimSpace(name) {
		return fmt.Errorf("%s is %.40q, want at most %d bytes of text with no control characters or outer spaces", field, name, MaxBytes)
	}
	return nil
}

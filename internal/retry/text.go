package retry

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kazmaps/eventkit/internal/wire/tokens"
)

const maxCause = 160

// particulars are what differs between two failures of one kind: quoted text, and
// words that hold a digit. An SQLSTATE, a status and the name of a database object
// or a field are matched first, so that they can be kept.
var (
	kept        = regexp.MustCompile(`SQLSTATE \w{5}|\b(?:status|version) \d{1,3}\b|\b(?:relation|table|column|constraint|schema|field) "[\w.]{1,63}"`)
	particulars = regexp.MustCompile(kept.String() + `|"[^"]*"|[\w.:/+=-]*\d[\w/+=-]*`)
)

// Cause reduces an error's text to one printable line that like failures share. It
// leaves out the payloads' tokens.
func Cause(text string, payloads ...[]byte) string {
	text = tokens.In(payloads...).Replace(text, "…")
	line, _, _ := strings.Cut(Clip(text, 8*maxCause), "\n")
	line = particulars.ReplaceAllStringFunc(Printable(line), func(match string) string {
		if kept.FindString(match) == match {
			return match
		}
		return "…"
	})
	return Clip(line, maxCause)
}

// Printable replaces invalid UTF-8 and control characters.
func Printable(text string) string {
	return strings.Map(func(r rune) rune {
		switch {
		case r == '\n' || r == '\t':
			return ' '
		case unicode.IsControl(r):
			return utf8.RuneError
		}
		return r
	}, text)
}

// Clip returns at most limit bytes of text, without splitting a character.
func Clip(text string, limit int) string {
	if len(text) <= limit {
		return text
	}
	end := limit
	for end > max(0, limit-utf8.UTFMax+1) && !utf8.RuneStart(text[end]) {
		end--
	}
	return text[:end]
}

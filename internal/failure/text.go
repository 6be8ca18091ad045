package failure

import (
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

const maxCause = 160

// particulars are what differs between two failures of one kind: quoted text, and
// words that hold a digit. An SQLSTATE is matched first so that it can be kept.
var particulars = regexp.MustCompile(`SQLSTATE \w{5}|"[^"]*"|[\w.:/+=-]*\d[\w/+=-]*`)

// Cause reduces an error's text to one printable line that like failures share.
func Cause(text string) string {
	line, _, _ := strings.Cut(Clip(text, 8*maxCause), "\n")
	line = particulars.ReplaceAllStringFunc(Printable(line), func(match string) string {
		if strings.HasPrefix(match, "SQLSTATE ") {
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

// Package tokens finds the tokens of a payload, and hides them in text that quotes them.
//
// The SQL functions payload_tokens and listable do the same for the views, and a test
// holds the two to one result.
package tokens

import (
	"maps"
	"regexp"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
)

const (
	shortest    = 4  // a shorter piece of a token is not hidden
	distinctive = 6  // from this length, a piece is also found inside a longer word
	fragment    = 8  // from this length, a word that is part of a piece is hidden
	head        = 16 // this much of a piece tells it from ids of the same moment
	// maxCompared bounds the work for each word. Further pieces are found only whole.
	maxCompared = 200
)

var (
	// The payload need not be valid JSON, and may be cut short.
	field  = regexp.MustCompile(`(?is)token([\w-]*)"\s*:\s*(\[(?:"(?:[^"\\]|\\.)*(?:"|$)|[^]"])*|"(?:[^"\\]|\\.)*)`)
	quoted = regexp.MustCompile(`(?s)"((?:[^"\\]|\\.)*)"?`)
	// sameThing is what may follow "token" in the name of a field that holds one.
	sameThing = regexp.MustCompile(`(?i)^s?[_-]?(?:v?\d*|value|secret|string|str|key|hash|data|raw|list|old|new)s?$`)
	separator = regexp.MustCompile(`\\u....|\\.|[^\w-]`)
	// Escapes come first, so that they are not taken for the start of the next word.
	word = regexp.MustCompile(`%[0-9A-F]{2}|\\u[0-9a-fA-F]{4}|\\[nrt]|[\w-]+(?:\.\.\.|…)?`)

	plain  = regexp.MustCompile(`^[A-Za-z][a-z]{0,10}$`)
	prose  = regexp.MustCompile(`^[A-Za-z][a-z_-]*$`)
	random = regexp.MustCompile(`\d|[a-z][A-Z]{2}`)
)

// Set is the secret pieces of some tokens, each a run of letters, digits, - and _, so that
// a token is found however it was quoted or escaped. The zero value hides nothing.
type Set struct {
	pieces map[string]bool
	// compared are the pieces that can be told from ordinary text when they are not a whole word.
	compared []string
}

// In returns the tokens of the payloads: the values of fields such as token, push_tokens
// and tokenValue. A field such as token_type describes a token, and counts only if its
// value looks random.
func In(payloads ...[]byte) Set {
	s := Set{pieces: map[string]bool{}}
	for _, payload := range payloads {
		for _, f := range field.FindAllSubmatch(payload, -1) {
			// In a list of objects, names and other values stand beside the tokens.
			objects := strings.HasPrefix(strings.TrimLeft(string(f[2]), "[ \t\r\n"), "{")
			for _, value := range quoted.FindAllSubmatch(f[2], -1) {
				for _, piece := range secretPieces(string(value[1]), sameThing.Match(f[1]) && !objects) {
					s.pieces[piece] = true
				}
			}
		}
	}
	for _, piece := range slices.Sorted(maps.Keys(s.pieces)) {
		if len(piece) >= distinctive && !plain.MatchString(piece) && len(s.compared) < maxCompared {
			s.compared = append(s.compared, piece)
		}
	}
	return s
}

func secretPieces(value string, isToken bool) []string {
	pieces := slices.DeleteFunc(separator.Split(value, -1), func(piece string) bool {
		return len(piece) < shortest || !isToken && (len(piece) < head || !random.MatchString(piece))
	})
	// "Bearer" and "https" are no secret, unless the token has nothing but such words.
	if others := slices.DeleteFunc(slices.Clone(pieces), plain.MatchString); len(others) > 0 {
		return others
	}
	return pieces
}

// Empty reports whether there is nothing to hide.
func (s Set) Empty() bool { return len(s.pieces) == 0 }

// Hide returns text with *** where it quotes a token, whole or in part.
func (s Set) Hide(text string) string { return s.Replace(text, "***") }

// Replace is Hide with another mark.
func (s Set) Replace(text, mark string) string {
	if s.Empty() {
		return text
	}
	return word.ReplaceAllStringFunc(text, func(match string) string {
		w := strings.TrimRight(match, ".…")
		ellipsis := match[len(w):]
		if at := s.find(w, ellipsis != ""); at >= 0 {
			return w[:at] + mark + ellipsis
		}
		return match
	})
}

// find returns where in a word a token begins, or -1.
func (s Set) find(w string, cutShort bool) int {
	if s.pieces[w] {
		return 0
	}
	// "customer" is not a part of the token customer_9f8e7d, but "customer..." is.
	mayBePart := len(w) >= fragment && (cutShort || !prose.MatchString(w))
	first := -1
	for _, piece := range s.compared {
		if mayBePart && strings.Contains(piece, w) {
			return 0
		}
		if at := strings.Index(w, piece[:min(head, len(piece))]); at >= 0 && (first < 0 || at < first) {
			first = at
		}
	}
	return first
}

// Record returns a copy of r with the tokens hidden in its key, its value and its headers.
func (s Set) Record(r envelope.Record) envelope.Record {
	if s.Empty() {
		return r
	}
	r.Key = []byte(s.Hide(string(r.Key)))
	r.Value = []byte(s.Hide(string(r.Value)))
	r.Headers = maps.Clone(r.Headers)
	for name, value := range r.Headers {
		r.Headers[name] = s.Hide(value)
	}
	return r
}

package retry

import (
	"net/http"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/kazmaps/eventkit/internal/wire/tokens"
)

const (
	maxCause = 200
	gap      = "…"
)

// Cause reduces an error's text to one printable line that like failures share.
//
// It keeps what tells a person that two failures differ: the words, a status or an error
// code, the host that was called, and the name of a database object. It leaves out what
// belongs to one event: quoted text, addresses, paths, words with a digit, and the
// payloads' tokens.
func Cause(text string, payloads ...[]byte) string {
	var parts []string
	// What follows an empty line is a stack or a dump.
	paragraph, _, _ := strings.Cut(strings.TrimSpace(tokens.In(payloads...).Replace(Clip(text, 10*maxCause), gap)), "\n\n")
	for line := range strings.Lines(paragraph) {
		line = strings.TrimLeft(strings.TrimSpace(line), "*- ")
		if strings.Contains(line, " occurred:") {
			line = strings.TrimSpace(errorCount.ReplaceAllString(line, ""))
		}
		if line = generalise(Printable(line)); line != "" && !slices.Contains(parts, line) {
			parts = append(parts, line)
		}
	}
	// Errors that were gathered from concurrent calls come in any order.
	intro := ""
	if len(parts) > 1 && strings.HasSuffix(parts[0], ":") {
		intro, parts = parts[0]+" ", parts[1:]
	}
	slices.Sort(parts)
	return shorten(intro + strings.Join(parts, "; "))
}

// shorten keeps the end too, which is where a wrapped error has its root.
func shorten(line string) string {
	if len(line) <= maxCause {
		return line
	}
	tail := len(line) - maxCause/2 + len(gap)
	for !utf8.RuneStart(line[tail]) {
		tail++
	}
	return Clip(line, maxCause/2) + gap + line[tail:]
}

var (
	errorCount = regexp.MustCompile(`\b\d+ errors? occurred:`)
	gaps       = regexp.MustCompile(gap + `(?:[ ,;]*` + gap + `)+`)
	urlHost    = regexp.MustCompile(`^([a-zA-Z][\w+.-]*://)(?:[^/?#]*@)?([^/?#\s]*)`)
	objectName = regexp.MustCompile(`^[\w.]{1,63}$`)
	// A host has a port, or a name that no file has.
	host = regexp.MustCompile(`^(?:(?:\d+(?:\.\d+){3}|[a-z][a-z\d-]*(?:\.[a-z\d-]+)+):\d{2,5}|` +
		`(?:[a-z\d-]+\.)+(?:com|net|org|io|dev|cloud|kz|ru|internal|local|svc|example|test))$`)
	// These words have a digit, and yet name no event.
	term = regexp.MustCompile(`^(?i:x509|s3|ec2|h2|http2|http/[\d.]+|oauth2|utf-?8|base64|sha\d{1,3}|md5|ipv[46]|(?:tcp|udp)[46]|(?:u?int|float)(?:8|16|32|64))$`)
)

// generalise replaces the particulars of one line, word by word.
func generalise(line string) string {
	var (
		out    strings.Builder
		before [2]string // the last two words, the nearer first
	)
	for line != "" {
		if inside, rest, ok := cutQuoted(line); ok {
			out.WriteString(generalQuote(line[:1], inside, before[0]))
			before = [2]string{}
			line = rest
			continue
		}
		word := leadingWord(line)
		if word == "" {
			_, size := utf8.DecodeRuneInString(line)
			out.WriteString(line[:size])
			line = line[size:]
			continue
		}
		line = line[len(word):]
		out.WriteString(generalWord(word, before, line))
		before = [2]string{strings.ToLower(word), before[0]}
	}
	if strings.Count(out.String(), gap) < 2 {
		return out.String()
	}
	return gaps.ReplaceAllString(out.String(), gap) // a list of any length
}

// cutQuoted takes quoted text off the start of a line. An apostrophe is a part of its word,
// and so never comes here.
func cutQuoted(line string) (inside, rest string, ok bool) {
	quote := line[0]
	if quote != '"' && quote != '\'' && quote != '`' {
		return "", "", false
	}
	for i := 1; i < len(line); i++ {
		switch line[i] {
		case '\\':
			i++
		case quote:
			return line[1:i], line[i+1:], true
		}
	}
	return "", "", false
}

func generalQuote(quote, inside, before string) string {
	switch before {
	case "relation", "table", "column", "constraint", "schema", "field", "function", "index", "database", "template", "topic":
		if objectName.MatchString(inside) {
			return quote + inside + quote
		}
	}
	if strings.Contains(inside, "://") {
		if m := urlHost.FindStringSubmatch(inside); m != nil {
			return m[1] + m[2]
		}
	}
	return gap
}

// leadingWord returns the word, number, address or URL with which a line begins.
func leadingWord(line string) string {
	joins := "_.:/+-@%'"
	for i, r := range line {
		if r == ':' && strings.HasPrefix(line[i:], "://") {
			joins += "?&=#~[]"
		}
		if !unicode.IsLetter(r) && !unicode.IsDigit(r) && !unicode.IsMark(r) && !strings.ContainsRune(joins, r) {
			line = line[:i]
			break
		}
	}
	return strings.TrimRight(line, ".:'")
}

func generalWord(word string, before [2]string, rest string) string {
	if strings.Contains(word, "://") {
		if m := urlHost.FindStringSubmatch(word); m != nil {
			return m[1] + m[2]
		}
	}
	switch {
	case strings.Contains(word[1:], "@"), len(word) > 1 && word[0] == '@', word[0] == '/' && len(word) > 1:
		return gap
	case !strings.ContainsAny(word, "0123456789"):
		// A path or an object's key, but not "i/o" or "application/json".
		if strings.Count(word, "/") > 1 || strings.Contains(word, "/") && strings.Contains(word, ".") {
			return gap
		}
		return word
	case strings.HasPrefix(rest, ">"):
		return gap // the local end of a connection, in "a->b"
	case isCode(word, before, rest), term.MatchString(word), host.MatchString(word):
		return word
	}
	switch before[0] {
	case "tcp", "udp", "lookup", "host":
		return word
	}
	if name, code, ok := strings.Cut(word, ":"); ok && isCode(code, [2]string{strings.ToLower(name), before[0]}, rest) {
		return word
	}
	return gap
}

// isCode reports whether a word is a status or an error's number.
func isCode(word string, before [2]string, rest string) bool {
	if before[0] == "sqlstate" {
		return len(word) == 5
	}
	n, err := strconv.Atoi(word)
	if err != nil {
		return false
	}
	status := http.StatusText(n)
	switch before[0] {
	case "status", "statuscode", "status_code", "version", "errno":
		return len(word) <= 3
	case "code":
		// A longer one may be a customer's.
		return len(word) <= 3 || len(word) <= 6 && before[1] == "error"
	case "error", "errorcode", "error_code":
		return len(word) <= 5
	case "http", "http/1.0", "http/1.1", "http/2", "http/2.0", "smtp", "answered", "returned", "responded", "response", "replied", "got", "with":
		if len(word) == 3 && n >= 300 && n < 600 {
			return status != "" || strings.HasPrefix(before[0], "http") || before[0] == "smtp"
		}
	}
	// "503 Service Unavailable", and a mail server's "550 5.1.1".
	rest = strings.TrimLeft(rest, " :(")
	return status != "" && strings.HasPrefix(rest, status) || len(word) == 3 && n >= 400 && strings.HasPrefix(rest, word[:1]+".")
}

// Package order reads and writes the headers that give the order of an aggregate's events.
package order

import (
	"cmp"
	"errors"
	"fmt"
	"net/url"
	"slices"
	"strconv"
	"strings"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/wire/names"
)

// MaxEntries bounds an After header: one entry for each event type of an aggregate.
const MaxEntries = 1000

// Position is an event's place in its outbox. The zero value means unknown.
type Position struct {
	Outbox string
	Row    int64
}

// String returns the value of the Position header.
func (p Position) String() string {
	return p.Outbox + ":" + strconv.FormatInt(p.Row, 10)
}

// ParsePosition reads a Position header. An empty one is the zero Position.
func ParsePosition(header string) (Position, error) {
	if header == "" {
		return Position{}, nil
	}
	outbox, digits, _ := strings.Cut(header, ":")
	row, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || row <= 0 || !storable(outbox) {
		return Position{}, errors.New("header Position is not <outbox>:<positive number>")
	}
	return Position{Outbox: outbox, Row: row}, nil
}

// Entry names the latest earlier event of one type.
type Entry struct {
	Type, ID, Topic string
}

// FormatAfter returns the value of the After header. An empty Topic means the Type.
func FormatAfter(entries []Entry) string {
	parts := make([]string, 0, len(entries))
	for _, e := range slices.SortedFunc(slices.Values(entries), func(a, b Entry) int { return cmp.Compare(a.Type, b.Type) }) {
		part := url.QueryEscape(e.Type) + "=" + url.QueryEscape(e.ID)
		if e.Topic != "" && e.Topic != e.Type {
			part += "@" + url.QueryEscape(e.Topic)
		}
		parts = append(parts, part)
	}
	return strings.Join(parts, "&")
}

// ParseAfter reads an After header. Every entry that it returns has a Topic.
func ParseAfter(header string) ([]Entry, error) {
	if header == "" {
		return nil, nil
	}
	count := strings.Count(header, "&") + 1
	if count > MaxEntries {
		return nil, fmt.Errorf("header After has %d entries, want at most %d", count, MaxEntries)
	}
	entries := make([]Entry, 0, count)
	for part := range strings.SplitSeq(header, "&") {
		eventType, rest, _ := strings.Cut(part, "=")
		id, topic, hasTopic := strings.Cut(rest, "@")
		if !hasTopic {
			topic = eventType
		}
		e := Entry{Type: unescape(eventType), ID: unescape(id), Topic: unescape(topic)}
		if !storable(e.Type) || !storable(e.ID) || !storable(e.Topic) {
			return nil, fmt.Errorf("header After: entry %d is not <type>=<event id>[@<topic>]", len(entries)+1)
		}
		entries = append(entries, e)
	}
	return entries, nil
}

// unescape returns "" for a broken escape.
func unescape(part string) string {
	text, err := url.QueryUnescape(part)
	if err != nil {
		return ""
	}
	return text
}

func storable(text string) bool { return text != "" && names.Problem(text) == "" }

// ParseVersions returns the major versions in a Schema-Versions header, leaving out what is none.
func ParseVersions(header string) []int {
	if header == "" {
		return nil
	}
	var majors []int
	for version := range strings.SplitSeq(header, ",") {
		if major, err := envelope.Major(strings.TrimSpace(version)); err == nil {
			majors = append(majors, major)
		}
	}
	return majors
}

package route

import (
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/topics"
)

// IsPattern reports whether a raw handler's Topic is a prefix and a star, such as "booking.*".
func IsPattern(name string) bool { return strings.HasSuffix(name, "*") }

// Matches reports whether a topic is the one named, or fits the pattern. No pattern takes
// dead letters, or one of the broker's own topics.
func Matches(name, topic string) bool {
	prefix, isPattern := strings.CutSuffix(name, "*")
	if !isPattern {
		return name == topic
	}
	return strings.HasPrefix(topic, prefix) && !topics.IsDLQ(topic) && !strings.HasPrefix(topic, "__")
}

// Expand replaces the patterns among names with the existing topics that fit them.
func Expand(names, existing []string) []string {
	var found []string
	for _, name := range names {
		if !IsPattern(name) {
			found = append(found, name)
			continue
		}
		for _, topic := range existing {
			if Matches(name, topic) {
				found = append(found, topic)
			}
		}
	}
	slices.Sort(found)
	return slices.Compact(found)
}

// RawFor returns the raw handler that takes a topic: the one that names it, or else the
// one with the longest pattern that fits.
func (s *Set) RawFor(topic string) (best Key, found bool) {
	if s.Has(Raw(topic)) {
		return Raw(topic), true
	}
	for _, h := range s.handlers {
		if h.Type == AnyType && Matches(h.Topic, topic) && len(h.Topic) > len(best.Topic) {
			best, found = h.Key, true
		}
	}
	return best, found
}

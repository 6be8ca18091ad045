package topics

import (
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
)

const (
	dlqSuffix = ".dlq"
	maxLength = 249
)

// Name returns kazmaps.<service>.<entity>.<action>. It checks nothing, so that
// it can be used in a Spec: see [ValidateNew].
func Name(service, entity, action string) string {
	return "kazmaps." + service + "." + entity + "." + action
}

// Versioned returns the name of a redesigned topic: name.v2 for version 2.
func Versioned(name string, version int) string {
	return name + ".v" + strconv.Itoa(version)
}

// DLQ returns the name of a topic's dead-letter topic.
func DLQ(name string) string { return name + dlqSuffix }

// IsDLQ reports whether name is that of a dead-letter topic.
func IsDLQ(name string) bool { return strings.HasSuffix(name, dlqSuffix) }

// Validate checks that Kafka accepts the name, and that of its dead-letter topic.
func Validate(name string) error {
	limit := maxLength
	if !IsDLQ(name) {
		limit -= len(dlqSuffix)
	}
	switch {
	case name == "":
		return errors.New("topic name is empty")
	case name == "." || name == "..":
		return fmt.Errorf("topic name %q is reserved by Kafka", name)
	case len(name) > limit:
		return fmt.Errorf("topic name %.40q… is %d bytes, want at most %d (Kafka allows %d, with %q)",
			name, len(name), limit, maxLength, dlqSuffix)
	}
	for _, r := range name {
		if !legal(r) {
			return fmt.Errorf("topic name %q contains %q, want only A-Z, a-z, 0-9, '.', '_' and '-'", name, r)
		}
	}
	return nil
}

func legal(r rune) bool {
	return 'a' <= r && r <= 'z' || 'A' <= r && r <= 'Z' || '0' <= r && r <= '9' || r == '.' || r == '_' || r == '-'
}

// Collide reports whether Kafka refuses to hold both names, because they differ
// only in '.' against '_'.
func Collide(a, b string) bool {
	return a != b && strings.ReplaceAll(a, ".", "_") == strings.ReplaceAll(b, ".", "_")
}

var convention = regexp.MustCompile(`^kazmaps(\.[a-z][a-z0-9]*([_-][a-z0-9]+)*){3}(\.v([2-9]|[1-9][0-9]+))?$`)

// ValidateNew checks that a name is valid and has the form required of new
// topics: kazmaps.<service>.<entity>.<action> in lower case, with an optional
// version from .v2 on. Number and tense are left to review.
func ValidateNew(name string) error {
	if err := Validate(name); err != nil {
		return err
	}
	if !convention.MatchString(name) || IsDLQ(name) {
		return fmt.Errorf("topic name %q is not kazmaps.<service>.<entity>.<action>[.v2] in lower case", name)
	}
	return nil
}

package admin

import (
	"fmt"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/admin/display"
)

// DefaultMaxAge is how long an event may be under way before it needs a person. It
// is above the time that the default retries take.
const DefaultMaxAge = 5 * time.Minute

// Problem is something that needs a person. Its JSON is eventctl's.
type Problem struct {
	// Code is one of rejected, no-relay, outbox-slow, dead-letters, unserved, parked-long and no-broker.
	Code    string `json:"code"`
	Service string `json:"service,omitempty"`
	Group   string `json:"group,omitempty"`
	Text    string `json:"text"`
	// Advice is the next step, usually a command.
	Advice string `json:"advice"`
}

// Problems lists what needs a person.
func (st Status) Problems(maxAge time.Duration) []Problem {
	var problems []Problem
	for _, o := range st.Outboxes {
		add := func(code, advice, format string, args ...any) {
			problems = append(problems, Problem{Code: code, Service: o.Service, Text: fmt.Sprintf(format, args...), Advice: advice})
		}
		list := "eventctl outbox list --service " + word(o.Service)
		if o.Rejected > 0 {
			add("rejected", list+" --failed", "Kafka rejects %s of service %s", display.Count(o.Rejected, "outbox row"), o.Service)
		}
		switch {
		case o.Depth > 0 && o.Relay == "":
			add("no-relay", "start a replica that runs Relay", "service %s has %s and no relay", o.Service, display.Count(o.Depth, "pending event"))
		case o.OldestAge > maxAge && o.Rejected == 0:
			add("outbox-slow", list, "the oldest event of service %s has been pending for %s", o.Service, display.Age(o.OldestAge))
		}
	}
	for _, g := range st.Groups {
		add := func(code, advice, format string, args ...any) {
			problems = append(problems, Problem{Code: code, Group: g.Group, Text: fmt.Sprintf(format, args...), Advice: advice})
		}
		list := "eventctl dlq list --group " + word(g.Group)
		switch {
		case g.Dead > 0:
			add("dead-letters", list, "group %s has %s", g.Group, display.Count(g.Dead, "dead letter"))
		case g.Oldest > maxAge:
			add("parked-long", list+" --state all", "group %s has had an event parked for %s", g.Group, display.Age(g.Oldest))
		}
		if len(g.Unserved) > 0 {
			add("unserved", "start one, or see eventctl group unregister --help", "no live replica of group %s handles %s", g.Group, names(g.Unserved))
		}
		if g.LagErr != nil {
			add("no-broker", "check Kafka", "the lag of group %s is unknown: %v", g.Group, g.LagErr)
		}
	}
	return problems
}

func names(handlers []Handler) string {
	const most = 3
	var all []string
	for _, h := range handlers[:min(most, len(handlers))] {
		all = append(all, h.Name())
	}
	if len(handlers) > most {
		return fmt.Sprintf("%s and %d more", strings.Join(all, ", "), len(handlers)-most)
	}
	return strings.Join(all, ", ")
}

// word quotes a name for a shell, if it needs that.
func word(name string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-:/"
	if strings.Trim(name, plain) == "" {
		return name
	}
	return "'" + strings.ReplaceAll(name, "'", `'\''`) + "'"
}

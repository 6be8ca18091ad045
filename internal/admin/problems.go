package admin

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/admin/display"
)

// DefaultMaxAge is how long an event may be under way before it needs a person. It
// is above the time that the default retries take.
const DefaultMaxAge = 5 * time.Minute

// scheduleSlack is far more than a relay takes to move a due event into the outbox.
const scheduleSlack = time.Minute

// Problem is something that needs a person. Its JSON is eventctl's.
type Problem struct {
	// Code is rejected, no-relay, outbox-slow or schedule-overdue for a service. For a group it is
	// dead-letters, lost-records, crash-loop, unserved, outage, parked-long, lag, copies-failing or no-broker.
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
			add("no-relay", "start a replica that runs Relay; "+list+" shows what waits", "service %s has %s and no relay", o.Service, display.Count(o.Depth, "pending event"))
		case o.OldestAge > maxAge && o.Rejected == 0:
			add("outbox-slow", list, "the oldest event of service %s has been pending for %s", o.Service, display.Age(o.OldestAge))
		}
		if o.Overdue > scheduleSlack {
			add("schedule-overdue", "start a replica that runs Relay, or read its log; "+list+" --scheduled",
				"a scheduled event of service %s has been due for %s", o.Service, display.Age(o.Overdue))
		}
	}
	for _, g := range st.Groups {
		problems = append(problems, g.Problems(maxAge)...)
	}
	return problems
}

// crashLoop is how many unclean ends within CrashWindow are more than bad luck.
const crashLoop = 3

// Problems lists what needs a person in one group, causes before their symptoms.
func (g GroupStatus) Problems(maxAge time.Duration) (problems []Problem) {
	add := func(code, advice, format string, args ...any) {
		problems = append(problems, Problem{Code: code, Group: g.Group, Text: fmt.Sprintf(format, args...), Advice: advice})
	}
	command := func(name string) string { return "eventctl " + name + " --group " + word(g.Group) }
	if g.Dead > 0 {
		add("dead-letters", command("dlq list"), "group %s has %s", g.Group, display.Count(g.Dead, "dead letter"))
	}
	for _, loss := range g.Losses {
		add("lost-records", "have their publishers make up for them, then "+command("group accept-loss")+" --reason R", "group %s: %s", g.Group, loss)
	}
	if g.UncleanEnds >= crashLoop {
		add("crash-loop", "read their logs; "+command("group show")+" has the hosts and times",
			"replicas of group %s ended uncleanly %d times in the last %.0f minutes", g.Group, g.UncleanEnds, CrashWindow.Minutes())
	}
	if len(g.Unserved) > 0 {
		add("unserved", "start one, or see eventctl group unregister --help", "no live replica of group %s handles %s", g.Group, names(g.Unserved))
	}
	for _, h := range g.Outages() {
		if h.Age > maxAge {
			add("outage", "mend what it calls, and it goes on by itself; "+command("dlq causes")+" --state all", "%s", h)
		}
	}
	if g.ParkedAge > maxAge {
		add("parked-long", command("dlq list")+" --state all", "group %s has had an event parked for %s", g.Group, display.Age(g.ParkedAge))
	}
	if g.KafkaAge > maxAge {
		add("lag", "its replicas are stopped, hang or are too slow: "+command("group show"),
			"group %s has not finished a record that reached Kafka %s ago", g.Group, display.Age(g.KafkaAge))
	}
	if g.copiesFail(maxAge) {
		add("copies-failing", "check Kafka, and create a missing topic with eventctl topics apply",
			"group %s has not copied %s to Kafka: %s", g.Group, display.Count(g.Uncopied, "dead letter"),
			cmp.Or(g.CopyError, "the oldest died "+display.Age(g.UncopiedAge)+" ago"))
	}
	if g.LagErr != nil {
		add("no-broker", "check Kafka, and the right to describe the group and read its topics; "+command("group show")+" asks again", "the lag of group %s is unknown: %v", g.Group, g.LagErr)
	}
	return problems
}

// IsPaused reports whether the handler with this PauseName is paused, alone or with its group.
func (g GroupStatus) IsPaused(name string) bool {
	return slices.ContainsFunc(g.Holds, func(h Hold) bool { return h.Kind == Paused && (h.Handler == "" || h.Handler == name) })
}

// IsHeld reports whether an outage holds the handler with this PauseName.
func (g GroupStatus) IsHeld(name string) bool {
	return slices.ContainsFunc(g.Outages(), func(h Hold) bool { return h.pauseName() == name })
}

// Outages lists the holds for an outage, except those of handlers that are paused anyway.
func (g GroupStatus) Outages() []Hold {
	return slices.DeleteFunc(slices.Clone(g.Holds), func(h Hold) bool { return h.Kind != Outage || g.IsPaused(h.pauseName()) })
}

// copiesFail reports whether dead letters are not reaching Kafka, though a replica has tried or should have.
func (g GroupStatus) copiesFail(maxAge time.Duration) bool {
	return g.Uncopied > 0 && (g.CopyError != "" || g.UncopiedAge > maxAge)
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

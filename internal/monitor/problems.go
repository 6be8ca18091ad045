package monitor

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/topics"
)

const (
	// DefaultMaxAge is how long an event may be held up before it needs a person. It
	// is above the time that the default retries take.
	DefaultMaxAge = 5 * time.Minute

	// crashLoop is how many unclean ends within CrashWindow are more than bad luck.
	crashLoop = 3
	// jobGrace is how long a job may take to return once it has timed out.
	jobGrace = 2 * time.Second
)

// Problem is something that needs a person. Its JSON is eventctl's.
type Problem struct {
	// Code is one of those in the table "Symptoms" of docs/operations.md.
	Code    string `json:"code"`
	Service string `json:"service,omitempty"`
	Group   string `json:"group,omitempty"`
	// InKafka says that the dead letters are a Router's, and not stored.
	InKafka bool   `json:"in_kafka,omitempty"`
	Text    string `json:"text"`
	// Advice is the next step, usually a command.
	Advice string `json:"advice"`
}

// report collects one group's problems.
type report struct {
	group    string
	problems []Problem
}

func (r *report) add(code, advice, format string, args ...any) {
	r.problems = append(r.problems, Problem{Code: code, Group: r.group, Text: fmt.Sprintf(format, args...), Advice: advice})
}

func (r *report) command(name string) string {
	return "eventctl " + name + " --group " + display.Word(r.group)
}

// Problems lists what needs a person in one group, causes before their symptoms.
func (g Group) Problems(maxAge time.Duration) []Problem {
	r := &report{group: g.Group}
	g.reportMissed(r)
	g.reportHandlers(r, maxAge)
	g.reportDelays(r, maxAge)
	return r.problems
}

// reportMissed adds the events that will not run unless a person acts.
func (g Group) reportMissed(r *report) {
	if g.Dead > 0 {
		r.add("dead-letters", r.command("dlq list"), "group %s has %s", g.Group, display.Count(g.Dead, "dead letter"))
	}
	for _, l := range g.InKafka {
		r.add("dead-letters", r.command("dlq redrive")+" --topic "+display.Word(l.Topic)+" --dry-run",
			"group %s has %s in %s, the oldest being %s", g.Group, display.Count(l.Events, "dead letter"), topics.DLQ(l.Topic), l.OldestID)
		r.problems[len(r.problems)-1].InKafka = true
	}
	accept := r.command("group accept-loss") + " --reason R"
	for _, loss := range g.Losses {
		advice := "have their publishers make up for them, then " + accept
		if loss.Cause == inboxdb.Passed {
			advice = "if that client has applied them, " + accept + "; if not, " + r.command("reconcile") + " --repair --reason R"
		}
		r.add("lost-records", advice, "group %s: %s", g.Group, loss)
	}
	for _, h := range g.Topicless {
		r.add("no-topic", "check its name, and create it with eventctl topics apply",
			"group %s handles %s on topic %s, which does not exist", g.Group, h.Name(), h.Topic)
	}
	for _, h := range g.Moved {
		r.add("type-moved", "deploy its handler with the new topic; "+r.command("group list")+" has the old one",
			"%s is published on topic %s, but group %s reads it from %s", h.Type, h.MovedTo, g.Group, h.Topic)
	}
}

// reportHandlers adds what keeps handlers from running.
func (g Group) reportHandlers(r *report, maxAge time.Duration) {
	if g.UncleanEnds >= crashLoop {
		r.add("crash-loop", "read their logs; "+r.command("group show")+" has the hosts and times",
			"replicas of group %s ended uncleanly %d times in the last %.0f minutes", g.Group, g.UncleanEnds, CrashWindow.Minutes())
	}
	if len(g.Unserved) > 0 {
		r.add("unserved", "start one, or see eventctl group unregister --help", "no live replica of group %s handles %s", g.Group, names(g.Unserved))
	}
	for _, h := range g.Outages() {
		if h.Age > maxAge {
			r.add("outage", "mend what it calls, and it goes on by itself; to try at once, "+h.ResumeCommand(), "%s", h)
		}
	}
	for _, j := range g.Jobs {
		if j.Overdue > min(jobGrace, maxAge) {
			r.add("job-overdue", "it ignores its context, and holds its aggregate until it returns or its replica is restarted; "+r.command("dlq show "+display.Word(j.ID)),
				"job %s of %s in group %s is %s past its timeout on %s", j.ID, j.Type, g.Group, display.Age(j.Overdue), j.Host)
		}
	}
}

func (g Group) reportDelays(r *report, maxAge time.Duration) {
	if g.ParkedAge > maxAge {
		r.add("parked-long", r.command("dlq list")+" --state all", "group %s has had an event parked for %s", g.Group, display.Age(g.ParkedAge))
	}
	slow := "its replicas are stopped, hang or are too slow: " + r.command("group show")
	switch {
	case g.KafkaAge > maxAge:
		r.add("lag", slow, "group %s has not finished a record that reached Kafka %s ago", g.Group, display.Age(g.KafkaAge))
	case g.StalledAge > maxAge:
		r.add("lag", slow, "group %s has not finished a record whose turn came %s ago", g.Group, display.Age(g.StalledAge))
	}
	if g.copiesFail(maxAge) {
		r.add("copies-failing", "check Kafka, and create a missing topic with eventctl topics apply",
			"group %s has not copied %s to Kafka: %s", g.Group, display.Count(g.Uncopied, "dead letter"),
			cmp.Or(g.CopyError, "the oldest died "+display.Age(g.UncopiedAge)+" ago"))
	}
	if g.LagErr != nil {
		r.add("no-broker", "check Kafka, and the right to describe the group and read its topics; "+r.command("group show")+" asks again",
			"the lag of group %s is unknown: %v", g.Group, g.LagErr)
	}
}

// copiesFail reports whether dead letters are not reaching Kafka, though a replica has tried or should have.
func (g Group) copiesFail(maxAge time.Duration) bool {
	return g.Uncopied > 0 && (g.CopyError != "" || g.UncopiedAge > maxAge)
}

func names(handlers []inboxdb.Handler) string {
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

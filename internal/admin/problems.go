package admin

import (
	"fmt"
	"time"

	"github.com/kazmaps/eventkit/internal/display"
)

// scheduleSlack is far more than a relay takes to move a due event into the outbox.
const scheduleSlack = time.Minute

// Problems lists what needs a person.
func (st Status) Problems(maxAge time.Duration) []Problem {
	var problems []Problem
	for _, o := range st.Outboxes {
		add := func(code, advice, format string, args ...any) {
			problems = append(problems, Problem{Code: code, Service: o.Service, Text: fmt.Sprintf(format, args...), Advice: advice})
		}
		list := "eventctl outbox list --service " + display.Word(o.Service)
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

package admin

import (
	"strings"

	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// Gauge is a figure of a group's or an outbox's status, for alert rules. Running replicas
// export it, and eventctl prints it for a service that has none.
type Gauge[S GroupStatus | outboxdb.Status] struct {
	// Name and Unit are OpenTelemetry's.
	Name, Unit, Description string
	Of                      func(S) float64
}

// PrometheusName is the name that OpenTelemetry's exporter gives the gauge.
func (g Gauge[S]) PrometheusName() string {
	name := strings.ReplaceAll(g.Name, ".", "_")
	if g.Unit == "s" {
		name += "_seconds"
	}
	return name
}

// GroupGauges have one for each of a group's problems, but for dead letters, which the engine counts.
var GroupGauges = []Gauge[GroupStatus]{
	{"eventkit.inbox.lag", "s", "Age of the oldest record that should have been finished, in Kafka or parked.", func(g GroupStatus) float64 {
		return g.Age().Seconds()
	}},
	{"eventkit.inbox.lag.unknown", "{group}", "1 if Kafka did not answer, so that the lag leaves it out.", func(g GroupStatus) float64 {
		return oneIf(g.LagErr != nil)
	}},
	{"eventkit.inbox.lost", "{record}", "Records that left Kafka unread, until an operator accepts the loss.", func(g GroupStatus) (records float64) {
		for _, loss := range g.Losses {
			records += float64(max(loss.Records, 1)) // nobody knows how many a deleted topic had
		}
		return records
	}},
	{"eventkit.inbox.unserved", "{handler}", "Registered handlers that no live replica has.", func(g GroupStatus) float64 {
		return float64(len(g.Unserved))
	}},
	{"eventkit.inbox.unclean_ends", "{replica}", "Replicas that ended uncleanly in the last 15 minutes.", func(g GroupStatus) float64 {
		return float64(g.UncleanEnds)
	}},
	{"eventkit.inbox.outage", "s", "The longest that an outage has held a handler which is not paused.", func(g GroupStatus) (seconds float64) {
		for _, h := range g.Outages() {
			seconds = max(seconds, h.Age.Seconds())
		}
		return seconds
	}},
	{"eventkit.inbox.uncopied", "{event}", "Dead letters whose copies to their dead-letter topic fail.", func(g GroupStatus) float64 {
		return float64(g.Uncopied) * oneIf(g.copiesFail(DefaultMaxAge))
	}},
}

// OutboxGauges are those of the relay's that tell of an outbox's problems.
var OutboxGauges = []Gauge[outboxdb.Status]{
	{"eventkit.outbox.oldest_age", "s", "Age of the oldest pending record; 0 when there is none.", func(o outboxdb.Status) float64 {
		return o.OldestAge.Seconds()
	}},
	{"eventkit.outbox.rejected", "{record}", "Records that the broker rejects, each holding back its aggregate.", func(o outboxdb.Status) float64 {
		return float64(o.Rejected)
	}},
	{"eventkit.outbox.relay.active", "{relay}", "1 if a relay holds the lease.", func(o outboxdb.Status) float64 {
		return oneIf(o.Relay != "")
	}},
	{"eventkit.outbox.scheduled.overdue", "s", "How long the earliest scheduled event has been due; 0 when none is.", func(o outboxdb.Status) float64 {
		return o.Overdue.Seconds()
	}},
}

func oneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

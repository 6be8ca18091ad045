package monitor

import "strings"

// Gauge is a figure of a group's or an outbox's status, for alert rules. Running replicas
// export it, and eventctl prints it for a service that has none.
type Gauge[S any] struct {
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

// Gauges have one for each of a group's problems, but for dead letters, which the engine counts.
var Gauges = []Gauge[Group]{
	{"eventkit.inbox.lag", "s", "Age of the oldest record that should have been finished, in Kafka or stored.", func(g Group) float64 {
		return g.Age().Seconds()
	}},
	{"eventkit.inbox.backlog", "{event}", "Records unread in Kafka, and stored events that are on their way.", func(g Group) float64 {
		return float64(g.Backlog())
	}},
	{"eventkit.inbox.lag.unknown", "{group}", "1 if Kafka did not answer, so that the lag leaves it out.", func(g Group) float64 {
		return OneIf(g.LagErr != nil)
	}},
	{"eventkit.inbox.lost", "{record}", "Records that left Kafka unread, until an operator accepts the loss.", func(g Group) (records float64) {
		for _, loss := range g.Losses {
			records += float64(max(loss.Records, 1)) // nobody knows how many a deleted topic had
		}
		return records
	}},
	{"eventkit.inbox.unserved", "{handler}", "Registered handlers that no live replica has.", func(g Group) float64 {
		return float64(len(g.Unserved))
	}},
	{"eventkit.inbox.unreachable", "{handler}", "Handlers whose topic does not exist, or whose events come on another.", func(g Group) float64 {
		return float64(len(g.Topicless) + len(g.Moved))
	}},
	{"eventkit.inbox.unclean_ends", "{replica}", "Replicas that ended uncleanly in the last 15 minutes.", func(g Group) float64 {
		return float64(g.UncleanEnds)
	}},
	{"eventkit.inbox.outage", "s", "The longest that an outage has held a handler which is not paused.", func(g Group) (seconds float64) {
		for _, h := range g.Outages() {
			seconds = max(seconds, h.Age.Seconds())
		}
		return seconds
	}},
	{"eventkit.inbox.uncopied", "{event}", "Dead letters whose copies to their dead-letter topic fail.", func(g Group) float64 {
		return float64(g.Uncopied) * OneIf(g.copiesFail(DefaultMaxAge))
	}},
}

// OneIf is a gauge's value for yes or no.
func OneIf(condition bool) float64 {
	if condition {
		return 1
	}
	return 0
}

package admin

import "strings"

// Gauge is a figure of a group's status for alert rules. Running replicas export them,
// and eventctl prints them for a group that has none.
type Gauge struct {
	// Name and Unit are OpenTelemetry's.
	Name, Unit, Description string
	Of                      func(GroupStatus) float64
}

// PrometheusName is the name that OpenTelemetry's exporter gives the gauge.
func (g Gauge) PrometheusName() string {
	name := strings.ReplaceAll(g.Name, ".", "_")
	if g.Unit == "s" {
		name += "_seconds"
	}
	return name
}

// Gauges have one for each of a group's problems that the engine's own metrics do not show.
var Gauges = []Gauge{
	{"eventkit.inbox.lag", "s", "Age of the oldest record that should have been finished, in Kafka or parked.", func(g GroupStatus) float64 {
		return g.Age().Seconds()
	}},
	{"eventkit.inbox.lag.unknown", "{group}", "1 if Kafka did not answer, so that the lag leaves it out.", func(g GroupStatus) float64 {
		if g.LagErr != nil {
			return 1
		}
		return 0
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
	{"eventkit.inbox.jobs.overdue", "{job}", "Jobs that are still running after their timeout.", func(g GroupStatus) float64 {
		return float64(len(g.Overdue()))
	}},
	{"eventkit.inbox.uncopied", "{event}", "Dead letters that are not yet in their dead-letter topic.", func(g GroupStatus) float64 {
		if g.CopyError == "" && g.UncopiedAge == 0 {
			return 0 // they are from webhooks, and no replica has failed to send them
		}
		return float64(g.Uncopied)
	}},
}

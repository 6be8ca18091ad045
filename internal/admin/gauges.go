package admin

import (
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// OutboxGauges are those of the relay's that tell of an outbox's problems.
var OutboxGauges = []monitor.Gauge[outboxdb.Status]{
	{Name: "eventkit.outbox.oldest_age", Unit: "s", Description: "Age of the oldest pending record; 0 when there is none.", Of: func(o outboxdb.Status) float64 {
		return o.OldestAge.Seconds()
	}},
	{Name: "eventkit.outbox.rejected", Unit: "{record}", Description: "Records that the broker rejects, each holding back its aggregate.", Of: func(o outboxdb.Status) float64 {
		return float64(o.Rejected)
	}},
	{Name: "eventkit.outbox.relay.active", Unit: "{relay}", Description: "1 if a relay holds the lease.", Of: func(o outboxdb.Status) float64 {
		return monitor.OneIf(o.Relay != "")
	}},
	{Name: "eventkit.outbox.scheduled.overdue", Unit: "s", Description: "How long the earliest scheduled event has been due; 0 when none is.", Of: func(o outboxdb.Status) float64 {
		return o.Overdue.Seconds()
	}},
}

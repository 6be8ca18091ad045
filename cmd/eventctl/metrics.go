package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// printMetrics prints Prometheus's text format, under the names that running replicas export.
func (a *app) printMetrics(status admin.Status, brokerProblems []admin.Problem) {
	if len(brokerProblems) > 0 {
		for i := range status.Groups {
			status.Groups[i].LagErr = errors.New(brokerProblems[0].Text)
		}
	}
	a.out.raw(exposition(admin.OutboxGauges, status.Outboxes, "eventkit_service", func(o outboxdb.Status) string { return o.Service }))
	a.out.raw(exposition(monitor.Gauges, status.Groups, "messaging_consumer_group_name", func(g admin.GroupStatus) string { return g.Group }))
}

var labelEscapes = strings.NewReplacer(`\`, `\\`, `"`, `\"`)

func exposition[S admin.GroupStatus | outboxdb.Status](gauges []monitor.Gauge[S], all []S, label string, nameOf func(S) string) string {
	var text strings.Builder
	for _, gauge := range gauges {
		fmt.Fprintf(&text, "# HELP %s %s\n# TYPE %[1]s gauge\n", gauge.PrometheusName(), gauge.Description)
		for _, status := range all {
			fmt.Fprintf(&text, "%s{%s=\"%s\"} %g\n", gauge.PrometheusName(), label, labelEscapes.Replace(display.Line(nameOf(status))), gauge.Of(status))
		}
	}
	return text.String()
}

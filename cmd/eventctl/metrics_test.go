package main

import (
	"errors"
	"testing"
	"time"

	"go.opentelemetry.io/otel/attribute"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"

	"github.com/kazmaps/eventkit/dlq"
	"github.com/kazmaps/eventkit/inbox"
	"github.com/kazmaps/eventkit/internal/admin/admintest"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// collect sums each of a replica's gauges and counters, and has them by state or hold too: "name/state".
func (s *stage) collect(reader sdkmetric.Reader) map[string]float64 {
	var all metricdata.ResourceMetrics
	s.Must(reader.Collect(s.t.Context(), &all))
	sums := map[string]float64{}
	for _, scope := range all.ScopeMetrics {
		for _, m := range scope.Metrics {
			switch data := m.Data.(type) {
			case metricdata.Gauge[float64]:
				addPoints(sums, m.Name, data.DataPoints)
			case metricdata.Gauge[int64]:
				addPoints(sums, m.Name, data.DataPoints)
			case metricdata.Sum[int64]:
				addPoints(sums, m.Name, data.DataPoints)
			}
		}
	}
	return sums
}

func addPoints[N int64 | float64](sums map[string]float64, name string, points []metricdata.DataPoint[N]) {
	for _, p := range points {
		sums[name] += float64(p.Value)
		for _, label := range []attribute.Key{"eventkit.state", "eventkit.hold"} {
			if value, ok := p.Attributes.Value(label); ok {
				sums[name+"/"+value.AsString()] += float64(p.Value)
			}
		}
	}
}

func TestARunningReplicaExportsWhatStatusFinds(t *testing.T) {
	s := newStage(t)
	reader := sdkmetric.NewManualReader()
	config := inbox.Config{Service: s.group, MeterProvider: sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader))}
	g := s.GroupWith(config, admintest.Key(s.made), admintest.Key(s.sold))
	s.consume(g)
	s.publishMany(s.made, 0, 7)
	s.expire(s.made, 7)
	g.Break("dead", "bug")
	g.On("later", func() error { return dlq.Snooze(time.Hour) })
	g.On("sms", func() error { return dlq.Unavailable(errors.New("the provider is down"), time.Hour) })
	s.publish(admintest.Record(s.made, "dead", "a"), admintest.Record(s.made, "later", "b"), admintest.Record(s.sold, "sms", "c"))
	g.Run(refusing{s.broker})
	s.awaitDrained(s.group, s.made, s.sold)
	testenv.Eventually(t, "three failures", func() bool { return len(g.Texts(`SELECT event_id FROM failures`)) == 3 })
	g.Exec(`UPDATE failures SET failed_at = ARRAY[now() - interval '3 hours'] WHERE unavailable`)
	s.publish(admintest.Record(s.sold, "held", "d"))

	var got map[string]float64
	testenv.Eventually(t, "the lag, the failing copy and the two events that the outage holds", func() bool {
		got = s.collect(reader)
		return got["eventkit.inbox.lag"] > 3*3600 && got["eventkit.inbox.uncopied"] > 0 && got["eventkit.inbox.backlog"] == 2
	})
	for name, want := range map[string]float64{
		"lost": 7, "uncopied": 1, "lag.unknown": 0, "unserved": 0, "unreachable": 0, "unclean_ends": 0, "jobs.running": 0, "crashes": 0, "retries": 0,
		"snoozes": 1, "unavailable": 1, "held/outage": 1, "held/pause": 0, "parked/snoozed": 1, "parked/dead": 1,
	} {
		if value, ok := got["eventkit.inbox."+name]; !ok || value != want {
			t.Errorf("%s is %v, %t; want %v", name, value, ok, want)
		}
	}
	if got["eventkit.inbox.outage"] <= 0 {
		t.Error("the outage has no age")
	}
}

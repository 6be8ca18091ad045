package telemetry

import (
	"context"
	"errors"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// Gauges are where a running replica's gauges come from.
type Gauges struct {
	Handlers    []route.Key
	Holds       func(route.Key) (paused, outage bool)
	RunningJobs func() int
	Census      func(context.Context) ([]inboxdb.Count, error)
}

// Observe starts the counters at zero, so that their first step shows as an increase, and
// reports the gauges until the returned function is called.
func (t *Telemetry) Observe(ctx context.Context, g Gauges) (stop func()) {
	for _, key := range g.Handlers {
		if route.IsPattern(key.Topic) {
			continue
		}
		t.deadLetters.Add(ctx, 0, t.labelsOf(route.Key{}, key.Topic).event)
		for _, counter := range []metric.Int64Counter{t.handled, t.duplicates, t.retries, t.deadLetters, t.absent, t.snoozes, t.unavailable, t.crashes} {
			counter.Add(ctx, 0, t.labelsOf(key, key.Topic).event)
		}
	}
	registration, err := t.register(g)
	if err != nil {
		t.Logger.WarnContext(ctx, "inbox: the gauges of stored events are not reported", "error", err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}

func (t *Telemetry) register(g Gauges) (metric.Registration, error) {
	held, heldErr := t.Meter.Int64ObservableGauge("eventkit.inbox.held", metric.WithUnit("{handler}"),
		metric.WithDescription("1 for a handler that a pause or an outage holds, and otherwise 0."))
	jobs, jobsErr := t.Meter.Int64ObservableGauge("eventkit.inbox.jobs.running", metric.WithUnit("{job}"),
		metric.WithDescription("Jobs that this replica is running."))
	stored, storedErr := t.Meter.Int64ObservableGauge("eventkit.inbox.parked", metric.WithUnit("{event}"),
		metric.WithDescription("Stored events of the whole group, by state."))
	oldest, oldestErr := t.Meter.Float64ObservableGauge("eventkit.inbox.parked.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("How long the oldest event in each state has been stored."))
	if err := errors.Join(heldErr, jobsErr, storedErr, oldestErr); err != nil {
		return nil, err
	}
	return t.Meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		o.ObserveInt64(jobs, int64(g.RunningJobs()), metric.WithAttributes(t.Group))
		for _, key := range g.Handlers {
			paused, outage := g.Holds(key)
			event := t.labelsOf(key, key.Topic).event
			o.ObserveInt64(held, oneIf(paused), event, metric.WithAttributes(attribute.String("eventkit.hold", "pause")))
			o.ObserveInt64(held, oneIf(outage), event, metric.WithAttributes(attribute.String("eventkit.hold", "outage")))
		}
		for state, c := range census(ctx, g) {
			attributes := metric.WithAttributes(t.Group, attribute.String("eventkit.state", string(state)))
			o.ObserveInt64(stored, c.Events, attributes)
			o.ObserveFloat64(oldest, c.OldestSeconds, attributes)
		}
		return nil
	}, held, jobs, stored, oldest)
}

// census reports nothing during an outage: an error would fail the whole collection.
func census(ctx context.Context, g Gauges) map[inboxdb.State]inboxdb.Count {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	counts, err := g.Census(ctx)
	if err != nil {
		return nil
	}
	byState := map[inboxdb.State]inboxdb.Count{inboxdb.Waiting: {}, inboxdb.Retrying: {}, inboxdb.Dead: {}, inboxdb.Running: {}, inboxdb.Snoozed: {}}
	for _, c := range counts {
		byState[c.State] = c
	}
	return byState
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

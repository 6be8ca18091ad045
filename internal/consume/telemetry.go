package consume

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

const scope = "github.com/kazmaps/eventkit"

// telemetry is a group's spans, metrics and logs.
type telemetry struct {
	group  attribute.KeyValue
	logger *slog.Logger
	tracer trace.Tracer
	meter  metric.Meter

	duration, delay metric.Float64Histogram
	outcomes        map[Outcome]metric.Int64Counter
	absent          metric.Int64Counter
	parked          metric.Int64ObservableGauge
	oldest          metric.Float64ObservableGauge

	labelSets sync.Map // route.Key to *labels
	throttle  throttle
}

// labels are the attributes of one handler. They come from registrations, never
// from records, so their number is bounded.
type labels struct {
	spanName         string
	spanAttributes   []attribute.KeyValue
	event, operation metric.MeasurementOption
}

func newTelemetry(config Config) (*telemetry, error) {
	t := &telemetry{
		group:  attribute.String("messaging.consumer.group.name", config.Group),
		logger: config.Logger.With("service", config.Service, "group", config.Group),
		tracer: config.TracerProvider.Tracer(scope),
		meter:  config.MeterProvider.Meter(scope),
	}
	var errs []error
	counter := func(name, description string) metric.Int64Counter {
		c, err := t.meter.Int64Counter(name, metric.WithUnit("{event}"), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	histogram := func(name, description string, bounds ...float64) metric.Float64Histogram {
		h, err := t.meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
		errs = append(errs, err)
		return h
	}
	t.duration = histogram("messaging.process.duration", "Duration of a handler's call and its commit.",
		0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	t.delay = histogram("eventkit.inbox.delay", "Time from an event's creation to the commit of its effect.",
		0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 3600)
	t.outcomes = map[Outcome]metric.Int64Counter{
		Handled:   counter("eventkit.inbox.handled", "Events that took effect."),
		Duplicate: counter("eventkit.inbox.duplicates", "Copies of an event that were dropped."),
		Retrying:  counter("eventkit.inbox.retries", "Failures after which an event is tried again."),
		Dead:      counter("eventkit.inbox.dead_letters", "Events that became dead letters."),
	}
	t.absent = counter("eventkit.inbox.absent", "Predecessors that never came.")
	var parkedErr, oldestErr error
	t.parked, parkedErr = t.meter.Int64ObservableGauge("eventkit.inbox.parked", metric.WithUnit("{event}"),
		metric.WithDescription("Parked events of the whole group, by state."))
	t.oldest, oldestErr = t.meter.Float64ObservableGauge("eventkit.inbox.parked.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("How long the oldest event in each state has been parked."))
	return t, errors.Join(append(errs, parkedErr, oldestErr)...)
}

// labelsOf takes a key with only a Topic for a record that no handler fits.
func (t *telemetry) labelsOf(key route.Key) *labels {
	cached, _ := t.labelSets.Load(key)
	if l, ok := cached.(*labels); ok {
		return l
	}
	event := []attribute.KeyValue{t.group, attribute.String("messaging.destination.name", key.Topic), attribute.String("eventkit.event.type", key.Type)}
	operation := append([]attribute.KeyValue{
		attribute.String("messaging.system", "kafka"),
		attribute.String("messaging.operation.name", "process"),
		attribute.String("messaging.operation.type", "process"),
	}, event...)
	l := &labels{"process " + key.Topic, operation, metric.WithAttributes(event...), metric.WithAttributes(operation...)}
	t.labelSets.Store(key, l)
	return l
}

// observe starts the counters at zero, so that their first step shows as an
// increase, and reports the gauges until the returned function is called.
func (t *telemetry) observe(ctx context.Context, e *Engine) (stop func()) {
	for _, h := range e.Handlers() {
		t.absent.Add(ctx, 0, t.labelsOf(h.Key).event)
		t.outcomes[Dead].Add(ctx, 0, t.labelsOf(route.Key{Topic: h.Topic}).event)
		for _, counter := range t.outcomes {
			counter.Add(ctx, 0, t.labelsOf(h.Key).event)
		}
	}
	registration, err := t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		t.census(ctx, e.store, o)
		return nil
	}, t.parked, t.oldest)
	if err != nil {
		t.logger.WarnContext(ctx, "inbox: the gauges of parked events are not reported", "error", err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}

// census reports nothing during an outage: an error would fail the whole collection.
func (t *telemetry) census(ctx context.Context, store *park.Store, o metric.Observer) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	counts, err := store.Census(ctx)
	if err != nil {
		return
	}
	byState := map[park.State]park.Count{park.Waiting: {}, park.Retrying: {}, park.Dead: {}}
	for _, c := range counts {
		byState[c.State] = c
	}
	for state, c := range byState {
		attributes := metric.WithAttributes(t.group, attribute.String("eventkit.state", string(state)))
		o.ObserveInt64(t.parked, c.Events, attributes)
		o.ObserveFloat64(t.oldest, c.OldestSeconds, attributes)
	}
}

// settled counts and logs an outcome that has committed.
func (t *telemetry) settled(ctx context.Context, s settlement) {
	it := s.item
	key := it.route.Handler
	key.Topic = it.Record.Topic
	l := t.labelsOf(key)
	if counter := t.outcomes[s.outcome]; counter != nil {
		counter.Add(ctx, 1, l.event)
	}
	if occurred := it.route.Envelope.OccurredAt; s.outcome == Handled && !occurred.IsZero() {
		t.delay.Record(ctx, max(0, time.Since(occurred).Seconds()), l.event)
	}
	if len(it.absent) > 0 && (s.outcome == Handled || s.hold.Err != nil) {
		t.absent.Add(ctx, int64(len(it.absent)), l.event)
		t.log(ctx, slog.LevelInfo, "inbox: event ran without predecessors that never came", it, slog.Any("absent", it.absent))
	}
	if s.hold.Err == nil {
		return
	}
	// Only the cause is logged, since an error's particulars may quote the payload.
	details := []slog.Attr{slog.Int("attempts", s.hold.Attempts), slog.String("error", retry.Cause(s.hold.Err.Error(), it.Record.Value))}
	if s.outcome == Dead {
		t.log(ctx, slog.LevelError, "inbox: event is a dead letter", it, details...)
	} else {
		t.log(ctx, slog.LevelWarn, "inbox: handler failed; retrying", it, append(details, slog.Duration("in", s.hold.Delay))...)
	}
}

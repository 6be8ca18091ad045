package consume

import (
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/internal/consume/decide"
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

	duration, delay                       metric.Float64Histogram
	outcomes                              map[Outcome]metric.Int64Counter
	absent, snoozes, unavailable, crashes metric.Int64Counter
	held, jobs                            metric.Int64ObservableGauge
	parked                                metric.Int64ObservableGauge
	oldest                                metric.Float64ObservableGauge

	labelSets sync.Map // route.Key to *labels
	throttle  throttle
}

// labels are the attributes of one handler. They come from registrations and topics, never
// from records' contents, so their number is bounded.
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
	t.snoozes = counter("eventkit.inbox.snoozes", "Calls that asked for their event again later.")
	t.unavailable = counter("eventkit.inbox.unavailable", "Calls that found what they depend on to be down.")
	t.crashes = counter("eventkit.inbox.crashes", "Events that became dead letters for killing their process.")
	var parkedErr, oldestErr, heldErr, jobsErr error
	t.held, heldErr = t.meter.Int64ObservableGauge("eventkit.inbox.held", metric.WithUnit("{handler}"),
		metric.WithDescription("1 for a handler that a pause or an outage holds, and otherwise 0."))
	t.jobs, jobsErr = t.meter.Int64ObservableGauge("eventkit.inbox.jobs.running", metric.WithUnit("{job}"),
		metric.WithDescription("Jobs that this replica is running."))
	t.parked, parkedErr = t.meter.Int64ObservableGauge("eventkit.inbox.parked", metric.WithUnit("{event}"),
		metric.WithDescription("Parked events of the whole group, by state."))
	t.oldest, oldestErr = t.meter.Float64ObservableGauge("eventkit.inbox.parked.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("How long the oldest event in each state has been parked."))
	return t, errors.Join(append(errs, parkedErr, oldestErr, heldErr, jobsErr)...)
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
		if route.IsPattern(h.Topic) {
			continue
		}
		t.outcomes[Dead].Add(ctx, 0, t.labelsOf(route.Key{Topic: h.Topic}).event)
		for _, counter := range append(slices.Collect(maps.Values(t.outcomes)), t.absent, t.snoozes, t.unavailable, t.crashes) {
			counter.Add(ctx, 0, t.labelsOf(h.Key).event)
		}
	}
	registration, err := t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		t.census(ctx, e.store, o)
		t.observeHandlers(e, o)
		return nil
	}, t.parked, t.oldest, t.held, t.jobs)
	if err != nil {
		t.logger.WarnContext(ctx, "inbox: the gauges of parked events are not reported", "error", err)
		return func() {}
	}
	return func() { _ = registration.Unregister() }
}

func (t *telemetry) observeHandlers(e *Engine, o metric.Observer) {
	o.ObserveInt64(t.jobs, int64(e.runningJobs()), metric.WithAttributes(t.group))
	for _, h := range e.Handlers() {
		e.scheduler.mu.Lock()
		holds := map[string]bool{"pause": h.ready.paused, "outage": h.ready.share.held}
		e.scheduler.mu.Unlock()
		for kind, held := range holds {
			var value int64
			if held {
				value = 1
			}
			o.ObserveInt64(t.held, value, t.labelsOf(h.Key).event, metric.WithAttributes(attribute.String("eventkit.hold", kind)))
		}
	}
}

// census reports nothing during an outage: an error would fail the whole collection.
func (t *telemetry) census(ctx context.Context, store *park.Store, o metric.Observer) {
	ctx, cancel := context.WithTimeout(ctx, 2*time.Second)
	defer cancel()
	counts, err := store.Census(ctx)
	if err != nil {
		return
	}
	byState := map[park.State]park.Count{park.Waiting: {}, park.Retrying: {}, park.Dead: {}, park.Running: {}, park.Snoozed: {}}
	for _, c := range counts {
		byState[c.State] = c
	}
	for state, c := range byState {
		attributes := metric.WithAttributes(t.group, attribute.String("eventkit.state", string(state)))
		o.ObserveInt64(t.parked, c.Events, attributes)
		o.ObserveFloat64(t.oldest, c.OldestSeconds, attributes)
	}
}

// committed counts and logs a step that has committed.
func (t *telemetry) committed(ctx context.Context, st *step) {
	it := st.item
	key := it.Route.Handler
	key.Topic = it.Record.Topic
	l := t.labelsOf(key)
	counter := t.outcomes[st.outcome]
	switch {
	case st.blame == retry.Snoozed:
		counter = t.snoozes
	case st.blame == retry.Dependency:
		counter = t.unavailable
	case st.outcome == Retrying && st.Hold.Err == nil:
		counter = nil
	}
	if counter != nil {
		counter.Add(ctx, 1, l.event)
	}
	if _, crashed := errors.AsType[decide.CrashError](st.Hold.Err); crashed {
		t.crashes.Add(ctx, 1, l.event)
	}
	if occurred := it.Route.Envelope.OccurredAt; st.outcome == Handled && !occurred.IsZero() {
		t.delay.Record(ctx, max(0, time.Since(occurred).Seconds()), l.event)
	}
	if len(st.Absent) > 0 {
		t.absent.Add(ctx, int64(len(st.Absent)), l.event)
		t.log(ctx, slog.LevelWarn, "inbox: event ran without predecessors that never came; if Postgres has failed over or been restored, run eventctl reconcile",
			it, slog.Any("absent", st.Absent))
	}
	if st.Hold.Err == nil {
		return
	}
	// Only the cause is logged, since an error's particulars may quote the payload.
	details := []slog.Attr{slog.Int("attempts", st.Hold.Attempts), slog.String("error", retry.Cause(st.Hold.Err.Error(), it.Record.Value))}
	switch {
	case st.outcome == Dead:
		t.log(ctx, slog.LevelError, "inbox: event is a dead letter", it, details...)
	case st.blame == retry.Dependency:
		t.log(ctx, slog.LevelWarn, "inbox: handler is held until what it depends on is back", it, details...)
	default:
		t.log(ctx, slog.LevelWarn, "inbox: handler failed; retrying", it, append(details, slog.Duration("in", st.Hold.Delay))...)
	}
}

// Package telemetry tells what a consumer does: in spans, metrics and logs, and to OnFailure.
package telemetry

import (
	"context"
	"errors"
	"log/slog"
	"sync"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/order"
)

const scope = "github.com/kazmaps/eventkit"

// Telemetry is one group's. It is safe for concurrent use.
type Telemetry struct {
	// Logger and Meter are for what concerns no single event. Group is the attribute of all its metrics.
	Logger *slog.Logger
	Meter  metric.Meter
	Group  attribute.KeyValue
	// Deaths is woken by each dead letter.
	Deaths retry.Signal

	tracer                                    trace.Tracer
	duration, delay                           metric.Float64Histogram
	handled, duplicates, retries, deadLetters metric.Int64Counter
	absent, snoozes, unavailable, crashes     metric.Int64Counter

	labelSets sync.Map // route.Key to *labels
	throttle  throttle
	listeners listeners
}

// labels are the attributes of one handler. They come from registrations and topics, never
// from records' contents, so their number is bounded.
type labels struct {
	spanName         string
	spanAttributes   []attribute.KeyValue
	event, operation metric.MeasurementOption
}

// New returns a group's Telemetry.
func New(service, group string, logger *slog.Logger, traces trace.TracerProvider, meters metric.MeterProvider) (*Telemetry, error) {
	t := &Telemetry{
		Logger: logger.With("service", service, "group", group),
		Meter:  meters.Meter(scope),
		Group:  attribute.String("messaging.consumer.group.name", group),
		Deaths: retry.NewSignal(),
		tracer: traces.Tracer(scope),
	}
	var errs []error
	counter := func(name, description string) metric.Int64Counter {
		c, err := t.Meter.Int64Counter(name, metric.WithUnit("{event}"), metric.WithDescription(description))
		errs = append(errs, err)
		return c
	}
	histogram := func(name, description string, bounds ...float64) metric.Float64Histogram {
		h, err := t.Meter.Float64Histogram(name, metric.WithUnit("s"), metric.WithDescription(description), metric.WithExplicitBucketBoundaries(bounds...))
		errs = append(errs, err)
		return h
	}
	t.duration = histogram("messaging.process.duration", "Duration of a handler's call and its commit.",
		0.005, 0.01, 0.025, 0.05, 0.075, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10)
	t.delay = histogram("eventkit.inbox.delay", "Time from an event's creation to the commit of its effect.",
		0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 300, 1800, 3600)
	t.handled = counter("eventkit.inbox.handled", "Events that took effect.")
	t.duplicates = counter("eventkit.inbox.duplicates", "Copies of an event that were dropped.")
	t.retries = counter("eventkit.inbox.retries", "Failures after which an event is tried again.")
	t.deadLetters = counter("eventkit.inbox.dead_letters", "Events that became dead letters.")
	t.absent = counter("eventkit.inbox.absent", "Predecessors that never came.")
	t.snoozes = counter("eventkit.inbox.snoozes", "Calls that asked for their event again later.")
	t.unavailable = counter("eventkit.inbox.unavailable", "Calls that found what they depend on to be down.")
	t.crashes = counter("eventkit.inbox.crashes", "Events that became dead letters for killing their process.")
	return t, errors.Join(errs...)
}

// Outage returns the log and the health of one of the consumer's activities.
func (t *Telemetry) Outage(activity string) *retry.Outage {
	return retry.NewOutage(t.Logger, "inbox: "+activity)
}

// labelsOf takes the zero key for a record that no handler fits.
func (t *Telemetry) labelsOf(key route.Key, topic string) *labels {
	key.Topic = topic
	cached, _ := t.labelSets.Load(key)
	if l, ok := cached.(*labels); ok {
		return l
	}
	event := []attribute.KeyValue{t.Group, attribute.String("messaging.destination.name", topic), attribute.String("eventkit.event.type", key.Type)}
	operation := append([]attribute.KeyValue{
		attribute.String("messaging.system", "kafka"),
		attribute.String("messaging.operation.name", "process"),
		attribute.String("messaging.operation.type", "process"),
	}, event...)
	l := &labels{"process " + topic, operation, metric.WithAttributes(event...), metric.WithAttributes(operation...)}
	t.labelSets.Store(key, l)
	return l
}

// Handled counts an event that has taken effect.
func (t *Telemetry) Handled(ctx context.Context, key route.Key, d handler.Delivery) {
	l := t.labelsOf(key, d.Record.Topic)
	t.handled.Add(ctx, 1, l.event)
	if occurred := d.Envelope.OccurredAt; !occurred.IsZero() {
		t.delay.Record(ctx, max(0, time.Since(occurred).Seconds()), l.event)
	}
}

// Duplicate counts a copy that was dropped.
func (t *Telemetry) Duplicate(ctx context.Context, key route.Key, topic string) {
	t.duplicates.Add(ctx, 1, t.labelsOf(key, topic).event)
}

// Absent tells of an event that was admitted without predecessors.
func (t *Telemetry) Absent(ctx context.Context, key route.Key, topic string, e envelope.Envelope, predecessors []order.Entry) {
	t.absent.Add(ctx, int64(len(predecessors)), t.labelsOf(key, topic).event)
	ids := make([]string, len(predecessors))
	for i, entry := range predecessors {
		ids[i] = entry.ID
	}
	t.Log(ctx, slog.LevelWarn, "inbox: event runs without predecessors that never came", e, slog.Any("absent", ids))
}

// Failure is a call that has not finished its event, or a dead letter that needed no call.
type Failure struct {
	inboxdb.Failure
	Blame    retry.Blame
	Handler  route.Key
	Topic    string
	Envelope envelope.Envelope
}

// Failed tells of a failure that has been recorded.
func (t *Telemetry) Failed(ctx context.Context, f Failure) {
	l := t.labelsOf(f.Handler, f.Topic)
	if f.Blame == retry.Snoozed {
		t.snoozes.Add(ctx, 1, l.event)
		return
	}
	if _, crashed := errors.AsType[handler.CrashError](f.Err); crashed {
		t.crashes.Add(ctx, 1, l.event)
	}

	// Only the cause is logged, since an error's particulars may quote the payload.
	details := []slog.Attr{slog.Int("attempts", f.Attempts), slog.String("error", retry.Cause(f.Err.Error(), f.Payload))}
	switch {
	case f.State == inboxdb.Dead:
		t.deadLetters.Add(ctx, 1, l.event)
		t.Log(ctx, slog.LevelError, "inbox: event is a dead letter", f.Envelope, details...)
		t.Deaths.Wake()
	case f.Blame == retry.Dependency:
		t.unavailable.Add(ctx, 1, l.event)
		t.Log(ctx, slog.LevelWarn, "inbox: handler is held until what it depends on is back", f.Envelope, details...)
	default:
		t.retries.Add(ctx, 1, l.event)
		t.Log(ctx, slog.LevelWarn, "inbox: handler failed; retrying", f.Envelope, append(details, slog.Duration("in", f.Delay))...)
	}
	if f.State == inboxdb.Dead || f.Blame == retry.Handler {
		t.tell(ctx, Heard{Envelope: f.Envelope, Err: f.Err, Attempt: f.Attempts, Dead: f.State == inboxdb.Dead})
	}
}

package relay

import (
	"context"
	"errors"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/propagation"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

const (
	scope = "github.com/kazmaps/eventkit"

	keyOperationName = attribute.Key("messaging.operation.name")
	keyOperationType = attribute.Key("messaging.operation.type")
	keyDestination   = attribute.Key("messaging.destination.name")
	keyMessageID     = attribute.Key("messaging.message.id")
	keyConversation  = attribute.Key("messaging.message.conversation_id")
	keyErrorType     = attribute.Key("error.type")
	keyService       = attribute.Key("eventkit.service")
	keyEventType     = attribute.Key("eventkit.event.type")
)

// The error.type of a create span.
const (
	ErrorInvalid  = "invalid"
	ErrorDatabase = "database"
)

var (
	systemKafka  = attribute.String("messaging.system", "kafka")
	producerSpan = trace.WithSpanKind(trace.SpanKindProducer)
	clientSpan   = trace.WithSpanKind(trace.SpanKindClient)
)

// Telemetry makes the spans and metrics of one outbox.
type Telemetry struct {
	service   attribute.KeyValue
	ofService metric.MeasurementOption
	tracer    trace.Tracer
	meter     metric.Meter

	duration                           metric.Float64Histogram
	published, moved                   metric.Int64Counter
	depth, rejected, active, scheduled metric.Int64ObservableGauge
	oldestAge, overdue                 metric.Float64ObservableGauge
}

// NewTelemetry creates the instruments of a service's outbox.
func NewTelemetry(service string, tracers trace.TracerProvider, meters metric.MeterProvider) (*Telemetry, error) {
	m := meters.Meter(scope)
	t := &Telemetry{service: keyService.String(service), tracer: tracers.Tracer(scope), meter: m}
	t.ofService = metric.WithAttributes(t.service)
	var errs [9]error
	t.duration, errs[0] = m.Float64Histogram("eventkit.outbox.publish.duration", metric.WithUnit("s"),
		metric.WithDescription("Duration of one call to the publisher."),
		metric.WithExplicitBucketBoundaries(.001, .0025, .005, .01, .025, .05, .1, .25, .5, 1, 2.5, 5, 10))
	t.published, errs[1] = m.Int64Counter("eventkit.outbox.published", metric.WithUnit("{record}"),
		metric.WithDescription("Records given to the publisher; those that failed have an error.type."))
	t.depth, errs[2] = m.Int64ObservableGauge("eventkit.outbox.depth", metric.WithUnit("{record}"),
		metric.WithDescription("Records that are committed and not yet acknowledged by the broker."))
	t.oldestAge, errs[3] = m.Float64ObservableGauge("eventkit.outbox.oldest_age", metric.WithUnit("s"),
		metric.WithDescription("Age of the oldest pending record; 0 when there is none."))
	t.rejected, errs[4] = m.Int64ObservableGauge("eventkit.outbox.rejected", metric.WithUnit("{record}"),
		metric.WithDescription("Records that the broker rejects, each holding back its aggregate."))
	t.active, errs[5] = m.Int64ObservableGauge("eventkit.outbox.relay.active", metric.WithUnit("{relay}"),
		metric.WithDescription("1 in the process whose relay holds the lease, 0 on standby."))
	t.scheduled, errs[6] = m.Int64ObservableGauge("eventkit.outbox.scheduled", metric.WithUnit("{event}"),
		metric.WithDescription("Scheduled events that have not entered the outbox, counted up to 100,000."))
	t.overdue, errs[7] = m.Float64ObservableGauge("eventkit.outbox.scheduled.overdue", metric.WithUnit("s"),
		metric.WithDescription("How long the earliest scheduled event has been due; 0 when none is."))
	t.moved, errs[8] = m.Int64Counter("eventkit.outbox.scheduled.moved", metric.WithUnit("{event}"),
		metric.WithDescription("Scheduled events that this process moved into the outbox."))
	return t, errors.Join(errs[:]...)
}

// observe reports the gauges until the result is called. Relays on standby report them
// too, so that they do not vanish when the active one is stuck.
func (t *Telemetry) observe(r *Relay) (stop func(), err error) {
	registration, err := t.meter.RegisterCallback(func(ctx context.Context, o metric.Observer) error {
		var active int64
		if r.term.Load() != nil {
			active = 1
		}
		o.ObserveInt64(t.active, active, t.ofService)

		own, err := r.config.DB.Status(ctx)
		if err != nil {
			// An error would cost the process its other metrics, and the relay logs the outage.
			r.config.Logger.DebugContext(ctx, "the outbox's gauges are left out", "error", err)
			return nil
		}
		o.ObserveInt64(t.depth, own.Depth, t.ofService)
		o.ObserveInt64(t.rejected, own.Rejected, t.ofService)
		o.ObserveFloat64(t.oldestAge, own.OldestAge.Seconds(), t.ofService)
		o.ObserveInt64(t.scheduled, own.Scheduled, t.ofService)
		o.ObserveFloat64(t.overdue, own.Overdue.Seconds(), t.ofService)
		return nil
	}, t.active, t.depth, t.rejected, t.oldestAge, t.scheduled, t.overdue)
	if err != nil {
		return nil, err
	}
	return func() { _ = registration.Unregister() }, nil
}

func (t *Telemetry) countMoved(ctx context.Context, n int64) { t.moved.Add(ctx, n, t.ofService) }

// attributes are given at a span's start, so that a sampler can go by them.
func (t *Telemetry) attributes(operation, topic, eventType, id, correlationID string) trace.SpanStartOption {
	attributes := []attribute.KeyValue{
		systemKafka, t.service, keyOperationName.String(operation), keyOperationType.String(operation),
		keyDestination.String(topic), keyEventType.String(eventType), keyMessageID.String(id), keyConversation.String(correlationID),
	}
	if correlationID == "" {
		attributes = attributes[:len(attributes)-1]
	}
	return trace.WithAttributes(attributes...)
}

// StartCreate starts the span that becomes an event's traceparent. correlationID is empty
// if the event is yet to be given one.
func (t *Telemetry) StartCreate(ctx context.Context, topic, eventType, id, correlationID string) (context.Context, trace.Span) {
	return t.tracer.Start(ctx, "create "+topic, producerSpan, t.attributes("create", topic, eventType, id, correlationID))
}

// SetCorrelation gives a create span the correlation id that its event ended up with.
func SetCorrelation(span trace.Span, id string) {
	if span.IsRecording() {
		span.SetAttributes(keyConversation.String(id))
	}
}

// startSends starts a span in each message's own trace, and leaves its traceparent alone.
func (t *Telemetry) startSends(ctx context.Context, topics []string, messages []*message.Message) []trace.Span {
	var spans []trace.Span
	for i, msg := range messages {
		parent := propagation.TraceContext{}.Extract(ctx, propagation.MapCarrier(msg.Metadata))
		created := trace.SpanContextFromContext(parent)
		// The messaging conventions ask for a link to the create span, even where it is the parent.
		spanCtx, span := t.tracer.Start(parent, "send "+topics[i], clientSpan, trace.WithLinks(trace.Link{SpanContext: created}),
			t.attributes("send", topics[i], msg.Metadata[envelope.HeaderEventType], msg.UUID, msg.Metadata[envelope.HeaderCorrelationID]))
		msg.SetContext(spanCtx)
		if i == 0 && span.SpanContext().SpanID() == created.SpanID() {
			return nil // only a tracer with no SDK behind it makes no id, and it will for none of the rest
		}
		spans = append(spans, span)
	}
	return spans
}

func (t *Telemetry) endSends(ctx context.Context, spans []trace.Span, topics []string, results []error, took time.Duration) {
	for i, span := range spans {
		EndSpan(span, publishErrorType(results[i]), results[i])
	}
	if t.duration.Enabled(ctx) {
		t.duration.Record(ctx, took.Seconds(), t.ofService)
	}
	if !t.published.Enabled(ctx) {
		return
	}
	type outcome struct{ topic, errorType string }
	counts := map[outcome]int64{}
	for i, err := range results {
		if !errors.Is(err, errBehind) {
			counts[outcome{topics[i], publishErrorType(err)}]++
		}
	}
	for o, n := range counts {
		attributes := []attribute.KeyValue{t.service, keyDestination.String(o.topic)}
		if o.errorType != "" {
			attributes = append(attributes, keyErrorType.String(o.errorType))
		}
		t.published.Add(ctx, n, metric.WithAttributes(attributes...))
	}
}

// EndSpan ends a span, as failed if err is not nil.
func EndSpan(span trace.Span, errorType string, err error) {
	if err != nil {
		span.SetAttributes(keyErrorType.String(errorType))
		span.SetStatus(codes.Error, retry.Printable(errorText(err)))
	}
	span.End()
}

func publishErrorType(err error) string {
	switch {
	case err == nil:
		return ""
	case transport.Rejected(err):
		return "rejected"
	case errors.Is(err, context.DeadlineExceeded):
		return "timeout"
	default:
		return "unavailable"
	}
}

package telemetry

import (
	"context"
	"errors"
	"slices"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

// Span is one call of a handler, and its commit.
type Span struct {
	duration   metric.Float64Histogram
	deliveries []handler.Delivery
	labels     *labels
	span       trace.Span
	start      time.Time
}

// Begin returns the handler's context. A single event's span continues its trace; a batch
// has many, so its span links to them. A span starts with all that a sampler could go by.
func (t *Telemetry) Begin(ctx context.Context, key route.Key, deliveries []handler.Delivery) (context.Context, Span) {
	l := t.labelsOf(key, deliveries[0].Record.Topic)
	own := []attribute.KeyValue{attribute.Int("messaging.batch.message_count", len(deliveries))}
	links := make([]trace.Link, 0, len(deliveries))
	for i := range deliveries {
		d := &deliveries[i]
		cause, message := envelope.WithCause(ctx, d.Envelope), messageAttributes(d)
		if created := trace.SpanContextFromContext(cause); created.IsValid() {
			links = append(links, trace.Link{SpanContext: created, Attributes: slices.Clip(message)})
		}
		if len(deliveries) == 1 {
			ctx, own = cause, append(message, attribute.Int("eventkit.attempt", d.Attempt))
		}
	}
	ctx, span := t.tracer.Start(ctx, l.spanName, trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(l.spanAttributes...), trace.WithAttributes(own...), trace.WithLinks(links...))
	return ctx, Span{t.duration, deliveries, l, span, time.Now()}
}

// BeginStep starts the span of a job's step that has no stored result.
func (t *Telemetry) BeginStep(ctx context.Context, d handler.Delivery, name string) (_ context.Context, end func(error)) {
	ctx, span := t.tracer.Start(ctx, "step", trace.WithAttributes(attribute.String("eventkit.step.name", retry.Printable(name))))
	return ctx, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, retry.Cause(err.Error(), d.Record.Value))
		}
		span.End()
	}
}

func messageAttributes(d *handler.Delivery) []attribute.KeyValue {
	attributes := append(make([]attribute.KeyValue, 0, 5),
		attribute.String("messaging.message.id", d.Envelope.ID),
		attribute.String("messaging.message.conversation_id", d.Envelope.CorrelationID))
	if d.Record.Offset >= 0 {
		attributes = append(attributes,
			attribute.String("messaging.destination.partition.id", strconv.Itoa(int(d.Record.Partition))),
			attribute.Int64("messaging.kafka.offset", d.Record.Offset))
	}
	return attributes
}

// End ends the span, and records the call's duration.
func (s Span) End(ctx context.Context, err error, blame retry.Blame) {
	defer s.span.End()
	seconds := time.Since(s.start).Seconds()
	if blame == retry.Snoozed {
		s.span.AddEvent("snoozed")
	}
	leftAlone := errors.Is(err, handler.ErrNotMine) && blame != retry.Fatal
	if err == nil || blame == retry.Snoozed || leftAlone {
		s.duration.Record(ctx, seconds, s.labels.operation)
		return
	}
	kind := attribute.String("error.type", errorType(err, blame))
	s.span.SetAttributes(kind)
	payloads := make([][]byte, len(s.deliveries))
	for i, d := range s.deliveries {
		payloads[i] = d.Record.Value
	}
	s.span.SetStatus(codes.Error, retry.Cause(err.Error(), payloads...))
	s.duration.Record(ctx, seconds, s.labels.operation, metric.WithAttributes(kind))
}

func errorType(err error, blame retry.Blame) string {
	if blame == retry.Dependency {
		return "unavailable"
	}
	if _, ok := errors.AsType[handler.TimeoutError](err); ok {
		return "timeout"
	}
	if _, ok := errors.AsType[handler.PanicError](err); ok {
		return "panic"
	}
	switch blame {
	case retry.Stop, retry.Database:
		return "interrupted"
	case retry.Fatal:
		return "permanent"
	default:
		return "handler"
	}
}

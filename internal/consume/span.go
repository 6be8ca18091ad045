package consume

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
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

// processing is one call of a handler, and its commit.
type processing struct {
	*telemetry
	runs   []*item
	labels *labels
	span   trace.Span
	start  time.Time
}

// begin returns the handler's context. A single event's span continues its trace; a batch
// has many, so its span links to them. A span starts with all that a sampler could go by.
func (t *telemetry) begin(ctx context.Context, h *Handler, runs []*item) (context.Context, processing) {
	if runs[0].Lease != "" && h.Job == nil {
		return ctx, processing{} // Complete is a part of its job's span
	}
	l := t.labelsOf(route.Key{Topic: runs[0].Record.Topic, Type: h.Type, Major: h.Major})
	own := []attribute.KeyValue{attribute.Int("messaging.batch.message_count", len(runs))}
	links := make([]trace.Link, 0, len(runs))
	for _, it := range runs {
		cause, message := envelope.WithCause(ctx, it.Route.Envelope), messageAttributes(it)
		if created := trace.SpanContextFromContext(cause); created.IsValid() {
			links = append(links, trace.Link{SpanContext: created, Attributes: slices.Clip(message)})
		}
		if len(runs) == 1 {
			ctx, own = cause, append(message, attribute.Int("eventkit.attempt", it.attempts+1))
		}
	}
	ctx, span := t.tracer.Start(ctx, l.spanName, trace.WithSpanKind(trace.SpanKindConsumer),
		trace.WithAttributes(l.spanAttributes...), trace.WithAttributes(own...), trace.WithLinks(links...))
	return ctx, processing{t, runs, l, span, time.Now()}
}

// beginStep starts the span of a job's step that has no stored result.
func (t *telemetry) beginStep(ctx context.Context, it *item, name string) (_ context.Context, end func(error)) {
	ctx, span := t.tracer.Start(ctx, "step", trace.WithAttributes(attribute.String("eventkit.step.name", retry.Printable(name))))
	return ctx, func(err error) {
		if err != nil {
			span.SetStatus(codes.Error, retry.Cause(err.Error(), it.Record.Value))
		}
		span.End()
	}
}

func messageAttributes(it *item) []attribute.KeyValue {
	attributes := append(make([]attribute.KeyValue, 0, 5),
		attribute.String("messaging.message.id", it.ID),
		attribute.String("messaging.message.conversation_id", it.CorrelationID))
	if it.Record.Offset >= 0 {
		attributes = append(attributes,
			attribute.String("messaging.destination.partition.id", strconv.Itoa(int(it.Record.Partition))),
			attribute.Int64("messaging.kafka.offset", it.Record.Offset))
	}
	return attributes
}

func (p processing) end(ctx context.Context, err error, blame retry.Blame) {
	if p.span == nil {
		return
	}
	defer p.span.End()
	seconds := time.Since(p.start).Seconds()
	if blame == retry.Snoozed {
		p.span.AddEvent("snoozed")
	}
	if err == nil || blame == retry.Snoozed || errors.Is(err, ErrNotMine) && blame != retry.Fatal {
		p.duration.Record(ctx, seconds, p.labels.operation)
		return
	}
	kind := attribute.String("error.type", errorType(err, blame))
	p.span.SetAttributes(kind)
	payloads := make([][]byte, len(p.runs))
	for i, it := range p.runs {
		payloads[i] = it.Record.Value
	}
	p.span.SetStatus(codes.Error, retry.Cause(err.Error(), payloads...))
	p.duration.Record(ctx, seconds, p.labels.operation, metric.WithAttributes(kind))
}

func errorType(err error, blame retry.Blame) string {
	if blame == retry.Dependency {
		return "unavailable"
	}
	if _, ok := errors.AsType[timeoutError](err); ok {
		return "timeout"
	}
	if _, ok := errors.AsType[panicError](err); ok {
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

package consume

import (
	"context"
	"errors"
	"strconv"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	"go.opentelemetry.io/otel/metric"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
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

// begin returns the handler's context. A single event's span continues its trace;
// a batch has many, so its span links to them.
func (t *telemetry) begin(ctx context.Context, runs []*item) (context.Context, processing) {
	l := t.labelsOf(runs[0].handler.Key)
	if len(runs) == 1 {
		ctx = envelope.WithCause(ctx, runs[0].route.Envelope)
	}
	ctx, span := t.tracer.Start(ctx, l.spanName, trace.WithSpanKind(trace.SpanKindConsumer), trace.WithAttributes(l.spanAttributes...))
	if span.IsRecording() {
		for _, it := range runs {
			created := trace.SpanContextFromContext(envelope.WithCause(ctx, it.route.Envelope))
			span.AddLink(trace.Link{SpanContext: created, Attributes: messageAttributes(it)})
		}
		if len(runs) == 1 {
			span.SetAttributes(messageAttributes(runs[0])...)
		} else {
			span.SetAttributes(attribute.Int("messaging.batch.message_count", len(runs)))
		}
	}
	return ctx, processing{t, runs, l, span, time.Now()}
}

func messageAttributes(it *item) []attribute.KeyValue {
	attributes := []attribute.KeyValue{
		attribute.String("messaging.message.id", it.ID),
		attribute.String("messaging.message.conversation_id", it.CorrelationID),
	}
	if it.Record.Offset >= 0 {
		attributes = append(attributes,
			attribute.String("messaging.destination.partition.id", strconv.Itoa(int(it.Record.Partition))),
			attribute.Int64("messaging.kafka.offset", it.Record.Offset))
	}
	return attributes
}

func (p processing) end(ctx context.Context, err error) {
	defer p.span.End()
	seconds := time.Since(p.start).Seconds()
	if err == nil {
		p.duration.Record(ctx, seconds, p.labels.operation)
		return
	}
	kind := attribute.String("error.type", errorType(err))
	p.span.SetAttributes(kind)
	payloads := make([][]byte, len(p.runs))
	for i, it := range p.runs {
		payloads[i] = it.Record.Value
	}
	p.span.SetStatus(codes.Error, retry.Cause(err.Error(), payloads...))
	p.duration.Record(ctx, seconds, p.labels.operation, metric.WithAttributes(kind))
}

func errorType(err error) string {
	if _, ok := errors.AsType[timeoutError](err); ok {
		return "timeout"
	}
	if _, ok := errors.AsType[panicError](err); ok {
		return "panic"
	}
	switch {
	case retry.IsBlameless(err):
		return "interrupted"
	case retry.IsPermanent(err):
		return "permanent"
	}
	return "handler"
}

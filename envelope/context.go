package envelope

import (
	"cmp"
	"context"
	"net/http"
	"strings"

	"go.opentelemetry.io/otel/baggage"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/internal/wire/names"
)

// origin is what a context knows about the work that it belongs to.
type origin struct {
	correlationID, causationID string
	// traceParent is made up for a request or a record that came with none. It is kept from
	// OpenTelemetry, where it would be the parent of real spans.
	traceParent string
}

type originKey struct{}

func originOf(ctx context.Context) origin {
	o, _ := ctx.Value(originKey{}).(origin)
	return o
}

// WithCorrelationID returns a context whose events carry id.
func WithCorrelationID(ctx context.Context, id string) context.Context {
	o := originOf(ctx)
	o.correlationID = id
	return context.WithValue(ctx, originKey{}, o)
}

// CorrelationID returns the context's correlation id, or "".
func CorrelationID(ctx context.Context) string { return originOf(ctx).correlationID }

// CausationID returns the id of the event that is being handled in ctx, or "".
func CausationID(ctx context.Context) string { return originOf(ctx).causationID }

// WithCause returns the context in which to handle e. It has e's baggage, and events
// added in it keep e's correlation id and trace, and name e as their cause. Spans
// started in it are children of e's span; if e came with no trace they begin one,
// and the sampler decides. The inbox calls it for every handler.
func WithCause(ctx context.Context, e Envelope) context.Context {
	o := origin{correlationID: e.CorrelationID, causationID: e.ID}
	if span := parseTrace(e.TraceParent, e.TraceState); e.TraceParent == standInTrace(e.ID) {
		o.traceParent = e.TraceParent
		ctx = trace.ContextWithSpanContext(ctx, trace.SpanContext{})
	} else if span.IsValid() {
		ctx = trace.ContextWithRemoteSpanContext(ctx, span)
	}
	return context.WithValue(withBaggage(ctx, e.Baggage), originKey{}, o)
}

// Inherit returns e with the context's correlation id, cause, trace and baggage in
// those of its fields that are empty. A correlation id and a trace are made up if
// the context has none.
func (e Envelope) Inherit(ctx context.Context) Envelope {
	o := originOf(ctx)
	e.CausationID = cmp.Or(e.CausationID, o.causationID)
	e.CorrelationID = cmp.Or(e.CorrelationID, o.correlationID)
	if e.CorrelationID == "" {
		e.CorrelationID = NewID()
	}
	if e.TraceParent == "" {
		e.TraceParent, e.TraceState = traceOf(ctx)
	}
	if e.Baggage == "" {
		e.Baggage = formatBaggage(baggage.FromContext(ctx).Members())
	}
	return e
}

// Middleware gives each request's context a correlation id, and repeats it in
// the response's Correlation-Id header. It takes the first usable one of the
// context's and the request's Correlation-Id, X-Correlation-Id and X-Request-Id,
// or makes one.
//
// Unless the context already has a span, it also carries the request's
// traceparent and tracestate on, so a trace passes through a service that has no
// OpenTelemetry SDK. It ignores the request's baggage: see [BaggageMiddleware].
func Middleware(next http.Handler) http.Handler {
	return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		ctx := r.Context()
		o := originOf(ctx)
		o.correlationID = requestCorrelationID(r)
		if !trace.SpanContextFromContext(ctx).IsValid() {
			if span := requestTrace(r.Header); span.IsValid() {
				ctx = trace.ContextWithRemoteSpanContext(ctx, span)
			} else {
				o.traceParent = newTrace()
			}
		}
		w.Header().Set(HeaderCorrelationID, o.correlationID)
		next.ServeHTTP(w, r.WithContext(context.WithValue(ctx, originKey{}, o)))
	})
}

func requestCorrelationID(r *http.Request) string {
	for _, id := range [...]string{
		CorrelationID(r.Context()), r.Header.Get(HeaderCorrelationID), r.Header.Get("X-Correlation-Id"), r.Header.Get("X-Request-Id"),
	} {
		if id != "" && names.Problem(id) == "" {
			return id
		}
	}
	return NewID()
}

func requestTrace(h http.Header) trace.SpanContext {
	parents := h.Values(HeaderTraceParent)
	if len(parents) != 1 {
		return trace.SpanContext{}
	}
	return parseTrace(strings.Trim(parents[0], " \t"), strings.Join(h.Values(HeaderTraceState), ","))
}

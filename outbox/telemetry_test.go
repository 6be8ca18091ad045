package outbox_test

import (
	"fmt"
	"maps"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdkmetric "go.opentelemetry.io/otel/sdk/metric"
	"go.opentelemetry.io/otel/sdk/metric/metricdata"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/testenv"
	"github.com/kazmaps/eventkit/outbox"
)

func encoded(set attribute.Set) string { return set.Encoded(attribute.DefaultEncoder()) }

func TestOneTraceRunsFromTheRequestThroughCreateAndEachSend(t *testing.T) {
	t.Parallel()
	eachPublisher(t, func(t *testing.T, b *broker, p message.Publisher, refusal func(string) error) {
		spans := tracetest.NewSpanRecorder()
		provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans))
		f := setup(t, func(c *outbox.Config) { c.TracerProvider = provider })
		ctx, request := provider.Tracer("test").Start(envelope.WithCorrelationID(t.Context(), "request-1"), "POST")
		e := pay("a", 0)
		check(t, pgx.BeginFunc(ctx, f.pool, func(tx pgx.Tx) error { return f.Add(ctx, tx, e) }))
		b.on(refusing("", refusal("no")))
		relay(t, f.Outbox, p)
		testenv.Eventually(t, "a failed send", func() bool { return len(spans.Ended()) > 1 })
		b.on(nil)
		f.awaitDepth(0)

		all := spans.Ended()
		create, failed, last := all[0], all[1], all[len(all)-1]
		for _, c := range []struct {
			span      sdktrace.ReadOnlySpan
			operation string
			kind      trace.SpanKind
			parent    trace.SpanContext
		}{{create, "create", trace.SpanKindProducer, request.SpanContext()}, {last, "send", trace.SpanKindClient, create.SpanContext()}} {
			want := fmt.Sprintf("eventkit.event.type=order.paid,eventkit.service=shop,messaging.destination.name=payments,"+
				"messaging.message.conversation_id=request-1,messaging.message.id=%s,messaging.operation.name=%s,"+
				"messaging.operation.type=%[2]s,messaging.system=kafka", e.ID, c.operation)
			got := encoded(attribute.NewSet(c.span.Attributes()...))
			if c.span.Name() != c.operation+" payments" || c.span.SpanKind() != c.kind || got != want ||
				c.span.Parent().SpanID() != c.parent.SpanID() || c.span.SpanContext().TraceID() != request.SpanContext().TraceID() {
				t.Errorf("got %s span %q under %v with %s", c.span.SpanKind(), c.span.Name(), c.span.Parent().SpanID(), got)
			}
		}
		if failed.Status().Code != codes.Error || !strings.Contains(encoded(attribute.NewSet(failed.Attributes()...)), "error.type=") {
			t.Errorf("the failed send has %v and %v", failed.Status(), failed.Attributes())
		}
		want := fmt.Sprintf("00-%s-%s-01", create.SpanContext().TraceID(), create.SpanContext().SpanID())
		if got := b.all()[0].headers[envelope.HeaderTraceParent]; got != want {
			t.Errorf("traceparent is %s, want the create span's %s", got, want)
		}

		wantError(t, f.tryAdd(place("a", 1), place("a", -1)), "n is -1")
		refused := spans.Ended()[len(all):]
		if len(refused) != 2 || slices.ContainsFunc(refused, func(s sdktrace.ReadOnlySpan) bool { return s.Status().Code != codes.Error }) {
			t.Errorf("a refused Add of two events ended %d spans, want two failed ones", len(refused))
		}
	})
}

// collect returns each point's value, or a histogram's count, by "name{attributes}".
func collect(t *testing.T, reader sdkmetric.Reader) map[string]float64 {
	t.Helper()
	var data metricdata.ResourceMetrics
	check(t, reader.Collect(t.Context(), &data))
	points := map[string]float64{}
	for _, scope := range data.ScopeMetrics {
		for _, m := range scope.Metrics {
			put := func(set attribute.Set, v float64) { points[m.Name+"{"+encoded(set)+"}"] = v }
			switch d := m.Data.(type) {
			case metricdata.Gauge[int64]:
				put(d.DataPoints[0].Attributes, float64(d.DataPoints[0].Value))
			case metricdata.Gauge[float64]:
				put(d.DataPoints[0].Attributes, d.DataPoints[0].Value)
			case metricdata.Histogram[float64]:
				put(d.DataPoints[0].Attributes, float64(d.DataPoints[0].Count))
			case metricdata.Sum[int64]:
				for _, p := range d.DataPoints {
					put(p.Attributes, float64(p.Value))
				}
			}
		}
	}
	return points
}

func TestMetricsShowDepthAgeRejectionsAndPublishing(t *testing.T) {
	t.Parallel()
	reader, b := sdkmetric.NewManualReader(), &broker{}
	f := setup(t, func(c *outbox.Config) { c.MeterProvider = sdkmetric.NewMeterProvider(sdkmetric.WithReader(reader)) })
	b.on(refusing("bad", rejection("no")))
	f.add(place("bad", 0), place("bad", 1), pay("a", 0), place("a", 1), pay("a", 2))
	f.schedule("due", time.Now(), pay("b", 0))
	f.schedule("later", time.Now().Add(time.Hour), pay("b", 1))
	f.exec("UPDATE outbox SET added_at = now() - interval '1 hour'")
	stop := relay(t, f.Outbox, batching{b})
	f.awaitFailed(isRejected)
	b.await(t, 4)
	f.awaitDepth(2)

	got := collect(t, reader)
	const many = 1e6
	want := map[string][2]float64{
		"eventkit.outbox.depth{eventkit.service=shop}":                                                                 {2, 2},
		"eventkit.outbox.scheduled{eventkit.service=shop}":                                                             {1, 1},
		"eventkit.outbox.scheduled.overdue{eventkit.service=shop}":                                                     {0, 0},
		"eventkit.outbox.scheduled.moved{eventkit.service=shop}":                                                       {1, 1},
		"eventkit.outbox.rejected{eventkit.service=shop}":                                                              {1, 1},
		"eventkit.outbox.relay.active{eventkit.service=shop}":                                                          {1, 1},
		"eventkit.outbox.oldest_age{eventkit.service=shop}":                                                            {3600, 7200},
		"eventkit.outbox.publish.duration{eventkit.service=shop}":                                                      {2, many},
		"eventkit.outbox.published{eventkit.service=shop,messaging.destination.name=payments}":                         {3, 3},
		"eventkit.outbox.published{eventkit.service=shop,messaging.destination.name=order.placed}":                     {1, 1},
		"eventkit.outbox.published{error.type=rejected,eventkit.service=shop,messaging.destination.name=order.placed}": {1, many},
	}
	if !maps.EqualFunc(got, want, func(v float64, within [2]float64) bool { return within[0] <= v && v <= within[1] }) {
		t.Errorf("got %v", got)
	}
	stop()
	if _, ok := collect(t, reader)["eventkit.outbox.depth{eventkit.service=shop}"]; ok {
		t.Error("the gauges outlived Relay")
	}
}

// onlyPayments samples by an attribute, which it sees only if the span starts with it.
type onlyPayments struct{ sdktrace.Sampler }

func (onlyPayments) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if slices.Contains(p.Attributes, attribute.String("eventkit.event.type", "order.paid")) {
		return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.Drop}
}

func TestASamplerSeesTheAttributesAndItsChoiceTravels(t *testing.T) {
	t.Parallel()
	spans := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(spans), sdktrace.WithSampler(onlyPayments{sdktrace.NeverSample()}))
	f := setup(t, func(c *outbox.Config) { c.TracerProvider = provider })
	f.add(place("a", 0))
	f.schedule("k", past, pay("a", 1))
	f.exec("SELECT outbox_move('shop', '{}', '', 10)")
	for i, s := range f.drain() {
		if got := s.headers[envelope.HeaderTraceParent]; !strings.HasSuffix(got, fmt.Sprint("-0", i)) {
			t.Errorf("the traceparent on %s is %s", s.topic, got)
		}
	}
	all := spans.Ended()
	if len(all) != 2 || all[0].Name() != "create payments" || all[1].Name() != "send payments" ||
		len(all[1].Links()) != 1 || all[1].Links()[0].SpanContext.SpanID() != all[0].SpanContext().SpanID() {
		t.Errorf("got %+v, want the payment's create span, and its send span with a link to that", tracetest.SpanStubsFromReadOnlySpans(all))
	}
}

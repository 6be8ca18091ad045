package acceptance

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"github.com/jackc/pgx/v5"
	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/codes"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/sdk/trace/tracetest"
	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// post commits e inside an HTTP request, through whatever wrap adds.
func (s *system) post(e event.Any, header http.Header, wrap func(http.Handler) http.Handler) {
	server := httptest.NewServer(wrap(envelope.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if err := s.commit(r.Context(), e); err != nil {
			s.t.Error(err)
		}
	}))))
	defer server.Close()
	request, err := http.NewRequestWithContext(s.t.Context(), http.MethodPost, server.URL, nil)
	s.check(err)
	request.Header = header
	response, err := server.Client().Do(request)
	s.check(err)
	s.check(response.Body.Close())
}

func TestOneTraceFromTheRequestThroughRetriesAndAReplay(t *testing.T) {
	t.Parallel()
	type own struct{}
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder))
	tracer := provider.Tracer("the service")
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), tracers: provider, also: func(ctx context.Context, _ pgx.Tx) error {
		_, span := tracer.Start(ctx, "the handler's work")
		span.End()
		return nil
	}})
	stop := s.start()
	s.fail("account", 1, attempts)
	e := s.event("account", 1)
	s.post(e, http.Header{"Correlation-Id": {"request-7"}}, func(next http.Handler) http.Handler {
		return http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
			ctx, span := tracer.Start(r.Context(), "POST /", trace.WithSpanKind(trace.SpanKindServer))
			defer span.End()
			next.ServeHTTP(w, r.WithContext(ctx))
		})
	})
	s.awaitStored("dead")
	s.awaitQuiet()
	stop()
	stop = s.start() // the trace must come from the database, not from memory
	s.replay(idOf(t, e))
	s.await("account", 1)
	stop()

	spans := recorder.Ended()
	names := map[trace.SpanID]string{}
	for _, span := range spans {
		names[span.SpanContext().SpanID()] = span.Name()
	}
	got := map[string]int{}
	for _, span := range spans {
		if span.SpanContext().TraceID() != spans[0].SpanContext().TraceID() {
			t.Errorf("%q is in another trace than %q", span.Name(), spans[0].Name())
		}
		description := fmt.Sprintf("%s > %s (%s)", names[span.Parent().SpanID()], span.Name(), span.SpanKind())
		if span.Status().Code == codes.Error {
			description += " failed"
		}
		got[strings.ReplaceAll(description, s.odd, "T")]++
		if text := fmt.Sprint(tracetest.SpanStubFromReadOnlySpan(span).Attributes, span.Status(), span.Events()); strings.Contains(text, secret) {
			t.Errorf("a payload is in %q: %s", span.Name(), text)
		}
		if span.InstrumentationScope().Name != module {
			continue
		}
		operation, _, _ := strings.Cut(span.Name(), " ")
		for key, value := range map[string]string{
			"messaging.system": "kafka", "messaging.operation.name": operation, "messaging.operation.type": operation,
			"messaging.destination.name": s.odd, "messaging.message.id": idOf(t, e), "messaging.message.conversation_id": "request-7",
		} {
			if !slices.Contains(span.Attributes(), attribute.String(key, value)) {
				t.Errorf("%q lacks %s=%s", span.Name(), key, value)
			}
		}
	}
	// A send is repeated if the broker is slow to answer.
	delete(got, "create T > send T (client) failed")
	want := map[string]int{
		" > POST / (server)":                        1,
		"POST / > create T (producer)":              1,
		"create T > send T (client)":                1,
		"create T > process T (consumer) failed":    attempts,
		"create T > process T (consumer)":           1,
		"process T > the handler's work (internal)": attempts + 1,
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("the spans are\n%v, want\n%v", got, want)
	}
}

func TestACallersTracePassesThroughServicesWithNoSDK(t *testing.T) {
	t.Parallel()
	type own struct{}
	const traceID = "4bf92f3577b34da6a3ce929d0e0e4736"
	seen := make(chan string, attempts)
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), also: func(ctx context.Context, _ pgx.Tx) error {
		seen <- trace.SpanContextFromContext(ctx).TraceID().String()
		return nil
	}})
	s.start()
	s.fail("account", 1, 1)
	s.post(s.event("account", 1), http.Header{"Traceparent": {"00-" + traceID + "-00f067aa0ba902b7-01"}}, func(h http.Handler) http.Handler { return h })
	testenv.Eventually(t, "the handler has run twice", func() bool { return len(seen) == 2 })
	if first, retry := <-seen, <-seen; first != traceID || retry != traceID {
		t.Errorf("the handler's traces are %s and %s, want %s", first, retry, traceID)
	}
}

// onlyMessage samples the one root span that starts with this message id.
type onlyMessage string

func (onlyMessage) Description() string { return "one message" }
func (id onlyMessage) ShouldSample(p sdktrace.SamplingParameters) sdktrace.SamplingResult {
	if slices.Contains(p.Attributes, attribute.String("messaging.message.id", string(id))) {
		return sdktrace.SamplingResult{Decision: sdktrace.RecordAndSample}
	}
	return sdktrace.SamplingResult{Decision: sdktrace.Drop}
}

func TestTheSamplerChoosesAmongRecordsWithNoTraceByTheirAttributes(t *testing.T) {
	t.Parallel()
	type own struct{}
	recorder := tracetest.NewSpanRecorder()
	provider := sdktrace.NewTracerProvider(sdktrace.WithSpanProcessor(recorder), sdktrace.WithSampler(sdktrace.ParentBased(onlyMessage("e3"))))
	s := newSystem(t, kindsOf[own](), setting{producer: sharedDatabase(t), tracers: provider})
	stop := s.start()
	for n := 1; n <= 5; n++ {
		s.publishRaw(s.odd, fmt.Sprintf(`{"account":"a","n":%d,"secret":""}`, n),
			map[string]string{envelope.HeaderEventID: fmt.Sprint("e", n), envelope.HeaderAggregateID: "a"})
	}
	s.await("a", 5)
	stop()
	if spans := recorder.Ended(); len(spans) != 1 || spans[0].Name() != "process "+s.odd || spans[0].Parent().IsValid() {
		t.Errorf("the spans are %+v, want one root", tracetest.SpanStubsFromReadOnlySpans(spans))
	}
}

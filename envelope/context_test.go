package envelope_test

import (
	"context"
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/trace"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/testenv"
)

// serve returns the context that Middleware gives a request, and the response's headers.
func serve(ctx context.Context, headers ...[2]string) (context.Context, http.Header) {
	request, response := httptest.NewRequestWithContext(ctx, http.MethodGet, "/", nil), httptest.NewRecorder()
	for _, h := range headers {
		request.Header.Add(h[0], h[1])
	}
	envelope.Middleware(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { ctx = r.Context() })).ServeHTTP(response, request)
	return ctx, response.Header()
}

func inherited(ctx context.Context) envelope.Envelope { return envelope.Envelope{}.Inherit(ctx) }

func TestW3CTraceVectors(t *testing.T) {
	t.Parallel()
	type vector struct {
		Name, Value string
		Headers     [][2]string
		Valid       bool
	}
	var file struct {
		Cases   []vector `json:"cases"`
		Header  []vector `json:"header_cases"`
		Derived []vector `json:"derived_cases"`
	}
	if err := json.Unmarshal(testenv.Vectors(t, "traceparent.json"), &file); err != nil || len(file.Cases)*len(file.Header)*len(file.Derived) == 0 {
		t.Fatalf("no vectors: %v", err)
	}
	check := func(v vector, sent string, got envelope.Envelope) {
		e := valid()
		e.TraceParent = got.TraceParent
		if err := e.Validate(); err != nil || len(e.TraceParent) != 55 || e.TraceParent[:2] != "00" || e.TraceParent[53:] > "03" {
			t.Fatalf("%s: would send %q: %v", v.Name, e.TraceParent, err)
		}
		if kept := strings.Contains(strings.ToLower(sent), e.TraceParent[3:52]); kept != v.Valid {
			t.Errorf("%s: %q became %q, want kept: %t", v.Name, sent, e.TraceParent, v.Valid)
		}
	}
	for _, v := range append(file.Cases, file.Derived...) {
		check(v, v.Value, read(t, envelope.Record{Headers: map[string]string{"traceparent": v.Value}}))
		ctx, _ := serve(t.Context(), [2]string{"traceparent", v.Value})
		check(v, v.Value, inherited(ctx))
	}
	for _, v := range file.Header {
		ctx, _ := serve(t.Context(), v.Headers...)
		check(v, v.Headers[0][1]+v.Headers[len(v.Headers)-1][1], inherited(ctx))
	}
}

func TestMiddlewareTakesOrMakesTheCorrelationID(t *testing.T) {
	t.Parallel()
	for _, name := range []string{"Correlation-Id", "X-Correlation-Id", "X-Request-Id"} {
		ctx, response := serve(t.Context(), [2]string{name, "r1"})
		if inherited(ctx).CorrelationID != "r1" || response.Get("Correlation-Id") != "r1" {
			t.Errorf("%s was not taken", name)
		}
	}
	for _, unusable := range []string{"", "\xff", strings.Repeat("x", 256)} {
		ctx, response := serve(t.Context(), [2]string{"Correlation-Id", unusable})
		if id := envelope.CorrelationID(ctx); len(id) != 26 || response.Get("Correlation-Id") != id {
			t.Errorf("in place of %q got %q, want a ULID", unusable, id)
		}
	}
}

func TestEventsOfOneRequestShareAMadeUpTrace(t *testing.T) {
	t.Parallel()
	ctx, _ := serve(t.Context())
	other, _ := serve(t.Context())
	if a, b := inherited(ctx), inherited(ctx); a != b || a.TraceParent == inherited(other).TraceParent {
		t.Errorf("got %#v and %#v, want one trace for each request", a, b)
	}
	if trace.SpanContextFromContext(ctx).IsValid() {
		t.Error("the made-up trace would be the parent of real spans")
	}
}

func TestMiddlewareCarriesTraceStateAndYieldsToASpan(t *testing.T) {
	t.Parallel()
	ctx, _ := serve(t.Context(), [2]string{"traceparent", traceParent}, [2]string{"tracestate", "a=1"}, [2]string{"tracestate", "b=2"})
	ctx, _ = serve(ctx, [2]string{"traceparent", strings.Replace(traceParent, "4bf9", "1111", 1)})
	if got := inherited(ctx); got.TraceParent != traceParent || got.TraceState != "a=1,b=2" {
		t.Errorf("got %#v", got)
	}
}

func TestAnEventAddedInAHandlerNamesItsCause(t *testing.T) {
	t.Parallel()
	cause := valid()
	cause.TraceState = "a=1"
	ctx := envelope.WithCause(envelope.WithCorrelationID(t.Context(), "outer"), cause)
	want := envelope.Envelope{CorrelationID: "c1", CausationID: "e1", TraceParent: traceParent, TraceState: "a=1"}
	if got := inherited(ctx); got != want || !trace.SpanContextFromContext(ctx).IsRemote() {
		t.Errorf("got %#v, want %#v", got, want)
	}
	want.CorrelationID = "other"
	if got := inherited(envelope.WithCorrelationID(ctx, "other")); got != want {
		t.Errorf("got %#v, want %#v", got, want)
	}
}

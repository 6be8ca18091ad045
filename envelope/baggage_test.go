package envelope_test

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"go.opentelemetry.io/otel/baggage"
	sdktrace "go.opentelemetry.io/otel/sdk/trace"

	"github.com/kazmaps/eventkit/envelope"
)

func withMembers(ctx context.Context, t *testing.T, pairs ...string) context.Context {
	t.Helper()
	all := baggage.FromContext(ctx)
	for pair := range slices.Chunk(pairs, 2) {
		member, err := baggage.NewMemberRaw(pair[0], pair[1])
		if err == nil {
			all, err = all.SetMember(member)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
	return baggage.ContextWithBaggage(ctx, all)
}

// handling returns the context of the handler of an event that was added in ctx.
func handling(ctx, run context.Context, t *testing.T) context.Context {
	t.Helper()
	e, err := envelope.Read(envelope.Record{Headers: envelope.Envelope{ID: "e"}.Inherit(ctx).Headers()})
	if err != nil {
		t.Fatal(err)
	}
	return envelope.WithCause(run, e)
}

func TestBaggageReachesTheHandlerAndTheEventsThatItAdds(t *testing.T) {
	t.Parallel()
	const tenant = "қала, 1;=%+"
	run := withMembers(t.Context(), t, "tenant", "another", "process", "own")
	first := handling(withMembers(t.Context(), t, "tenant", tenant), run, t)
	for _, ctx := range []context.Context{first, handling(first, run, t)} {
		if got := baggage.FromContext(ctx); got.Len() != 1 || got.Member("tenant").Value() != tenant {
			t.Errorf("the handler's baggage is %q", got)
		}
	}
	if got := baggage.FromContext(handling(t.Context(), run, t)); got.Len() != 0 {
		t.Errorf("an event with no baggage is handled with %q", got)
	}
}

func TestBaggageIsBoundedAndKeepsItsSmallMembers(t *testing.T) {
	t.Parallel()
	many := withMembers(t.Context(), t, "tenant", "7")
	for i := range 100 {
		many = withMembers(many, t, fmt.Sprint("member", i), "value")
	}
	large := withMembers(t.Context(), t, "a", strings.Repeat("x", 9000), "b", strings.Repeat("x", 5000), "c", strings.Repeat("x", 5000), "tenant", "7")
	for members, ctx := range map[int]context.Context{64: many, 2: large} {
		header := envelope.Envelope{}.Inherit(ctx).Baggage
		if len(header) > 8192 || strings.Count(header, ",")+1 != members || !strings.HasPrefix(header, "tenant=7,") {
			t.Errorf("the header has %d bytes: %.80s", len(header), header)
		}
	}
	foreign := "broken, a=" + strings.Repeat("x", 9000) + ",tenant = 7,\x00=1,z=" + strings.Repeat("x", 1<<20)
	if e, err := envelope.Read(envelope.Record{Headers: map[string]string{"Baggage": foreign}}); err != nil || e.Baggage != "tenant=7" {
		t.Errorf("read %.80q, error %v", e.Baggage, err)
	}
}

func TestARequestsBaggageIsTakenOnlyWhenAskedFor(t *testing.T) {
	t.Parallel()
	var got string
	add := http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) { got = envelope.Envelope{}.Inherit(r.Context()).Baggage })
	for want, handler := range map[string]http.Handler{
		"user=known":                    envelope.Middleware(add),
		"tenant=7,user=known":           envelope.BaggageMiddleware(add, "tenant", "user"),
		"tenant=7,role=boss,user=known": envelope.BaggageMiddleware(add),
	} {
		request := httptest.NewRequestWithContext(withMembers(t.Context(), t, "user", "known"), http.MethodPost, "/", nil)
		request.Header["Baggage"] = []string{"tenant=7,user=claimed", "role=boss"}
		if handler.ServeHTTP(httptest.NewRecorder(), request); got != want {
			t.Errorf("the event has %q, want %q", got, want)
		}
	}
}

func TestARecordWithNoTraceIsLeftToTheSampler(t *testing.T) {
	t.Parallel()
	untraced, _ := envelope.Read(envelope.Record{Topic: "t"})
	traced, _ := envelope.Read(envelope.Record{Topic: "t", Headers: map[string]string{"traceparent": "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"}})
	for samples, root := range map[bool]sdktrace.Sampler{false: sdktrace.NeverSample(), true: sdktrace.AlwaysSample()} {
		tracer := sdktrace.NewTracerProvider(sdktrace.WithSampler(sdktrace.ParentBased(root))).Tracer("test")
		// The consumer's own context may have a span, which is no parent of its events.
		run := envelope.WithCause(t.Context(), traced)
		for e, want := range map[envelope.Envelope]bool{untraced: samples, traced: true} {
			ctx, span := tracer.Start(envelope.WithCause(run, e), "process")
			if caused := (envelope.Envelope{}).Inherit(ctx); span.IsRecording() != want || strings.HasSuffix(caused.TraceParent, "1") != want {
				t.Errorf("%s: recording is %t, and a caused event has %s", root.Description(), span.IsRecording(), caused.TraceParent)
			}
		}
	}
	if caused := (envelope.Envelope{}).Inherit(envelope.WithCause(t.Context(), untraced)); caused.TraceParent != untraced.TraceParent {
		t.Errorf("with no SDK, a caused event has %s, want %s", caused.TraceParent, untraced.TraceParent)
	}
}

func FuzzBaggage(f *testing.F) {
	f.Add("tenant=7;p=1;q, a = %D2%9B,,b=%ff")
	f.Fuzz(func(t *testing.T, header string) {
		e, _ := envelope.Read(envelope.Record{Headers: map[string]string{"baggage": header}})
		if _, err := baggage.Parse(e.Baggage); err != nil || len(e.Baggage) > 8192 {
			t.Fatalf("read %q: %v", e.Baggage, err)
		}
		if caused := (envelope.Envelope{}).Inherit(envelope.WithCause(t.Context(), e)); caused.Baggage != e.Baggage {
			t.Errorf("read %q, and passed on %q", e.Baggage, caused.Baggage)
		}
	})
}

func TestAListMayBeSpreadOverSeveralHeaders(t *testing.T) {
	t.Parallel()
	const first, second = "\x00#0", "\x00#1" // how a subscriber keeps the earlier values of a header
	for _, c := range []struct {
		headers        map[string]string
		baggage, state string
	}{
		{map[string]string{"baggage" + first: "tenant=acme", "baggage": "release=7"}, "release=7,tenant=acme", ""},
		{map[string]string{"Baggage": "tenant=acme", "baggage": " release=7"}, "release=7,tenant=acme", ""},
		{map[string]string{"baggage" + first: "a=1,b=1", "baggage" + second: "a=2,b=2,broken", "baggage": "a=3"}, "a=3,b=2", ""},
		{map[string]string{"tracestate" + first: "a=1", "tracestate" + second: "b=2", "tracestate": "c=3"}, "", "a=1,b=2,c=3"},
		{map[string]string{"tracestate" + first: "a=1", "tracestate": "a=2,b=2"}, "", "a=2,b=2"},
	} {
		c.headers["traceparent"] = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"
		if e, err := envelope.Read(envelope.Record{Headers: c.headers}); err != nil || e.Baggage != c.baggage || e.TraceState != c.state {
			t.Errorf("%q: got baggage %q and tracestate %q, error %v", c.headers, e.Baggage, e.TraceState, err)
		}
	}
}

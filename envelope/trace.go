package envelope

import (
	"context"
	"crypto/rand"
	"crypto/sha256"
	"encoding/hex"

	"go.opentelemetry.io/otel/trace"
)

const (
	traceParentLength = len("00-") + 32 + len("-") + 16 + len("-00")
	// knownFlags are "sampled" and "random"; the other bits are reserved.
	knownFlags = 0x03
	// maxTraceState is the longest that 32 members can be.
	maxTraceState = 32 * (256 + 1 + 256 + 1)
)

// parseTrace returns an invalid SpanContext for a broken traceparent, and drops
// a broken tracestate. OpenTelemetry's propagator is not used because it is
// reachable only through a context, and refuses reserved flag bits.
func parseTrace(parent, state string) trace.SpanContext {
	if len(parent) < traceParentLength || parent[2] != '-' || parent[35] != '-' || parent[52] != '-' {
		return trace.SpanContext{}
	}
	var (
		config         = trace.SpanContextConfig{Remote: true}
		version, flags [1]byte
	)
	if !unhex(version[:], parent[:2]) || !unhex(config.TraceID[:], parent[3:35]) ||
		!unhex(config.SpanID[:], parent[36:52]) || !unhex(flags[:], parent[53:55]) || version[0] == 0xff {
		return trace.SpanContext{}
	}
	// Only a later version may append fields.
	if len(parent) > traceParentLength && (version[0] == 0 || parent[traceParentLength] != '-') {
		return trace.SpanContext{}
	}
	config.TraceFlags = trace.TraceFlags(flags[0] & knownFlags)
	if len(state) <= maxTraceState {
		config.TraceState, _ = trace.ParseTraceState(state)
	}
	return trace.NewSpanContext(config)
}

// unhex decodes lower-case hexadecimal, the only kind that a traceparent allows.
func unhex(into []byte, s string) bool {
	for i := range len(s) {
		c := s[i]
		switch {
		case '0' <= c && c <= '9':
			c -= '0'
		case 'a' <= c && c <= 'f':
			c -= 'a' - 10
		default:
			return false
		}
		into[i/2] = into[i/2]<<4 | c
	}
	return true
}

func validTraceState(state string) bool {
	_, err := trace.ParseTraceState(state)
	return err == nil && len(state) <= maxTraceState
}

// cleanTrace returns the headers as we would send them, or "" if they are broken.
func cleanTrace(parent, state string) (cleanParent, cleanState string) {
	span := parseTrace(parent, state)
	if !span.IsValid() {
		return "", ""
	}
	if parent[:2] != "00" || parent[53:] > "03" {
		parent = formatTrace(span.TraceID(), span.SpanID(), span.TraceFlags())
	}
	return parent, span.TraceState().String()
}

func formatTrace(traceID trace.TraceID, spanID trace.SpanID, flags trace.TraceFlags) string {
	b := append(make([]byte, 0, traceParentLength), "00-"...)
	b = append(hex.AppendEncode(b, traceID[:]), '-')
	b = append(hex.AppendEncode(b, spanID[:]), '-')
	return string(hex.AppendEncode(b, []byte{byte(flags & knownFlags)}))
}

// madeUpTrace is marked as sampled: otherwise a consumer with OpenTelemetry's
// default sampler would record nothing for a producer that has no SDK.
func madeUpTrace(traceID trace.TraceID, spanID trace.SpanID) string {
	return formatTrace(traceID, spanID, trace.FlagsSampled)
}

// standInTrace is the trace of a record that came with none.
func standInTrace(eventID string) string {
	sum := sha256.Sum256([]byte(eventID))
	return madeUpTrace(trace.TraceID(sum[:16]), trace.SpanID(sum[16:24]))
}

func newTrace() string {
	var b [24]byte
	_, _ = rand.Read(b[:]) // never fails
	return madeUpTrace(trace.TraceID(b[:16]), trace.SpanID(b[16:]))
}

// traceOf returns the context's trace, or a new one.
func traceOf(ctx context.Context) (parent, state string) {
	if span := trace.SpanContextFromContext(ctx); span.IsValid() {
		return formatTrace(span.TraceID(), span.SpanID(), span.TraceFlags()), span.TraceState().String()
	}
	if parent := originOf(ctx).traceParent; parent != "" {
		return parent, ""
	}
	return newTrace(), ""
}

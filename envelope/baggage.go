package envelope

import (
	"cmp"
	"context"
	"net/http"
	"slices"
	"strings"

	"go.opentelemetry.io/otel/baggage"
)

// The most baggage that an event carries. W3C lets any hop drop what is beyond these.
const (
	maxBaggageMembers = 64
	maxBaggageBytes   = 8192
	// maxBaggageRead bounds the work that a header can cause.
	maxBaggageRead = 8 * maxBaggageBytes
)

// BaggageMiddleware is [Middleware] that also takes OpenTelemetry baggage from the request's
// baggage header: the members with the given keys, or all if none is given. Events added
// during the request carry them to their handlers.
//
// A client can send any value, such as another tenant's id. So use it for requests from your
// own services, and at the edge set baggage from what you have authenticated. A member that
// the context already has is never replaced.
func BaggageMiddleware(next http.Handler, keys ...string) http.Handler {
	keys = slices.Clone(keys)
	return Middleware(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		sent := parseBaggage(strings.Join(r.Header.Values(HeaderBaggage), ","), keys)
		for _, own := range baggage.FromContext(r.Context()).Members() {
			sent, _ = sent.SetMember(own) // it is valid, being in a context
		}
		next.ServeHTTP(w, r.WithContext(baggage.ContextWithBaggage(r.Context(), sent)))
	}))
}

// parseBaggage returns the members with the given keys, or all for none. It goes member by
// member, so that one which is broken or huge costs no other.
func parseBaggage(header string, keys []string) baggage.Baggage {
	if header == "" {
		return baggage.Baggage{}
	}
	if len(header) > maxBaggageRead {
		header = header[:max(0, strings.LastIndexByte(header[:maxBaggageRead], ','))]
	}
	byKey := map[string]baggage.Member{}
	for text := range strings.SplitSeq(header, ",") {
		one, _ := baggage.Parse(text)
		for _, m := range one.Members() {
			if len(keys) == 0 || slices.Contains(keys, m.Key()) {
				byKey[m.Key()] = m
			}
		}
	}
	members := make([]baggage.Member, 0, len(byKey))
	for _, m := range byKey {
		members = append(members, m)
	}
	parsed, _ := baggage.Parse(formatBaggage(members))
	return parsed
}

// formatBaggage returns the header for the members that fit. The shortest go first, so that
// a large value cannot push out a tenant's id.
func formatBaggage(members []baggage.Member) string {
	var texts []string
	for _, m := range members {
		// It is empty for a key that a header cannot hold.
		if text := m.String(); text != "" {
			texts = append(texts, text)
		}
	}
	slices.SortFunc(texts, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
	size := -len(",")
	for i, text := range texts {
		if size += len(",") + len(text); i == maxBaggageMembers || size > maxBaggageBytes {
			texts = texts[:i]
			break
		}
	}
	return strings.Join(texts, ",")
}

// cleanBaggage returns the header as we would send it.
func cleanBaggage(header string) string { return formatBaggage(parseBaggage(header, nil).Members()) }

// withBaggage gives ctx exactly the header's baggage: any of its own is another request's.
func withBaggage(ctx context.Context, header string) context.Context {
	if header == "" && baggage.FromContext(ctx).Len() == 0 {
		return ctx
	}
	return baggage.ContextWithBaggage(ctx, parseBaggage(header, nil))
}

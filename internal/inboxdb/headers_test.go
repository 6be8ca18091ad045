package inboxdb

import (
	"maps"
	"strings"
	"testing"
)

func TestHeadersComeBackAsTheyWere(t *testing.T) {
	texts := append([]string{"event-id", "\x00", "\xff\xe0\x80"}, usualNames...)
	for _, size := range []int{0, 1, 95, 96, 127, 128, 255, 256, 70_000} {
		texts = append(texts, strings.Repeat("\xe1", size))
	}
	for _, value := range texts {
		headers := map[string]string{}
		for _, name := range texts {
			headers[name] = value
		}
		if got := splitHeaders(joinHeaders(headers)); !maps.Equal(got, headers) {
			t.Errorf("the value %.20q (%d bytes) has not come back under each name", value, len(value))
		}
	}
}

// These bytes are stored data.
func TestStoredHeadersKeepTheirMeaning(t *testing.T) {
	const (
		long  = "\x00\x00\x00\x05After\x00\x00\x00\x01x" // as the migration writes them
		short = "\x81a\x82bc"
	)
	if got, want := splitHeaders([]byte(long+short)), (map[string]string{"After": "x", "a": "bc"}); !maps.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
	names := strings.Fields(`Event-Id Event-Type Schema-Version Schema-Versions Source-Service Aggregate-Id Correlation-Id Causation-Id
		Idempotency-Key Occurred-At Published-At traceparent tracestate baggage Position After _watermill_message_uuid`)
	for i, name := range names {
		stored := []byte{0xe0 + byte(i), 0x81, 'x'}
		if got := splitHeaders(stored); got[name] != "x" {
			t.Errorf("%x is read as %q, want it to be %s", stored, got, name)
		}
		if got := joinHeaders(map[string]string{name: "x"}); string(got) != string(stored) {
			t.Errorf("%s is stored as %x, want %x", name, got, stored)
		}
	}
}

func TestDamagedHeadersAreReadAsFarAsTheyAreWhole(t *testing.T) {
	for _, damage := range []string{"\x81", "\x81b", "\x81b\x85c", "\xe0", "\xff\x81c", "\x81b\xff", "\x00\x00", "\x7f\xff\xff\xffb", "\x85\x81b\x80"} {
		if got := splitHeaders([]byte("\x81a\x80" + damage)); !maps.Equal(got, map[string]string{"a": ""}) {
			t.Errorf("with %q at the end: got %q, want only the header before it", damage, got)
		}
	}
}

package order_test

import (
	"cmp"
	"slices"
	"strings"
	"testing"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/internal/wire/order"
)

func TestAfterHasAFixedForm(t *testing.T) {
	entries := []order.Entry{
		{Type: "review.created", ID: "01J", Topic: "review.created"},
		{Type: "ArchiveAccepted", ID: "a=b&c@d e", Topic: "ltans.events"},
	}
	const want = "ArchiveAccepted=a%3Db%26c%40d+e@ltans.events&review.created=01J"
	if got := order.FormatAfter(entries); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

func TestAfterRoundTripsIDsWithAnySeparator(t *testing.T) {
	part := rapid.StringOfN(rapid.RuneFrom([]rune("ab=&@%+:;, /é語")), 1, 20, -1)
	entry := rapid.Custom(func(t *rapid.T) order.Entry {
		return order.Entry{Type: part.Draw(t, "type"), ID: part.Draw(t, "id"), Topic: part.Draw(t, "topic")}
	})
	rapid.Check(t, func(t *rapid.T) {
		want := rapid.SliceOfDistinct(entry, func(e order.Entry) string { return e.Type }).Draw(t, "entries")
		got, err := order.ParseAfter(order.FormatAfter(want))
		slices.SortFunc(want, func(a, b order.Entry) int { return cmp.Compare(a.Type, b.Type) })
		if err != nil || !slices.Equal(got, want) {
			t.Fatalf("got %v, %v; want %v", got, err, want)
		}
	})
}

func TestBrokenHeadersAreRefused(t *testing.T) {
	for _, header := range []string{
		"a", "a=", "=b", "a=b&", "a=b@", "a=%zz", "a=%00", "a=%ff", "a=" + strings.Repeat("x", 256),
		strings.Repeat("a=b&", order.MaxEntries) + "a=b",
	} {
		if entries, err := order.ParseAfter(header); err == nil {
			t.Errorf("After %.40q was read as %v", header, entries)
		}
	}
	for _, header := range []string{"7", ":7", "box:", "box:0", "box:-1", "box:1:2", "box:1.0", "b\x00x:1", "box:9223372036854775808"} {
		if position, err := order.ParsePosition(header); err == nil {
			t.Errorf("Position %q was read as %v", header, position)
		}
	}
}

func FuzzAfter(f *testing.F) {
	for _, seed := range []string{"", "a=b", "a=b@c&d=%26", "a=b@c@d", "&&", "%=%"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		entries, err := order.ParseAfter(header)
		if err != nil {
			return
		}
		again, err := order.ParseAfter(order.FormatAfter(entries))
		if err != nil || len(again) != len(entries) {
			t.Fatalf("%v was written, then read as %v, %v", entries, again, err)
		}
		for _, e := range entries {
			if !slices.Contains(again, e) || strings.ContainsRune(e.ID+e.Type+e.Topic, 0) {
				t.Fatalf("entry %q is lost or cannot be stored", e)
			}
		}
	})
}

func FuzzPosition(f *testing.F) {
	for _, seed := range []string{"box:1", "box:+07", ":", "a:b:1"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, header string) {
		position, err := order.ParsePosition(header)
		if err != nil || header == "" {
			return
		}
		if again, err := order.ParsePosition(position.String()); err != nil || again != position {
			t.Fatalf("%v was written, then read as %v, %v", position, again, err)
		}
	})
}

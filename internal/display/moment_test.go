package display

import (
	"testing"
	"time"
)

func TestAMomentIsAnAgeADateOrATime(t *testing.T) {
	t.Parallel()
	now := time.Date(2026, 2, 10, 12, 0, 0, 0, time.UTC)
	for text, want := range map[string]string{
		"0s": "2026-02-10T12:00:00Z", "90m": "2026-02-10T10:30:00Z", " 7d ": "2026-02-03T12:00:00Z", "2d3h": "2026-02-08T09:00:00Z",
		"2026-01-31": "2026-01-31T00:00:00Z", "2026-01-31 09:05": "2026-01-31T09:05:00Z", "2026-01-31 09:05:07 UTC": "2026-01-31T09:05:07Z",
		"2026-01-31T09:05:07.5": "2026-01-31T09:05:07Z", "2026-01-31T09:00:00+05:00": "2026-01-31T04:00:00Z",
		"": "", "soon": "", "-1h": "", "-1d": "", "d": "", "1d-1h": "", "7": "", "99999d": "", "65535d2000000h": "", "2026-02-30": "",
	} {
		m, err := ParseMoment(text)
		if got := Time(m.Time(now)); got != want || (err != nil) != (want == "") {
			t.Errorf("%q: got %q and %v, want %q", text, got, err, want)
		}
	}
}

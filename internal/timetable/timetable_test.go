package timetable_test

import (
	"strings"
	"testing"
	"time"
	_ "time/tzdata"

	"pgregory.net/rapid"

	"github.com/kazmaps/eventkit/internal/timetable"
)

func parse(t rapid.TB, expression, zone string) timetable.Timetable {
	t.Helper()
	in, err := time.LoadLocation(zone)
	if err != nil {
		t.Fatal(err)
	}
	table, err := timetable.Parse(expression, in)
	if err != nil {
		t.Fatal(err)
	}
	return table
}

func TestTheNextTimes(t *testing.T) {
	t.Parallel()
	const layout = "2006-01-02T15:04-07"
	for name, c := range map[string]struct{ expression, zone, from, want string }{
		"a zone":                     {"0 9 * * *", "Asia/Almaty", "2026-06-01T04:00+00", "2026-06-02T09:00+05 2026-06-03T09:00+05"},
		"a skipped time":             {"30 2 * * *", "Europe/Berlin", "2026-03-28T12:00+01", "2026-03-29T03:00+02 2026-03-30T02:30+02"},
		"a skipped hour":             {"*/30 * * * *", "Europe/Berlin", "2026-03-29T01:00+01", "2026-03-29T01:30+01 2026-03-29T03:00+02 2026-03-29T03:30+02"},
		"a skipped midnight":         {"@daily", "America/Santiago", "2026-09-05T12:00-04", "2026-09-06T01:00-03 2026-09-07T00:00-03"},
		"a skipped day":              {"0 9 * * *", "Pacific/Apia", "2011-12-29T12:00-10", "2011-12-31T00:00+14 2011-12-31T09:00+14"},
		"a repeated time":            {"30 2 * * *", "Europe/Berlin", "2026-10-24T12:00+02", "2026-10-25T02:30+02 2026-10-26T02:30+01"},
		"from the repeated hour":     {"30 2 * * *", "Europe/Berlin", "2026-10-25T02:10+01", "2026-10-26T02:30+01"},
		"a repeated time, westwards": {"30 1 * * *", "America/New_York", "2026-10-31T12:00-04", "2026-11-01T01:30-04 2026-11-02T01:30-05"},
		"an interval":                {"@every 1h", "Europe/Berlin", "2026-10-25T00:10+00", "2026-10-25T01:10+00 2026-10-25T02:10+00"},
		"Sunday as 7":                {" 0  9 * * 6-7 ", "UTC", "2026-06-01T00:00+00", "2026-06-06T09:00+00 2026-06-07T09:00+00 2026-06-13T09:00+00"},
		"names":                      {"0 9 * JUN Mon,7", "UTC", "2026-06-02T00:00+00", "2026-06-07T09:00+00 2026-06-08T09:00+00"},
		"a rare day":                 {"0 0 29 2 *", "UTC", "2096-03-01T00:00+00", "2104-02-29T00:00+00"},
	} {
		table := parse(t, c.expression, c.zone)
		at, err := time.Parse(layout, c.from)
		if err != nil {
			t.Fatal(err)
		}
		for want := range strings.FieldsSeq(c.want) {
			if at = table.Next(at); at.Format(layout) != want {
				t.Errorf("%s: got %s, want %s", name, at.Format(layout), want)
			}
		}
	}
}

func TestLatestIsTheLastOfTheNextTimes(t *testing.T) {
	t.Parallel()
	rapid.Check(t, func(t *rapid.T) {
		table := parse(t, rapid.SampledFrom([]string{"*/20 * * * *", "30 2 * * *", "0 9 * * 1-5", "@monthly", "@every 7h"}).Draw(t, "expression"),
			rapid.SampledFrom([]string{"UTC", "Europe/Berlin", "Australia/Lord_Howe"}).Draw(t, "zone"))
		first := table.Next(time.Date(2026, 1, rapid.IntRange(1, 365).Draw(t, "day"), 0, 0, 0, 0, time.UTC))
		now := first.Add(time.Duration(rapid.IntRange(0, 60*24*70).Draw(t, "minutes")) * time.Minute)
		want := first
		for next := table.Next(want); !next.After(now); next = table.Next(next) {
			want = next
		}
		if got := table.Latest(first, now); !got.Equal(want) {
			t.Fatalf("got %s, want %s", got, want)
		}
	})
}

func TestABadExpressionIsRefusedWithItsCause(t *testing.T) {
	t.Parallel()
	for expression, want := range map[string]string{
		" ": "empty", "TZ=UTC": "time zone", "CRON_TZ=UTC 0 9 * * *": "time zone", "0 0 9 * * *": "5 fields", "0 24 * * *": "above maximum",
		"0 0 30 2 *": "no day", "@every": "duration", "@every 1d": "duration", "@every 10ms": "second or more", "@every -1h": "duration",
		"@sometimes": "descriptor", ", * * * *": "no day",
	} {
		if _, err := timetable.Parse(expression, time.UTC); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%q: got %v, want an error with %q", expression, err, want)
		}
	}
}

// Package timetable says when a recurring event falls due. It does no I/O.
package timetable

import (
	"errors"
	"fmt"
	"regexp"
	"strings"
	"time"

	"github.com/robfig/cron/v3"
)

// Timetable is an endless series of times.
type Timetable interface {
	// Next returns the time that follows t. An interval is counted from t.
	Next(t time.Time) time.Time
	// Latest returns the last time of the series that begins at first and is not after now.
	// first must not be after now.
	Latest(first, now time.Time) time.Time
	// String is the same for two timetables only if they have the same times.
	String() string
}

// Parse reads five cron fields, a name such as "@daily", or "@every" and a duration.
// The fields are of the wall clock in a time zone.
func Parse(expression string, in *time.Location) (Timetable, error) {
	fields := strings.Fields(strings.ToLower(expression))
	switch {
	case len(fields) == 0:
		return nil, errors.New("it is empty")
	case strings.Contains(fields[0], "tz="):
		return nil, errors.New("give the time zone as an argument")
	case fields[0] == "@every":
		return parseInterval(strings.Join(fields[1:], ""))
	}
	return parseCalendar(fields, in)
}

// interval is a fixed time between events, which no change of the clocks affects.
type interval time.Duration

func parseInterval(text string) (Timetable, error) {
	d, err := time.ParseDuration(text)
	if err != nil || d < time.Second {
		return nil, errors.New("want a duration of a second or more after @every, such as 90s or 24h")
	}
	// Postgres keeps the next time in microseconds.
	return interval(d.Truncate(time.Microsecond)), nil
}

func (i interval) Next(t time.Time) time.Time { return t.Add(time.Duration(i)) }

func (i interval) Latest(first, now time.Time) time.Time {
	return first.Add(now.Sub(first).Truncate(time.Duration(i)))
}

func (i interval) String() string { return "@every " + time.Duration(i).String() }

// calendar is a cron expression in a time zone.
//
// The cron library skips a time that the clocks skip, and repeats one that they repeat. So it is
// given only wall-clock readings, written as times in UTC, and we find the moment of each.
type calendar struct {
	text     string
	readings cron.Schedule
	in       *time.Location
}

func parseCalendar(fields []string, in *time.Location) (Timetable, error) {
	text := strings.Join(fields, " ") + " in " + in.String()
	if len(fields) == 5 {
		fields[4] = withSundayAsZero(fields[4])
	}
	readings, err := cron.ParseStandard("TZ=UTC " + strings.Join(fields, " "))
	if err != nil {
		return nil, fmt.Errorf("%w; the fields are minute, hour, day of the month, month and day of the week", err)
	}
	if readings.Next(time.Unix(0, 0)).IsZero() {
		return nil, errors.New("no day matches it")
	}
	return calendar{text, readings, in}, nil
}

var rangeToSeven = regexp.MustCompile(`^(\w+)-7$`)

// withSundayAsZero rewrites days of the week that have 7 for Sunday, as crontabs may and the library may not.
func withSundayAsZero(field string) string {
	days := strings.Split(field, ",")
	for i, day := range days {
		if day == "7" {
			days[i] = "0"
		} else {
			days[i] = rangeToSeven.ReplaceAllString(day, "$1-6,0")
		}
	}
	return strings.Join(days, ",")
}

func (c calendar) Next(t time.Time) time.Time {
	reading := c.readingAt(t)
	for {
		next := c.readings.Next(reading)
		if next.IsZero() {
			// The library looks five years ahead, and two leap days can be eight apart.
			reading = reading.AddDate(4, 0, 0)
			continue
		}
		reading = next
		// In an hour that the clocks repeat, the next readings have come once already.
		if moment := c.momentOf(reading); moment.After(t) {
			return moment
		}
	}
}

func (c calendar) Latest(first, now time.Time) time.Time {
	// Look back twice as far each time, so that a long downtime takes few steps.
	latest := first
	for back := time.Minute; now.Add(-back).After(first); back *= 2 {
		if next := c.Next(now.Add(-back)); !next.After(now) {
			latest = next
			break
		}
	}
	for next := c.Next(latest); !next.After(now); next = c.Next(next) {
		latest = next
	}
	return latest.In(c.in)
}

func (c calendar) String() string { return c.text }

func (c calendar) offsetAt(t time.Time) time.Duration {
	_, seconds := t.In(c.in).Zone()
	return time.Duration(seconds) * time.Second
}

func (c calendar) readingAt(t time.Time) time.Time { return t.UTC().Add(c.offsetAt(t)) }

// momentOf returns when the clocks first show a reading, or when they jump over it.
func (c calendar) momentOf(reading time.Time) time.Time {
	const day = 24 * time.Hour
	byOldOffset := reading.Add(-c.offsetAt(reading.Add(-day))).In(c.in)
	byNewOffset := reading.Add(-c.offsetAt(reading.Add(day))).In(c.in)
	switch {
	case c.readingAt(byOldOffset).Equal(reading):
		return byOldOffset
	case c.readingAt(byNewOffset).Equal(reading):
		return byNewOffset
	}
	jump, _ := byOldOffset.ZoneBounds()
	return jump
}

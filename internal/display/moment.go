package display

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// Moment is a time as a person gives it: when, or how long ago. The zero value is no time.
type Moment struct {
	at    time.Time
	ago   time.Duration
	isAge bool
}

// ParseMoment reads an age (90m, 7d, 2d3h), a date, or a date with a time. A time
// without a zone is in UTC, as all that is shown.
func ParseMoment(text string) (Moment, error) {
	text = strings.TrimSpace(text)
	stamp := strings.Replace(strings.TrimSuffix(text, " UTC"), " ", "T", 1)
	for _, layout := range [...]string{time.RFC3339, "2006-01-02T15:04:05", "2006-01-02T15:04Z07:00", "2006-01-02T15:04", time.DateOnly} {
		if at, err := time.Parse(layout, stamp); err == nil {
			return Moment{at: at}, nil
		}
	}
	ago, err := ParseAge(text)
	if err != nil {
		return Moment{}, errors.New("want an age such as 90m, 24h or 7d, or a time such as 2026-01-31, 2026-01-31 09:00 or 2026-01-31T09:00:00Z")
	}
	return Moment{ago: ago, isAge: true}, nil
}

// Time returns the moment, counting an age back from now.
func (m Moment) Time(now time.Time) time.Time {
	if m.isAge {
		return now.Add(-m.ago)
	}
	return m.at
}

// ParseAge reads what Age writes, and any of Go's durations that is not negative.
func ParseAge(text string) (time.Duration, error) {
	const day = 24 * time.Hour
	var (
		days uint64
		err  error
	)
	if digits, rest, ok := strings.Cut(text, "d"); ok {
		days, err = strconv.ParseUint(digits, 10, 16)
		text = "0h" + rest
	}
	age, ageErr := time.ParseDuration(text)
	whole := time.Duration(days) * day // 16 bits of days fit
	if err != nil || ageErr != nil || age < 0 || age > math.MaxInt64-whole {
		return 0, errors.New("want a duration such as 90m, 24h or 7d")
	}
	return whole + age, nil
}

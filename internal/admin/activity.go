package admin

import (
	"context"
	"slices"
	"sync"
	"time"
)

const (
	activityMinutes = 60
	// A first look at a minute stops at this many claims.
	firstLook = 2000
	// countBudget is about how many claims of the busier minutes one call goes on to count.
	countBudget = 200_000
	// A claim has the time at which its transaction began, so the newest minutes still grow.
	growingMinutes = 2
)

// Minute is how many events a group handled in one minute.
type Minute struct {
	Start   time.Time
	Handled int64
	// Partial says that there were more, which a later call will count.
	Partial bool
}

// Activity counts what the groups of one Store have handled. It remembers the minutes
// that are over, and spreads the counting of a busy hour over several calls, so that
// none reads millions of rows. The zero value is ready, and safe for concurrent use.
type Activity struct {
	mu      sync.Mutex
	counted map[string][]Minute
}

// LastHour returns a group's last sixty minutes, oldest first. The last is under way.
func (a *Activity) LastHour(ctx context.Context, s *Store, group string) ([]Minute, error) {
	now, err := s.Now(ctx)
	if err != nil {
		return nil, err
	}
	hour := a.recall(group, now.UTC().Truncate(time.Minute))
	var open []*Minute // newest first
	for i := range slices.Backward(hour) {
		if hour[i].Partial {
			open = append(open, &hour[i])
		}
	}
	if _, err := s.fillMinutes(ctx, group, open, firstLook); err != nil {
		return nil, err
	}
	budget := int64(countBudget)
	for i, m := range open {
		if !m.Partial || budget <= 0 {
			continue
		}
		read, err := s.fillMinutes(ctx, group, []*Minute{m}, 0)
		if err != nil {
			return nil, err
		}
		if i >= growingMinutes { // those are counted at every call, and must not starve the rest
			budget -= read
		}
	}
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.counted == nil {
		a.counted = map[string][]Minute{}
	}
	a.counted[group] = slices.Clone(hour[:len(hour)-growingMinutes])
	return hour, nil
}

// recall returns the hour that ends with the minute last, Partial where it is yet to be counted.
func (a *Activity) recall(group string, last time.Time) []Minute {
	a.mu.Lock()
	defer a.mu.Unlock()
	known := a.counted[group]
	hour := make([]Minute, activityMinutes)
	for i := range hour {
		start := last.Add(time.Duration(i+1-activityMinutes) * time.Minute)
		hour[i] = Minute{Start: start, Partial: true}
		if at := slices.IndexFunc(known, func(m Minute) bool { return m.Start.Equal(start) }); at >= 0 {
			hour[i] = known[at]
		}
	}
	return hour
}

// fillMinutes fills in the minutes from at most limit claims of each, or all for 0, and returns how many it read.
func (s *Store) fillMinutes(ctx context.Context, group string, minutes []*Minute, limit int64) (read int64, err error) {
	starts := make([]time.Time, len(minutes))
	for i, m := range minutes {
		starts[i] = m.Start
	}
	counts, err := s.CountMinutes(ctx, group, starts, limit)
	if err != nil {
		return 0, err
	}
	for i, m := range minutes {
		m.Handled = counts[i].Handled
		m.Partial = limit > 0 && counts[i].Claims == limit
		read += counts[i].Claims
	}
	return read, nil
}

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
	// The newest minutes still grow, so they are counted at every call.
	growingMinutes = 2
)

// Minute is how many events a group handled in one minute.
type Minute struct {
	Start   time.Time
	Handled int64
	// Partial says that there were more, which a later call will count.
	Partial bool

	countedAt time.Time
}

// Activity counts what the groups of one Store have handled. The zero value is ready, and safe
// for concurrent use.
//
// No minute is ever final: a claim has the time at which its transaction began, and a reset deletes
// claims. So each call counts the quiet minutes anew. The busy ones take turns, so that no call
// reads millions of rows, and meanwhile show their last count.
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
	hour := make([]Minute, activityMinutes)
	newestFirst := make([]*Minute, activityMinutes)
	for ago := range newestFirst {
		m := &hour[activityMinutes-1-ago]
		m.Start = now.UTC().Truncate(time.Minute).Add(-time.Duration(ago) * time.Minute)
		newestFirst[ago] = m
	}
	if _, err := s.fillMinutes(ctx, group, newestFirst, firstLook); err != nil {
		return nil, err
	}
	if _, err := s.fillMinutes(ctx, group, partial(newestFirst[:growingMinutes]), 0); err != nil {
		return nil, err
	}

	busy := partial(newestFirst)
	a.recall(group, busy)
	slices.SortStableFunc(busy, func(a, b *Minute) int { return a.countedAt.Compare(b.countedAt) })
	for budget := int64(countBudget); budget > 0 && len(busy) > 0; busy = busy[1:] {
		read, err := s.fillMinutes(ctx, group, busy[:1], 0)
		if err != nil {
			return nil, err
		}
		busy[0].countedAt = now
		budget -= read
	}
	a.remember(group, hour)
	return hour, nil
}

func partial(minutes []*Minute) []*Minute {
	return slices.DeleteFunc(slices.Clone(minutes), func(m *Minute) bool { return !m.Partial })
}

// recall gives busy minutes their last full counts.
func (a *Activity) recall(group string, busy []*Minute) {
	a.mu.Lock()
	defer a.mu.Unlock()
	for _, known := range a.counted[group] {
		at := slices.IndexFunc(busy, func(m *Minute) bool { return m.Start.Equal(known.Start) })
		if at >= 0 && !known.countedAt.IsZero() {
			*busy[at] = known
		}
	}
}

func (a *Activity) remember(group string, hour []Minute) {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.counted == nil {
		a.counted = map[string][]Minute{}
	}
	a.counted[group] = slices.Clone(hour)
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

package admin

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/jackc/pgx/v5"

	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	activityMinutes = 60
	// A first look at a minute stops at this many claims.
	firstLook = 2000
	// countBudget is about how many claims of the busier minutes one call goes on to count.
	countBudget = 200_000
	// A claim has the time at which its transaction began, so the newest minutes still grow.
	growingMinutes = 2

	// ORDER BY keeps the planner to the index inbox_age: under a LIMIT it would try its luck with the table.
	minutesSQL = `SELECT c.claims, c.handled
		FROM unnest($2::timestamptz[]) WITH ORDINALITY AS m (start, place), LATERAL (
			SELECT count(*) AS claims, count(*) FILTER (WHERE outcome = 'handled') AS handled FROM (
				SELECT outcome FROM {{schema}}.inbox
				WHERE group_name = $1 AND finished_at >= m.start AND finished_at < m.start + interval '1 minute'
				ORDER BY finished_at LIMIT nullif($3::bigint, 0)) first) c
		ORDER BY place`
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

type minuteCount struct{ Claims, Handled int64 }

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
	if _, err := s.countMinutes(ctx, group, open, firstLook); err != nil {
		return nil, err
	}
	budget := int64(countBudget)
	for i, m := range open {
		if !m.Partial || budget <= 0 {
			continue
		}
		read, err := s.countMinutes(ctx, group, []*Minute{m}, 0)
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

// countMinutes fills in the minutes from at most limit claims of each, or all for 0, and returns how many it read.
func (s *Store) countMinutes(ctx context.Context, group string, minutes []*Minute, limit int64) (read int64, err error) {
	starts := make([]time.Time, len(minutes))
	for i, m := range minutes {
		starts[i] = m.Start
	}
	counts, err := query(ctx, s, pgx.RowToStructByPos[minuteCount], minutesSQL, statement.Sendable(group), starts, limit)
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

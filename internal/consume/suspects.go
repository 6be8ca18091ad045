package consume

import (
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// suspects keeps apart the events that have met several crashes, so that the one which is the
// cause cannot take the others with it again.
type suspects struct {
	// lease is that of the suspect which began last, and until is when the next may begin beside it.
	lease int64
	until time.Time
}

func (s *suspects) mayBegin(now time.Time) bool { return !now.Before(s.until) }

func (s *suspects) update(now time.Time, returned []*lease, leased []*inboxdb.Lease) {
	if slices.ContainsFunc(returned, func(l *lease) bool { return l.Number == s.lease }) {
		*s = suspects{}
	}
	for _, l := range leased {
		if !l.Suspect || len(l.Events) == 0 {
			continue
		}
		// Most events that kill their process do so at once. One more crash would be the last for this one.
		apart := 5 * time.Second
		if l.Events[0].Crashes >= maxCrashes-1 {
			apart = time.Minute
		}
		*s = suspects{lease: l.Number, until: now.Add(apart)}
	}
}

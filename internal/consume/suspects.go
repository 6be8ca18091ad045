package consume

import (
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// suspects is the process's, since a crash takes all its consumers along.
var suspects suspectTurn

// suspectTurn keeps apart the events that have met several crashes, so that the one which is the
// cause cannot take the others with it again. It is safe for concurrent use.
type suspectTurn struct {
	mu sync.Mutex
	// holder has the turn, for the suspect under lease. That is 0 while it only asks for one.
	holder *leasing
	lease  int64
	// until is when the next may begin beside it.
	until time.Time
}

func (s *suspectTurn) free(now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !now.Before(s.until)
}

// take gives a loop the turn for one exchange, if it is free.
func (s *suspectTurn) take(ls *leasing, now time.Time) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if now.Before(s.until) {
		return false
	}
	// An exchange waits for a connection, and then for the answer.
	s.holder, s.lease, s.until = ls, 0, now.Add(2*inboxdb.Timeout)
	return true
}

// update follows each exchange. The loop keeps the turn only for a suspect that it has leased and not given back.
func (s *suspectTurn) update(ls *leasing, returned []*lease, leased []*inboxdb.Lease) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.holder == ls && (s.lease == 0 || slices.ContainsFunc(returned, func(l *lease) bool { return l.Number == s.lease })) {
		s.holder, s.until = nil, time.Time{}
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
		s.holder, s.lease, s.until = ls, l.Number, time.Now().Add(apart)
	}
}

package consume

import (
	"testing"
	"testing/synctest"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// leaseChecks lets a span pass second by second, and counts the sweeps that look for forgotten leases.
func leaseChecks(s *sweeps, span time.Duration) (checks int) {
	for range span / time.Second {
		if s.due(time.Now()) {
			if s.at = time.Now(); s.leasesDue() {
				s.leasesCheckedAt = time.Now()
				checks++
			}
		}
		time.Sleep(time.Second)
	}
	return checks
}

func TestForgottenLeasesAreLookedForWhileALostCommitCanStillLand(t *testing.T) {
	for name, cost := range map[string]time.Duration{"usually": 0, "beside an old snapshot": time.Second} {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				s := &sweeps{costs: [...]time.Duration{cost, cost, cost}}
				if got := leaseChecks(s, 30*time.Second); got != 1 {
					t.Errorf("after the start: %d checks, want 1", got)
				}
				s.trouble()
				if got := leaseChecks(s, inboxdb.LeaseTime); got != 10 {
					t.Errorf("after trouble: %d checks, want one each second", got)
				}
				if got := leaseChecks(s, 30*time.Second); got != 1 {
					t.Errorf("from then on: %d checks, want one last", got)
				}
			})
		})
	}
}

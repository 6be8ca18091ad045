package chaos

import (
	"io"
	"reflect"
	"testing"
	"time"
)

func TestTheSeedFixesThePlan(t *testing.T) {
	t.Parallel()
	if !reflect.DeepEqual(plan(Full, 7, 0), plan(Full, 7, 0)) || reflect.DeepEqual(plan(Full, 7, 0), plan(Full, 8, 0)) {
		t.Error("the plan must depend on the seed, and on nothing else")
	}
}

func TestEachPlanHasEveryKindOfFaultAndFitsItsStorm(t *testing.T) {
	t.Parallel()
	// A lethal job alone would take as long as the rest of the short run.
	for want, profile := range map[int]Profile{len(faults): Full, len(faults) - 1: Short} {
		kinds := map[int]bool{}
		for _, queue := range plan(profile, 1, 0) {
			for _, p := range queue {
				kinds[p.fault] = true
				if f := faults[p.fault]; p.due+f.lasts > profile.Storm {
					t.Errorf("%s: %q is due to end after %s", profile.Name, f.name, p.due+f.lasts)
				}
			}
		}
		if len(kinds) != want {
			t.Errorf("%s: %d kinds of fault, want %d", profile.Name, len(kinds), want)
		}
	}
}

func TestThePaceMakesUpForOutagesButBoundsTheBacklog(t *testing.T) {
	t.Parallel()
	s := &storm{profile: Profile{Events: 9000, Storm: 100 * time.Second}}
	for name, c := range map[string]struct {
		elapsed time.Duration
		now     progress
		want    int
	}{
		"on time":            {45 * time.Second, progress{4500, 9000}, 100},
		"after an outage":    {60 * time.Second, progress{3000, 6000}, 200},
		"far too late":       {200 * time.Second, progress{3000, 6000}, 360},
		"consumers are slow": {45 * time.Second, progress{2480, 3000}, 20},
		"consumers are fast": {30 * time.Second, progress{5980, 8000}, 20},
		"enough events":      {90 * time.Second, progress{9000, 18000}, 45},
		"nearly over":        {200 * time.Second, progress{9000, 17520}, 10},
	} {
		if got := s.rate(c.now, c.elapsed); got != c.want {
			t.Errorf("%s: %d events a second, want %d", name, got, c.want)
		}
	}
}

func TestARunFailsIfTooFewEffectsCameUnderAFault(t *testing.T) {
	t.Parallel()
	s := &storm{counts: make([]int, len(faults))}
	s.struck.Store(800)
	if s.report(io.Discard, 1000) != nil || s.report(io.Discard, 1001) == nil {
		t.Error("800 of 1,000 effects must pass, and 800 of 1,001 fail")
	}
}

func TestAStormGoesOnUntilItHasHadItsFaults(t *testing.T) {
	t.Parallel()
	s := &storm{profile: Profile{Events: 100, Faults: 500}, counts: make([]int, len(faults))}
	s.struck.Store(200)
	for total, want := range map[int64]bool{499: false, 500: true} {
		s.total.Store(total)
		if enough, err := s.enough(progress{100, 200}), s.report(io.Discard, 200); enough != want || (err == nil) != want {
			t.Errorf("after %d faults, enough is %v and the report says %v", total, enough, err)
		}
	}
}

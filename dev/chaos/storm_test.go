package chaos

import (
	"reflect"
	"testing"
	"time"
)

func TestTheSeedFixesThePlan(t *testing.T) {
	t.Parallel()
	if !reflect.DeepEqual(plan(Full, 7), plan(Full, 7)) || reflect.DeepEqual(plan(Full, 7), plan(Full, 8)) {
		t.Error("the plan must depend on the seed, and on nothing else")
	}
}

func TestTheFullPlanHasAHundredFaultsOfEveryKindAndAFifthAreSlow(t *testing.T) {
	t.Parallel()
	var all, slow int
	kinds := map[int]bool{}
	for _, queue := range plan(Full, 1) {
		for _, p := range queue {
			kinds[p.fault] = true
			if all++; faults[p.fault].slow {
				slow++
			}
		}
	}
	if all < 100 || 5*slow < all || len(kinds) != len(faults) {
		t.Errorf("%d faults of %d kinds out of %d, %d of them slow", all, len(kinds), len(faults), slow)
	}
}

func TestAFaultWaitsForSlowConsumersButNotForEver(t *testing.T) {
	t.Parallel()
	profile := Profile{Events: 500, Storm: 100 * time.Second} // 1,000 effects in all
	for _, c := range []struct {
		elapsed time.Duration
		effects int64
		want    bool
	}{
		{49 * time.Second, 1000, false},
		{50 * time.Second, 450, true},
		{99 * time.Second, 300, false},
		{100 * time.Second, 0, true},
	} {
		if got := profile.isDue(50*time.Second, c.elapsed, c.effects); got != c.want {
			t.Errorf("half way, after %s and %d effects: due is %t", c.elapsed, c.effects, got)
		}
	}
}

package chaos

import (
	"reflect"
	"testing"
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

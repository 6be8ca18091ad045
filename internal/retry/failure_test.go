package retry_test

import (
	"errors"
	"fmt"
	"math"
	"testing"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

func TestDelayDoublesUpToMaxWithJitter(t *testing.T) {
	policy := retry.Policy{Initial: time.Second, Max: 5 * time.Second}
	for failures, ceiling := range map[int]time.Duration{1: time.Second, 2: 2 * time.Second, 3: 4 * time.Second, 4: 5 * time.Second, math.MaxInt: 5 * time.Second} {
		seen := map[time.Duration]bool{}
		for range 100 {
			delay := policy.Delay(failures)
			if seen[delay] = true; delay < ceiling/2 || delay > ceiling {
				t.Fatalf("after %d failures the delay is %s, want %s to %s", failures, delay, ceiling/2, ceiling)
			}
		}
		if len(seen) < 2 {
			t.Errorf("after %d failures the delay has no jitter", failures)
		}
	}
	if delay := (retry.Policy{Initial: time.Hour, Max: math.MaxInt64}).Delay(500); delay < time.Hour {
		t.Errorf("the delay overflowed to %s", delay)
	}
}

func TestNextStopsAtTheBoundAndAtPermanentErrors(t *testing.T) {
	policy, err := retry.Policy{Attempts: 3, Max: time.Millisecond}.Resolve()
	if err != nil {
		t.Fatal(err)
	}
	plain := errors.New("no")
	if _, again := policy.Next(2, plain); !again {
		t.Error("no third attempt of three")
	}
	if _, again := policy.Next(3, plain); again {
		t.Error("a fourth attempt of three")
	}
	if _, again := policy.Next(1, fmt.Errorf("wrapped: %w", retry.Permanent(plain))); again {
		t.Error("a permanent error is retried")
	}
	if delay, _ := policy.Next(1, retry.After(plain, time.Hour)); delay != time.Hour {
		t.Errorf("the delay is %s although an hour was asked for", delay)
	}
	if retry.Permanent(nil) != nil || !errors.Is(retry.Permanent(plain), plain) {
		t.Error("Permanent does not keep its argument")
	}
}

package retry

import (
	"cmp"
	"fmt"
	"math/rand/v2"
	"time"
)

// Policy is a bounded exponential backoff. dlq.Retry converts to it.
type Policy struct {
	Attempts     int
	Initial, Max time.Duration
}

// Resolve fills in the defaults, or names the field that is wrong.
func (r Policy) Resolve() (Policy, error) {
	switch {
	case r.Attempts < 0:
		return r, fmt.Errorf("Retry.Attempts is %d, want 1 or more", r.Attempts)
	case r.Initial < 0:
		return r, fmt.Errorf("Retry.Initial is %s, want a positive duration", r.Initial)
	case r.Max < 0:
		return r, fmt.Errorf("Retry.Max is %s, want a positive duration", r.Max)
	case r.Max != 0 && r.Max < r.Initial:
		return r, fmt.Errorf("Retry.Max is %s, want at least Retry.Initial (%s)", r.Max, r.Initial)
	}
	r.Attempts = cmp.Or(r.Attempts, 10)
	r.Max = cmp.Or(r.Max, max(time.Minute, r.Initial))
	r.Initial = cmp.Or(r.Initial, min(time.Second, r.Max))
	return r, nil
}

// Ceiling is Initial, doubled for each failure after the first, up to Max.
func (r Policy) Ceiling(failures int) time.Duration {
	delay := r.Initial
	for ; failures > 1 && delay < r.Max; failures-- {
		delay += min(delay, r.Max-delay)
	}
	return delay
}

// Delay is the pause after the given number of failures, counted from 1: their
// Ceiling, less a random share of at most half.
func (r Policy) Delay(failures int) time.Duration {
	delay := r.Ceiling(failures)
	return delay - rand.N(delay/2+1) //nolint:gosec // jitter needs no secrecy
}

// Next says whether another attempt follows the given one, which failed with
// err, and after what pause.
func (r Policy) Next(attempt int, err error) (delay time.Duration, again bool) {
	if attempt >= r.Attempts || IsPermanent(err) {
		return 0, false
	}
	return max(r.Delay(attempt), Asked(err)), true
}

// Server spaces the tries of an activity whose server is in trouble. Its ceiling lets
// work resume within a few seconds of the server's return.
var Server = Policy{Initial: 20 * time.Millisecond, Max: 3 * time.Second}

// Probes spaces the calls of a handler that has said that its dependency is down.
var Probes = Policy{Initial: time.Second, Max: 30 * time.Second}

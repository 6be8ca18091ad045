// Package retry says whose failure an error is and when to try again, and has what
// the loops that try again share: an outage log and a wake-up signal.
package retry

import (
	"errors"
	"fmt"
	"time"
)

type permanentError struct{ error }

func (e permanentError) Unwrap() error { return e.error }

// Permanent marks err as one that no retry can mend. It keeps nil as nil.
func Permanent(err error) error {
	if err == nil {
		return nil
	}
	return permanentError{err}
}

// IsPermanent reports whether err wraps a result of Permanent.
func IsPermanent(err error) bool {
	_, ok := errors.AsType[permanentError](err)
	return ok
}

// delayedError asks for the next call to come no sooner than delay. Its blame is
// Handler, Snoozed or Dependency.
type delayedError struct {
	error
	delay time.Duration
	blame Blame
}

func (e delayedError) Unwrap() error { return e.error }

// After asks that the next attempt come no sooner than delay from now.
func After(err error, delay time.Duration) error {
	return delayedError{err, delay, Handler}
}

// Snooze asks for the same event again after delay.
func Snooze(delay time.Duration) error {
	return delayedError{fmt.Errorf("snoozed for %s", delay), delay, Snoozed}
}

// Unavailable says that what a handler depends on is down. It keeps nil as nil.
func Unavailable(err error, wait time.Duration) error {
	if err == nil {
		return nil
	}
	return delayedError{err, wait, Dependency}
}

// Asked returns the least pause that err asks for, or 0.
func Asked(err error) time.Duration {
	asked, _ := errors.AsType[delayedError](err)
	// The longest Duration would overflow the sums that it goes into.
	return min(max(asked.delay, 0), 100*365*24*time.Hour)
}

type blamelessError struct{ error }

func (e blamelessError) Unwrap() error { return e.error }

// Blameless marks err as a failure of our own connection or server. It keeps nil as nil.
func Blameless(err error) error {
	if err == nil {
		return nil
	}
	return blamelessError{err}
}

// IsBlameless reports whether err wraps a result of Blameless.
func IsBlameless(err error) bool {
	_, ok := errors.AsType[blamelessError](err)
	return ok
}

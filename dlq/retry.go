package dlq

import (
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

// Retry bounds the attempts at one event. The pause after a failure starts at
// Initial and doubles up to Max; jitter takes up to half off each. The zero value
// gives up after two to four minutes.
type Retry struct {
	// Attempts counts the first try, so 1 means no retry. Default 10.
	Attempts int
	// Initial is the pause after the first failure. Default 1 s, or Max if that is less.
	Initial time.Duration
	// Max is the longest pause. Default 1 min, or Initial if that is more.
	Max time.Duration
}

// Permanent marks a handler's error as one that no retry can help, so that the
// event is dead-lettered at once. The result wraps err, and is nil if err is.
func Permanent(err error) error {
	return retry.Permanent(err)
}

// Snooze is a handler's way to say "not yet": its event runs again after d, and no attempt
// is spent. Use it to poll something that is still under way. The aggregate's later events
// wait meanwhile, and a transactional handler's writes are rolled back.
func Snooze(d time.Duration) error {
	return retry.Snooze(d)
}

// Unavailable says that what the handler depends on is down, and that the event is not at
// fault. No attempt is spent, and the whole handler is held, on every replica. One call at
// a time is then let through, each for another event, until one succeeds: after wait, or
// if that is 0, after 1 s doubling to 30 s. So an outage of any length makes no dead letter.
//
// An event that is unavailable again after another has succeeded retries alone, and spends
// attempts. The result wraps err, and is nil if err is.
func Unavailable(err error, wait time.Duration) error {
	return retry.Unavailable(err, wait)
}

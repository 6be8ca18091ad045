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

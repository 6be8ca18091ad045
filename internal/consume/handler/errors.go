package handler

import (
	"context"
	"errors"
	"fmt"
	"time"
)

// ErrNotMine is wrapped by the error of a Router's handler for a record that it leaves
// alone. The record gets no claim, since a copy in another version may follow.
var ErrNotMine = errors.New("the record is of another type or version")

// TimeoutError is the failure of a handler that ran out of time.
type TimeoutError struct{ Limit time.Duration }

func (e TimeoutError) Error() string { return fmt.Sprintf("the handler timed out after %s", e.Limit) }
func (TimeoutError) Unwrap() error   { return context.DeadlineExceeded }

// PanicError is the failure of a handler that panicked.
type PanicError struct{ Text string }

func (e PanicError) Error() string { return e.Text }

// CrashError is the cause of an event that was running at so many crashes.
type CrashError int

func (e CrashError) Error() string {
	return fmt.Sprintf("the event kills its process: the process crashed or was killed %d times while handling it", int(e))
}

// EventErrors is the error of a batch job that fails only some of its events.
type EventErrors struct {
	Whole error
	// ByEvent maps event ids to their errors.
	ByEvent map[string]error
}

func (e EventErrors) Error() string { return e.Whole.Error() }
func (e EventErrors) Unwrap() error { return e.Whole }

// Package retry says whose failure an error is and when to try again, and has what
// the loops that try again share: an outage log and a wake-up signal.
package retry

import (
	"errors"
	"strings"
	"time"

	"github.com/jackc/pgx/v5/pgconn"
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

type delayedError struct {
	error
	delay time.Duration
}

func (e delayedError) Unwrap() error { return e.error }

// After asks that the next attempt come no sooner than delay from now.
func After(err error, delay time.Duration) error {
	return delayedError{err, delay}
}

type blamelessError struct{ error }

func (e blamelessError) Unwrap() error { return e.error }

// Blameless marks err as a fault of the surroundings, which spends no attempt.
func Blameless(err error) error {
	if err == nil {
		return nil
	}
	return blamelessError{err}
}

// IsBlameless reports whether err is no fault of the handler that met it: it was
// marked so, or Postgres is unreachable, short of resources, read-only, or chose
// the transaction as the loser of a deadlock or a serialisation conflict.
func IsBlameless(err error) bool {
	if _, ok := errors.AsType[blamelessError](err); ok {
		return true
	}
	if _, ok := errors.AsType[*pgconn.ConnectError](err); ok {
		return true
	}
	pgErr, ok := errors.AsType[*pgconn.PgError](err)
	if !ok {
		return false
	}
	for _, prefix := range []string{"40001", "40P01", "25006", "25P03", "0800", "53", "57P", "58"} {
		if strings.HasPrefix(pgErr.Code, prefix) {
			return true
		}
	}
	return false
}

package retry

import (
	"errors"
	"slices"
	"strings"

	"github.com/jackc/pgx/v5/pgconn"
)

// Blame says whose failure a call was, and so what becomes of its event.
type Blame int

const (
	// Nobody failed.
	Nobody Blame = iota
	// Stop is a call that we cancelled or never made. The event is free at once.
	Stop
	// Database is a failure of our own connection or server. It spends no attempt.
	Database
	// Snoozed is a handler that asked for its event again later. It spends no attempt.
	Snoozed
	// Dependency is an outage of what the handler depends on. It holds the handler.
	Dependency
	// Handler spends an attempt.
	Handler
	// Fatal makes a dead letter at once.
	Fatal
)

// Call is what is known of a handler's call once it is over. The error alone cannot
// tell whose failure it is: the handler may have got it from another database.
type Call struct {
	Err error

	Stopped  bool // we cancelled it
	TimedOut bool
	Stalled  bool // meanwhile our server was failing or silent, also for other connections

	// These are of the transaction and the connection that it was lent.
	Ended   bool // it committed or rolled back
	Aborted bool // a statement failed
	Lost    bool // the connection is closed
	Cut     bool // the handler is why
}

// Classify says whose failure a call was.
func Classify(c Call) Blame {
	asked, _ := errors.AsType[delayedError](c.Err)
	switch {
	case c.Ended:
		// Its writes may stand, so running it again could apply them twice.
		return Fatal
	case c.Err == nil:
		return Nobody
	case c.Stopped:
		return Stop
	case IsPermanent(c.Err):
		return Fatal
	case asked.blame == Snoozed || asked.blame == Dependency:
		return asked.blame
	case IsBlameless(c.Err):
		return Database
	case c.TimedOut || c.Lost && (c.Cut || hasCode(c.Err, tooSlow...)):
		if c.Stalled {
			return Database
		}
		return Handler
	case c.Lost, c.Aborted && hasCode(c.Err, serversFault...):
		return Database
	}
	return Handler
}

var (
	// serversFault are a lost conflict or deadlock, and a server that lacks disk or memory,
	// or fails to read. A limit that an administrator set is not among them.
	serversFault = []string{"40001", "40P01", "53000", "53100", "53200", "58000", "58030"}
	// tooSlow is transaction_timeout, which closes the connection.
	tooSlow = []string{"25P04"}
)

func hasCode(err error, codes ...string) bool {
	refusal, ok := errors.AsType[*pgconn.PgError](err)
	return ok && slices.ContainsFunc(codes, func(code string) bool { return strings.HasPrefix(refusal.Code, code) })
}

// IsDisconnection reports whether err is pgx's for a server that went away or cannot be reached.
func IsDisconnection(err error) bool {
	_, unreachable := errors.AsType[*pgconn.ConnectError](err)
	return unreachable || hasCode(err, "57P", "0800") || errors.Is(err, pgconn.ErrConnClosed)
}

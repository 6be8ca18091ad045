package retry_test

import (
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/jackc/pgx/v5/pgconn"

	"github.com/kazmaps/eventkit/internal/retry"
)

func sqlState(code string) error { return fmt.Errorf("query: %w", &pgconn.PgError{Code: code}) }

func TestOnlyOurOwnServersFaultIsBlameless(t *testing.T) {
	for code, want := range map[string]retry.Blame{
		"40001": retry.Database, "40P01": retry.Database, "53100": retry.Database, "53200": retry.Database, "58030": retry.Database,
		"53400": retry.Handler, "25006": retry.Handler, "58P01": retry.Handler, "08006": retry.Handler, "23505": retry.Handler,
		"42P01": retry.Handler, "22012": retry.Handler, "57014": retry.Handler, "55P03": retry.Handler, "08P01": retry.Handler,
	} {
		if got := retry.Classify(retry.Call{Err: sqlState(code), Aborted: true}); got != want {
			t.Errorf("SQLSTATE %s in our transaction: blame %d, want %d", code, got, want)
		}
		if got := retry.Classify(retry.Call{Err: sqlState(code)}); got != retry.Handler {
			t.Errorf("SQLSTATE %s from elsewhere: blame %d, want the handler", code, got)
		}
	}
}

func TestWhoseFailureItIs(t *testing.T) {
	plain := errors.New("no")
	down := retry.Unavailable(plain, time.Minute)
	for name, c := range map[string]struct {
		retry.Call
		want retry.Blame
	}{
		"success":                          {retry.Call{}, retry.Nobody},
		"a lost connection":                {retry.Call{Err: plain, Lost: true}, retry.Database},
		"one that the handler closed":      {retry.Call{Err: plain, Lost: true, Cut: true}, retry.Handler},
		"one closed for a slow handler":    {retry.Call{Err: sqlState("25P04"), Lost: true}, retry.Handler},
		"a timeout":                        {retry.Call{Err: plain, TimedOut: true, Lost: true}, retry.Handler},
		"a timeout in an outage":           {retry.Call{Err: plain, TimedOut: true, Stalled: true}, retry.Database},
		"another error in an outage":       {retry.Call{Err: plain, Stalled: true}, retry.Handler},
		"permanent, with a lost link":      {retry.Call{Err: retry.Permanent(sqlState("57P01")), Lost: true}, retry.Fatal},
		"permanent around blameless":       {retry.Call{Err: retry.Permanent(retry.Blameless(plain))}, retry.Fatal},
		"permanent inside unavailable":     {retry.Call{Err: retry.Unavailable(retry.Permanent(plain), 0)}, retry.Fatal},
		"permanent because we stopped it":  {retry.Call{Err: retry.Permanent(plain), Stopped: true}, retry.Stop},
		"an ended transaction, at a stop":  {retry.Call{Err: plain, Ended: true, Stopped: true}, retry.Fatal},
		"a dependency that hangs":          {retry.Call{Err: down, TimedOut: true}, retry.Dependency},
		"a wrapped snooze":                 {retry.Call{Err: fmt.Errorf("step: %w", retry.Snooze(0))}, retry.Snoozed},
		"a failure that asks for a pause":  {retry.Call{Err: retry.After(plain, time.Hour)}, retry.Handler},
		"a failure of our own in Complete": {retry.Call{Err: retry.Blameless(plain)}, retry.Database},
	} {
		if got := retry.Classify(c.Call); got != c.want {
			t.Errorf("%s: blame %d, want %d", name, got, c.want)
		}
	}
}

package main

import (
	"cmp"
	"os"
	"os/user"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/retry"
)

// moment is a flag for a time: how long ago, or when.
type moment struct {
	text string
	when display.Moment
}

func (m *moment) String() string { return m.text }
func (m *moment) Type() string   { return "time" }

func (m *moment) Set(text string) (err error) {
	m.text = text
	m.when, err = display.ParseMoment(text)
	return err
}

// time is zero if the flag was not given.
func (m *moment) time(now time.Time) time.Time { return m.when.Time(now) }

// period is the flags --since and --until.
type period struct{ since, until moment }

func (p *period) register(cmd *cobra.Command) {
	cmd.Flags().Var(&p.since, "since", "only from this time on: 24h, 7d or 2026-01-31T09:00:00Z")
	cmd.Flags().Var(&p.until, "until", "only before this time")
}

// resolve counts ages back from the database's clock.
func (p *period) resolve(cmd *cobra.Command, store *admin.Store) (since, until time.Time, err error) {
	now, err := store.Now(cmd.Context())
	return p.since.time(now), p.until.time(now), err
}

// actionFlags are the flags of what is audited.
type actionFlags struct {
	admin.Action
	dryRun bool
}

func (f *actionFlags) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Reason, "reason", "", "why, for the audit (required)")
	registerActor(cmd, &f.Actor)
}

func (f *actionFlags) registerGroup(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.Group, "group", "", "the consumer group (required)")
}

func (f *actionFlags) registerDryRun(cmd *cobra.Command) {
	cmd.Flags().BoolVar(&f.dryRun, "dry-run", false, "say what would be done, and do nothing")
}

func registerActor(cmd *cobra.Command, into *string) {
	cmd.Flags().StringVar(into, "actor", "", "your `name` for the audit (EVENTKIT_ACTOR, default user@host)")
}

// checkReason is for a command that acts on no group. A dry run needs no reason.
func (f *actionFlags) checkReason() error {
	if err := admin.CheckReason(f.Reason); err != nil && !f.dryRun {
		return usagef("--reason: %w", err)
	}
	return nil
}

// action returns the flags as an Action. A dry run needs no reason.
func (a *app) action(f actionFlags) (admin.Action, error) {
	action := admin.Action{Group: f.Group, Actor: a.actor(f.Actor), Reason: f.Reason}
	if f.dryRun {
		action.Reason = "dry run"
	}
	switch err := action.Validate(); {
	case action.Group == "":
		return action, usagef("--group is required")
	case strings.TrimSpace(action.Reason) == "":
		return action, usagef("--reason is required, for the audit")
	case err != nil:
		return action, usageError{err}
	}
	return action, nil
}

func (a *app) actor(given string) string {
	name := a.getenv("USER")
	if account, err := user.Current(); err == nil {
		name = account.Username
	}
	host, _ := os.Hostname()
	return retry.Printable(cmp.Or(given, a.getenv("EVENTKIT_ACTOR"), name+"@"+host))
}

// limitFlag is --limit.
type limitFlag uint32

func (l *limitFlag) register(cmd *cobra.Command) {
	cmd.Flags().Uint32Var((*uint32)(l), "limit", 100, "print at most this many; 0 for all")
}

// listPage is how many rows are in memory, and so how many a table aligns.
const listPage = 1000

// paged prints a listing page by page, and returns how many rows it had. fetch gets
// the last row of the page before, and at first the zero value.
func paged[T any](o *output, limit limitFlag, fetch func(last T, size int) ([]T, error), show func([]T)) (int, error) {
	var last T
	for total := 0; ; {
		size := listPage
		if limit > 0 {
			size = min(size, int(limit)-total)
		}
		rows, err := fetch(last, size+1)
		if err != nil {
			return total, err
		}
		more := len(rows) > size
		rows = rows[:min(size, len(rows))]
		show(rows)
		if total += len(rows); !more || o.err != nil {
			return total, o.err
		}
		if total == int(limit) {
			o.warn("there are more than these %d; --limit 0 lists all", total)
			return total, nil
		}
		last = rows[len(rows)-1]
	}
}

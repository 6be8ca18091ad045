package main

import (
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// pauseFlags are the flags that pause and resume share.
type pauseFlags struct {
	actionFlags
	handler string
}

func (f *pauseFlags) register(cmd *cobra.Command) {
	f.registerGroup(cmd)
	f.actionFlags.register(cmd)
	cmd.Flags().StringVar(&f.handler, "type", "", "only this event type, or the raw handler of this topic or pattern")
}

func (a *app) openPause(cmd *cobra.Command, f pauseFlags) (*admin.Store, admin.Action, error) {
	action, err := a.action(f.actionFlags)
	if err != nil {
		return nil, action, err
	}
	// A script's unset variable must not pass for the whole group.
	if cmd.Flags().Changed("type") && f.handler == "" {
		return nil, action, usagef("--type is empty; leave it out for the whole group")
	}
	store, err := a.store(cmd.Context())
	return store, action, err
}

func (a *app) pauseCommand() *cobra.Command {
	var (
		flags  pauseFlags
		length string
	)
	cmd := &cobra.Command{
		Use:   "pause --group G [--type T] [--for 1h] --reason R",
		Short: "Stop calling a group's handlers, or one of them, on all replicas",
		Long: `Stop calling a group's handlers, or one of them, on all replicas.

It is in force within 2 s, and lasts across restarts. Calls under way finish. Events wait
in Postgres, and the later events of their aggregates wait behind them.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			span, err := display.ParseAge(length)
			if cmd.Flags().Changed("for") && (err != nil || span < time.Second) {
				return usagef("--for is %q, want a duration of 1s or more, such as 90m or 2d", length)
			}
			store, action, err := a.openPause(cmd, flags)
			if err != nil {
				return err
			}
			hold, err := store.Pause(cmd.Context(), action, flags.handler, span)
			if err != nil {
				return err
			}
			a.out.line("%s", hold)
			a.out.line("It is in force within 2 s; calls under way finish. To end it: %s", hold.ResumeCommand())
			a.out.object(hold)
			return nil
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&length, "for", "", "resume by itself after this `duration`, such as 90m or 2d")
	return cmd
}

func (a *app) resumeCommand() *cobra.Command {
	var flags pauseFlags
	cmd := &cobra.Command{
		Use:   "resume --group G [--type T] --reason R",
		Short: "End the pause that was made with the same --group and --type, and those handlers' outages",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, action, err := a.openPause(cmd, flags)
			if err != nil {
				return err
			}
			lifted, err := store.Resume(cmd.Context(), action, flags.handler)
			if err != nil {
				return err
			}
			holds, err := store.Holds(cmd.Context(), action.Group)
			if err != nil {
				return err
			}
			// These still hold back some of what was asked for.
			holds = slices.DeleteFunc(holds, func(h admin.Hold) bool {
				return h.Kind != inboxdb.Paused || flags.handler != "" && h.Handler != ""
			})
			a.printResumed(action.Group, flags.handler, lifted, holds)
			if !lifted && len(holds) > 0 {
				return fmt.Errorf("nothing was resumed: use %s", holds[0].ResumeCommand())
			}
			return nil
		},
	}
	flags.register(cmd)
	return cmd
}

func (a *app) printResumed(group, handler string, lifted bool, remaining []admin.Hold) {
	switch {
	case lifted:
		a.out.line("Resumed.")
	case len(remaining) == 0:
		a.out.line("It was not paused or held.")
	}
	for _, h := range remaining {
		a.out.line("Still, %s", h)
	}
	a.out.object(struct {
		Group     string       `json:"group"`
		Handler   string       `json:"handler"`
		Resumed   bool         `json:"resumed"`
		Remaining []admin.Hold `json:"still_paused"`
	}{group, handler, lifted, append([]admin.Hold{}, remaining...)})
}

package main

import (
	"strings"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

func (a *app) resetCommand() *cobra.Command {
	var (
		flags actionFlags
		to    string
	)
	cmd := &cobra.Command{
		Use:   "reset --group G --to earliest|TIME --reason R",
		Short: "Have a stopped group handle its events again, to rebuild a projection",
		Long: `Have a stopped group handle its events again, to rebuild a projection.

It rewinds the group's offsets, and forgets the claims of the events that came first
from there on, except discards. Every effect of those events repeats: clear the
projection yourself, and expect mail and calls to be sent again. If it is interrupted,
run it again.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			var since moment
			if to != "earliest" {
				if err := since.Set(to); err != nil || to == "" {
					return usagef("--to is %q, want earliest, an age such as 7d, or a time such as 2026-01-31T09:00:00Z", to)
				}
			}
			action, err := a.action(flags)
			if err != nil {
				return err
			}
			store, client, err := a.storeAndCluster(cmd.Context())
			if err != nil {
				return err
			}
			now, err := store.Now(cmd.Context())
			if err != nil {
				return err
			}
			done, err := store.Reset(cmd.Context(), action, client, admin.ResetOptions{To: since.time(now), DryRun: flags.dryRun, Progress: a.showRead})
			if a.out.progress(""); err == nil || flags.dryRun && done.Records > 0 {
				a.printReset(done)
			}
			return err
		},
	}
	flags.registerGroup(cmd)
	flags.register(cmd)
	flags.registerDryRun(cmd)
	cmd.Flags().StringVar(&to, "to", "", "earliest, or a `time`: 7d or 2026-01-31T09:00:00Z (required)")
	return cmd
}

func (a *app) printReset(r admin.ResetResult) {
	a.out.object(r)
	rewound, forgot := "Rewound", "forgot"
	if r.DryRun {
		rewound, forgot = "Would rewind", "forget"
	}
	a.out.line("%s group %s over %s, and %s %s.", rewound, r.Group, display.Count(r.Records, "record"), forgot, display.Count(r.Forgotten, "claim"))
	if r.Discarded > 0 {
		a.out.line("Left discarded: %s.", display.Count(r.Discarded, "event"))
	}
	if len(r.Incomplete) > 0 {
		a.out.warn("Kafka no longer has the older records of %s: a rebuild will lack them", strings.Join(r.Incomplete, ", "))
	}
	a.out.warn("when the group starts, all effects of these events repeat, those outside its database too: mail, calls, and the events that it adds")
}

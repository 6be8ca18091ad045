package main

import (
	"context"
	"slices"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/reconcile"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
)

func (a *app) reconcileCommand() *cobra.Command {
	var (
		flags    actionFlags
		since    moment
		repair   bool
		catalogs catalogFlag
	)
	cmd := &cobra.Command{
		Use:   "reconcile --group G",
		Short: "Account for every event in a group's topics; exit 1 if any is missing or lost",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			flags.dryRun = !repair
			action, err := a.action(flags)
			if err != nil {
				return err
			}
			known, err := catalogs.load()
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
			report, err := reconcile.Run(cmd.Context(), store, client, reconcile.Options{
				Group: action.Group, Catalog: known, Since: since.time(now), Repair: repair, Actor: action.Actor, Reason: action.Reason,
				Missing:  a.printMissing,
				Progress: a.showRead,
			})
			if a.out.progress(""); err != nil {
				return err
			}
			return a.printReport(report)
		},
	}
	flags.registerGroup(cmd)
	catalogs.register(cmd)
	flags.register(cmd)
	cmd.Flags().Lookup("reason").Usage = "why, for the audit (required with --repair)"
	cmd.Flags().Var(&since, "since", "only records from this time on: 24h, 7d or 2026-01-31T09:00:00Z (default all)")
	cmd.Flags().BoolVar(&repair, "repair", false, "park the missing events to be run")
	return cmd
}

func (a *app) storeAndCluster(ctx context.Context) (*admin.Store, *kafkaclient.Client, error) {
	if _, err := a.brokerConfig(); err != nil {
		return nil, nil, err
	}
	store, err := a.store(ctx)
	if err != nil {
		return nil, nil, err
	}
	client, err := a.cluster(ctx)
	return store, client, err
}

func (a *app) printMissing(m reconcile.Missing) {
	word := "missing"
	if m.Repaired {
		word = "repaired"
	}
	a.out.progress("")
	a.out.line("%s %s (%s/%d/%d)", word, m.ID, m.Topic, m.Partition, m.Offset)
	a.out.object(struct {
		Kind string `json:"kind"`
		reconcile.Missing
	}{"missing", m})
}

func (a *app) printReport(r reconcile.Report) error {
	var lost int64
	for _, l := range r.Losses {
		lost += l.Records
		a.printLoss("lost", l)
	}
	a.out.object(struct {
		Kind string `json:"kind"`
		reconcile.Report
		Lost int64 `json:"lost"`
	}{"summary", r, lost})
	if r.Missing > 0 || len(r.Losses) > 0 {
		a.out.line("")
	}
	a.out.line("Group %s: %s in %s", r.Group, display.Count(r.Events, "event"), display.Count(r.Records, "record"))
	for _, row := range []struct {
		name  string
		count int64
	}{
		{"handled", r.Handled}, {"parked", r.Parked}, {"discarded", r.Discarded}, {"skipped", r.Skipped},
		{"before adoption", r.BeforeAdoption}, {"forgotten", r.Forgotten}, {"not yet reached", r.NotReached}, {"missing", r.Missing},
	} {
		a.out.line("  %-16s %*s", row.name, len(display.Number(r.Events)), display.Number(row.count))
	}
	if r.Forgotten > 0 {
		a.out.line("Forgotten events are as old as pruned claims, and are never repaired.")
	}
	if slices.ContainsFunc(r.Losses, func(l admin.Loss) bool { return l.Cause == inboxdb.Passed }) {
		a.out.line("If the other client has applied the records that it passed, run eventctl group accept-loss.")
	}
	if slices.ContainsFunc(r.Losses, func(l admin.Loss) bool { return l.Cause != inboxdb.Passed }) {
		a.out.line("Kafka no longer has the lost records. Once they are made up for, run eventctl group accept-loss.")
	}
	switch {
	case r.Missing > r.Repaired:
		a.out.line("To have the missing events run, add --repair --reason R.")
		return errFound
	case r.Repaired > 0:
		a.out.line("Parked %s to be run; eventctl dlq audit has the outcomes.", display.Count(r.Repaired, "event"))
	case len(r.Losses) == 0:
		a.out.line("Nothing is missing.")
	}
	if len(r.Losses) > 0 {
		return errFound
	}
	return nil
}

func (a *app) printLoss(word string, l admin.Loss) {
	a.out.line("%s: %s", word, l)
	a.out.object(struct {
		Kind string `json:"kind"`
		admin.Loss
	}{"loss", l})
}

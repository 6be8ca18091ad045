package main

import (
	"cmp"
	"context"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/wire/match"
)

const whatStays = "event ids in the claims and the audit, a hash of each aggregate, the outbox's aggregate ids and idempotency keys, and what operators wrote as reasons"

func (a *app) eraseCommand() *cobra.Command {
	var (
		flags               actionFlags
		aggregates, matches []string
	)
	cmd := &cobra.Command{
		Use:   "erase [--aggregate A]... [--match FIELD=VALUE]... --reason R",
		Short: "Remove what this database keeps of a person's events; exit 1 while some are on their way",
		Long: `Remove what this database keeps of a person's events; exit 1 while some are on their way.

It deletes their payloads, errors, step results and corrections, and ends those that are
dead, scheduled or rejected. Others are left to finish: run it again once they have.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			erasure := admin.Erasure{Aggregates: aggregates, Actor: a.actor(flags.Actor), Reason: flags.Reason, DryRun: flags.dryRun}
			for _, text := range matches {
				field, err := match.Parse(text)
				if err != nil {
					return usagef("--match: %w", err)
				}
				erasure.Fields = append(erasure.Fields, field)
			}
			if len(aggregates)+len(matches) == 0 || slices.Contains(aggregates, "") {
				return usagef("give --aggregate or --match, and neither empty")
			}
			if err := flags.checkReason(); err != nil {
				return err
			}
			return a.erase(cmd.Context(), erasure)
		},
	}
	flags.register(cmd)
	flags.registerDryRun(cmd)
	cmd.Flags().StringArrayVar(&aggregates, "aggregate", nil, "the events of this aggregate `id`; repeatable")
	cmd.Flags().StringArrayVar(&matches, "match", nil, "the events whose payload has `FIELD=VALUE`, at any depth; repeatable")
	return cmd
}

func (a *app) erase(ctx context.Context, erasure admin.Erasure) error {
	store, err := a.store(ctx)
	if err != nil {
		return err
	}
	r, err := store.Erase(ctx, erasure)
	verb := "Erased"
	if erasure.DryRun {
		verb = "Would erase"
	}
	a.printErased("removed", verb, r.Removed)
	if err != nil {
		return err
	}
	a.printErased("under-way", "Left to finish", r.UnderWay)
	a.out.line("%s %s with their errors and steps, %s and %s.", verb, display.Count(len(r.Removed), "event"),
		display.Count(r.Corrections, "correction"), display.Count(r.DiscardedRecords, "discarded record"))
	a.out.line("What stays: %s.", whatStays)
	a.printCopies(a.copiesIn(ctx, r.Topics))
	a.out.object(struct {
		Kind             string `json:"kind"`
		DryRun           bool   `json:"dry_run"`
		Removed          int    `json:"removed"`
		UnderWay         int    `json:"under_way"`
		Corrections      int64  `json:"corrections"`
		DiscardedRecords int64  `json:"discarded_records"`
		Stays            string `json:"stays"`
	}{"summary", erasure.DryRun, len(r.Removed), len(r.UnderWay), r.Corrections, r.DiscardedRecords, whatStays})
	if len(r.UnderWay) > 0 {
		a.out.line("! %s on the way, with payloads. Run this again once they have finished or died.", display.Count(len(r.UnderWay), "event"))
		return errFound
	}
	return nil
}

func (a *app) printErased(kind, heading string, events []admin.Erased) {
	if len(events) == 0 {
		return
	}
	rows := make([][]string, len(events))
	for i, e := range events {
		rows[i] = []string{e.ID, cmp.Or(e.Group, "outbox of "+e.Service), e.Type, e.State}
		a.out.object(struct {
			Kind string `json:"kind"`
			admin.Erased
		}{kind, e})
	}
	a.out.line("%s", heading)
	a.out.section([]column{{title: "EVENT"}, {title: "IN", cut: true}, {title: "TYPE", cut: true}, {title: "STATE"}}, rows)
}

// topicCopies says how long a topic may hold what is in it now.
type topicCopies struct {
	Kind  string `json:"kind"`
	Topic string `json:"topic"`
	// Until is zero if the topic keeps records for ever, or Kafka was not asked.
	Until   time.Time `json:"until,omitzero"`
	ForEver bool      `json:"for_ever,omitempty"`
}

// copiesIn asks Kafka if it can. The erasure is done by now, so a failure is only a warning.
func (a *app) copiesIn(ctx context.Context, names []string) (copies []topicCopies) {
	if len(a.brokerAddresses()) > 0 {
		copies, err := a.askRetentions(ctx, names)
		if err == nil {
			return copies
		}
		a.out.warn("the topics' retentions are unknown: %s", errorLine(err))
	}
	for _, name := range names {
		copies = append(copies, topicCopies{Kind: "topic", Topic: name})
	}
	return copies
}

func (a *app) askRetentions(ctx context.Context, names []string) (copies []topicCopies, err error) {
	client, err := a.cluster(ctx)
	if err != nil {
		return nil, err
	}
	if names, err = route.Resolve(ctx, client, names); err != nil {
		return nil, err
	}
	lifetimes, err := client.Lifetimes(ctx, names)
	for _, name := range names {
		switch lifetime, exists := lifetimes[name]; {
		case lifetime < 0:
			copies = append(copies, topicCopies{Kind: "topic", Topic: name, ForEver: true})
		case exists:
			copies = append(copies, topicCopies{Kind: "topic", Topic: name, Until: time.Now().Add(lifetime).UTC().Truncate(time.Second)})
		}
	}
	return copies, err
}

func (a *app) printCopies(copies []topicCopies) {
	a.out.line("Kafka may hold copies in the topics that this service publishes to, and in:")
	for _, c := range copies {
		a.out.object(c)
		switch {
		case c.ForEver:
			a.out.line("  %s, for ever", c.Topic)
		case c.Until.IsZero():
			a.out.line("  %s, until its retention ends; --brokers gives the date", c.Topic)
		default:
			a.out.line("  %s, until %s", c.Topic, display.Time(c.Until))
		}
	}
}

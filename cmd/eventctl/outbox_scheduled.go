package main

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

func (a *app) listScheduled(ctx context.Context, box outboxdb.Store, f outboxdb.ScheduledFilter, limit limitFlag) error {
	total, err := paged(a.out, limit, func(last outboxdb.Scheduled, size int) ([]outboxdb.Scheduled, error) {
		f.After = last.Cursor()
		f.Limit = size
		return box.ListScheduled(ctx, f)
	}, a.printScheduled)
	if err == nil && total == 0 {
		a.out.line("No such scheduled events.")
	}
	return err
}

func (a *app) outboxCancelCommand() *cobra.Command {
	var (
		flags   actionFlags
		service string
	)
	cmd := &cobra.Command{
		Use:   "cancel KEY|EVENT... --reason R",
		Short: "Delete scheduled events, so that they are never published",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := flags.checkReason(); err != nil {
				return err
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			named := make([]outboxdb.Scheduled, len(args))
			ids := make([]int64, len(args))
			for i, arg := range args {
				if named[i], err = findScheduled(cmd.Context(), store.Outbox(), service, arg); err != nil {
					return err
				}
				ids[i] = named[i].ID
			}
			cancelled, err := store.Outbox().Cancel(cmd.Context(), ids, a.actor(flags.Actor), flags.Reason)
			if err != nil {
				return err
			}
			a.printScheduled(cancelled)
			a.out.line("%s cancelled.", display.Count(len(cancelled), "event"))
			for _, e := range named {
				if !slices.ContainsFunc(cancelled, func(c outboxdb.Scheduled) bool { return c.ID == e.ID }) {
					return fmt.Errorf("event %s fell due or was replaced before it could be cancelled", e.EventID)
				}
			}
			return nil
		},
	}
	flags.register(cmd)
	cmd.Flags().StringVar(&service, "service", "", "the service, if several have the same key")
	return cmd
}

// findScheduled resolves a key or, failing that, an event id.
func findScheduled(ctx context.Context, box outboxdb.Store, service, arg string) (outboxdb.Scheduled, error) {
	if arg == "" {
		return outboxdb.Scheduled{}, usagef("a key or an event id is empty")
	}
	found, err := box.ListScheduled(ctx, outboxdb.ScheduledFilter{Service: service, Key: arg})
	if err == nil && len(found) == 0 {
		found, err = box.ListScheduled(ctx, outboxdb.ScheduledFilter{Service: service, Match: arg})
		found = slices.DeleteFunc(found, func(e outboxdb.Scheduled) bool { return e.EventID != arg })
	}
	switch {
	case err != nil:
		return outboxdb.Scheduled{}, err
	case len(found) == 0:
		return outboxdb.Scheduled{}, fmt.Errorf("no scheduled event has the key or id %s", arg)
	case len(found) > 1:
		return outboxdb.Scheduled{}, usagef("%s names %d scheduled events: give one's key and --service", arg, len(found))
	case found[0].Every != "":
		return outboxdb.Scheduled{}, fmt.Errorf("%s is a recurring event: to stop it, deploy service %s without its call of Every", arg, found[0].Service)
	}
	return found[0], nil
}

type scheduledJSON struct {
	Service       string    `json:"service"`
	Key           string    `json:"key"`
	ID            string    `json:"event_id"`
	Type          string    `json:"event_type"`
	AggregateID   string    `json:"aggregate_id"`
	CorrelationID string    `json:"correlation_id"`
	DueAt         time.Time `json:"due_at"`
	ScheduledAt   time.Time `json:"scheduled_at"`
	Every         string    `json:"every,omitzero"`
}

func newScheduledJSON(e outboxdb.Scheduled) scheduledJSON {
	return scheduledJSON{e.Service, e.Key, e.EventID, e.EventType, e.AggregateID, e.CorrelationID, e.DueAt.UTC(), e.ScheduledAt.UTC(), e.Every}
}

func (a *app) printScheduled(events []outboxdb.Scheduled) {
	for _, e := range events {
		a.out.object(newScheduledJSON(e))
	}
	a.scheduledTable(events)
}

func (a *app) scheduledTable(events []outboxdb.Scheduled) {
	recurring := slices.ContainsFunc(events, func(e outboxdb.Scheduled) bool { return e.Every != "" })
	cells := make([][]string, len(events))
	for i, e := range events {
		cells[i] = []string{display.Time(e.DueAt), e.Key, e.EventType, e.Service, e.EventID, e.AggregateID, e.Every}
	}
	a.out.table([]column{
		{title: "DUE"}, {title: "KEY"}, {title: "TYPE", cut: true},
		{title: "SERVICE", cut: true, spare: true}, {title: "EVENT", spare: true}, {title: "AGGREGATE", cut: true, spare: true},
		{title: "EVERY", below: true, omit: !recurring},
	}, cells)
}

package main

import (
	"context"
	"fmt"
	"slices"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

func (a *app) outboxCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "outbox", Short: "List, retry, discard and cancel events that have not reached Kafka"}
	cmd.AddCommand(a.outboxListCommand(), a.outboxRetryCommand(), a.outboxDiscardCommand(), a.outboxCancelCommand())
	return cmd
}

func registerOutboxFilter(cmd *cobra.Command, f *outboxdb.Filter) {
	cmd.Flags().StringVar(&f.Service, "service", "", "only this service")
	cmd.Flags().StringVar(&f.EventType, "type", "", "only this event type")
	cmd.Flags().StringVar(&f.AggregateID, "aggregate", "", "only this aggregate id")
}

func (a *app) outboxListCommand() *cobra.Command {
	var (
		filter    outboxdb.Filter
		limit     limitFlag
		scheduled bool
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List pending rows, oldest first, or scheduled events",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if scheduled && filter.Failed {
				return usagef("give either --scheduled or --failed")
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			if scheduled {
				f := outboxdb.ScheduledFilter{Service: filter.Service, EventType: filter.EventType, AggregateID: filter.AggregateID}
				return a.listScheduled(cmd.Context(), store.Outbox(), f, limit)
			}
			total, err := paged(a.out, limit, func(last outboxdb.Row, size int) ([]outboxdb.Row, error) {
				filter.AfterID = last.ID
				filter.Limit = size
				return store.Outbox().List(cmd.Context(), filter)
			}, a.printRows)
			if err == nil && total == 0 {
				a.out.line("No such pending rows.")
			}
			return err
		},
	}
	registerOutboxFilter(cmd, &filter)
	cmd.Flags().BoolVar(&filter.Failed, "failed", false, "only rows that the relay has failed to send")
	cmd.Flags().BoolVar(&scheduled, "scheduled", false, "scheduled and recurring events instead, the soonest first")
	limit.register(cmd)
	return cmd
}

func (a *app) outboxRetryCommand() *cobra.Command {
	var (
		filter outboxdb.Filter
		all    bool
	)
	cmd := &cobra.Command{
		Use:   "retry ROW|EVENT...|--all",
		Short: "Have the relay try failed rows now, instead of after its pause",
		RunE: func(cmd *cobra.Command, args []string) error {
			if all == (len(args) > 0) {
				return usagef("give either row numbers and event ids, or --all")
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			if filter.IDs, err = rowIDs(cmd.Context(), store.Outbox(), args); err != nil {
				return err
			}
			rows, err := store.Outbox().Retry(cmd.Context(), filter)
			if err != nil {
				return err
			}
			if len(rows) == 0 && !all {
				return fmt.Errorf("nothing to retry: the relay has not failed to send %s", args[0])
			}
			a.printRows(rows)
			a.out.line("%s due now.", display.Count(len(rows), "row"))
			return nil
		},
	}
	registerOutboxFilter(cmd, &filter)
	cmd.Flags().BoolVar(&all, "all", false, "all failed rows that the filters select")
	return cmd
}

func (a *app) outboxDiscardCommand() *cobra.Command {
	var flags actionFlags
	cmd := &cobra.Command{
		Use:   "discard ROW|EVENT... --reason R",
		Short: "Delete pending events for good, and let their successors go out",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if err := flags.checkReason(); err != nil {
				return err
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			ids, err := rowIDs(cmd.Context(), store.Outbox(), args)
			if err != nil {
				return err
			}
			rows, err := store.Outbox().Discard(cmd.Context(), ids, a.actor(flags.Actor), flags.Reason)
			if err != nil {
				return err
			}
			a.printRows(rows)
			a.out.line("%s discarded.", display.Count(len(rows), "row"))
			a.warnOfEarlierSends(rows)
			for _, id := range ids {
				if !slices.ContainsFunc(rows, func(r outboxdb.Row) bool { return r.ID == id }) {
					return fmt.Errorf("row %d left the outbox before it could be discarded", id)
				}
			}
			return nil
		},
	}
	flags.register(cmd)
	return cmd
}

func (a *app) warnOfEarlierSends(discarded []outboxdb.Row) {
	warned := map[string]bool{}
	for _, r := range discarded {
		if r.MayHaveArrived && !warned[r.EventID] {
			warned[r.EventID] = true
			a.out.warn("an earlier send of event %s may have arrived: look for it with \"eventctl find\" in the consumers' databases", r.EventID)
		}
	}
}

// rowIDs resolves row numbers and event ids, all of which must be pending.
func rowIDs(ctx context.Context, box outboxdb.Store, args []string) ([]int64, error) {
	var ids []int64
	for _, arg := range args {
		var (
			rows []outboxdb.Row
			err  error
		)
		if id, notNumber := strconv.ParseInt(arg, 10, 64); notNumber == nil {
			rows, err = box.List(ctx, outboxdb.Filter{IDs: []int64{id}})
		} else {
			rows, err = box.Find(ctx, arg)
			rows = slices.DeleteFunc(rows, func(r outboxdb.Row) bool { return r.EventID != arg })
		}
		if err != nil {
			return nil, err
		}
		if len(rows) == 0 {
			return nil, fmt.Errorf("the outbox has no pending row or event %s", arg)
		}
		for _, r := range rows {
			ids = append(ids, r.ID)
		}
	}
	return ids, nil
}

type rowJSON struct {
	Row            int64          `json:"row"`
	Service        string         `json:"service"`
	ID             string         `json:"event_id"`
	Type           string         `json:"event_type"`
	AggregateID    string         `json:"aggregate_id"`
	CorrelationID  string         `json:"correlation_id"`
	Topic          string         `json:"topic"`
	State          outboxdb.State `json:"state"`
	Attempts       int            `json:"attempts"`
	Error          string         `json:"error"`
	ValueBytes     int            `json:"value_bytes"`
	AddedAt        time.Time      `json:"added_at"`
	RetryAt        time.Time      `json:"retry_at,omitzero"`
	MayHaveArrived bool           `json:"may_have_arrived,omitzero"`
}

func newRowJSON(r outboxdb.Row) rowJSON {
	return rowJSON{
		r.ID, r.Service, r.EventID, r.EventType, r.AggregateID, r.CorrelationID, r.Topic, r.State, r.Attempts, r.Error,
		r.ValueBytes, r.AddedAt.UTC(), r.RetryAt.UTC(), r.MayHaveArrived,
	}
}

func (a *app) printRows(rows []outboxdb.Row) {
	for _, r := range rows {
		a.out.object(newRowJSON(r))
	}
	a.rowTable(rows)
}

func (a *app) rowTable(rows []outboxdb.Row) {
	cells := make([][]string, len(rows))
	for i, r := range rows {
		cells[i] = []string{
			strconv.FormatInt(r.ID, 10), r.EventID, r.EventType, string(r.State), display.Age(r.Age), r.Service, r.AggregateID, display.Brief(r.Error),
		}
	}
	a.out.table([]column{
		number("ROW"), {title: "EVENT"}, {title: "TYPE", cut: true}, {title: "STATE"}, number("AGE"),
		{title: "SERVICE", cut: true, spare: true}, {title: "AGGREGATE", cut: true, spare: true}, {title: "ERROR", cut: true, below: true},
	}, cells)
}

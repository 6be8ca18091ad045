package main

import (
	"cmp"
	"math"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

func (a *app) dlqCommand() *cobra.Command {
	cmd := &cobra.Command{Use: "dlq", Short: "List, show, replay and discard dead letters"}
	cmd.AddCommand(a.dlqListCommand(), a.causesCommand(), a.dlqShowCommand(), a.replayCommand(), a.discardCommand(), a.redriveCommand(), a.auditCommand())
	return cmd
}

// letterFilter is the flags that select parked events, but for the group.
type letterFilter struct {
	period
	eventType, aggregate, state, cause, text string
}

var letterFilterFlags = []string{"type", "aggregate", "state", "cause", "error", "since", "until"}

func (f *letterFilter) register(cmd *cobra.Command) {
	cmd.Flags().StringVar(&f.eventType, "type", "", "only this event type")
	cmd.Flags().StringVar(&f.aggregate, "aggregate", "", "only this aggregate id")
	cmd.Flags().StringVar(&f.state, "state", string(inboxdb.Dead), "dead, retrying, waiting, running, snoozed or all")
	cmd.Flags().StringVar(&f.cause, "cause", "", "only the cause with this `key`, from dlq causes")
	cmd.Flags().StringVar(&f.text, "error", "", "only if the latest error has this `text`, in either case")
	f.period.register(cmd)
}

// openFiltered connects to the database, and returns the flags as a Filter.
func (a *app) openFiltered(cmd *cobra.Command, group string, f *letterFilter) (*admin.Store, admin.Filter, error) {
	filter := admin.Filter{Group: group, Type: f.eventType, AggregateID: f.aggregate, State: inboxdb.State(f.state), Cause: f.cause, Error: f.text}
	if err := admin.CheckState(filter.State); err != nil {
		return nil, filter, usagef("--%w", err)
	}
	// A script's unset variable must not turn a filter into "everything".
	if cmd.Flags().Changed("cause") && f.cause == "" || cmd.Flags().Changed("error") && f.text == "" {
		return nil, filter, usagef("--cause and --error cannot be empty")
	}
	store, err := a.store(cmd.Context())
	if err != nil {
		return nil, filter, err
	}
	filter.Since, filter.Until, err = f.resolve(cmd, store)
	return store, filter, err
}

func (a *app) dlqListCommand() *cobra.Command {
	var (
		group string
		flags letterFilter
		limit limitFlag
	)
	cmd := &cobra.Command{
		Use:   "list",
		Short: "List dead letters, or other parked events, oldest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, filter, err := a.openFiltered(cmd, group, &flags)
			if err != nil {
				return err
			}
			total, err := a.listLetters(cmd, store, filter, limit)
			switch {
			case err != nil || total > 0:
			case filter.State == inboxdb.Dead:
				a.out.line("No dead letters.")
			default:
				a.out.line("No such parked events.")
			}
			return err
		},
	}
	cmd.Flags().StringVar(&group, "group", "", "only this consumer group")
	flags.register(cmd)
	limit.register(cmd)
	return cmd
}

func (a *app) listLetters(cmd *cobra.Command, store *admin.Store, filter admin.Filter, limit limitFlag) (int, error) {
	if filter.Cause != "" || filter.Error != "" {
		// These two read every error, which once is enough.
		chosen, err := store.Choose(cmd.Context(), filter)
		if err != nil {
			return 0, err
		}
		filter = admin.Filter{Group: filter.Group, State: filter.State, Chosen: &chosen}
	}
	return paged(a.out, limit, func(last admin.Letter, size int) ([]admin.Letter, error) {
		filter.AfterSeq = last.Seq
		filter.Limit = size
		return store.List(cmd.Context(), filter)
	}, func(letters []admin.Letter) {
		for _, l := range letters {
			a.out.object(l)
		}
		a.printLetters(letters, filter.Group == "", filter.State != inboxdb.Dead)
	})
}

func (a *app) printLetters(letters []admin.Letter, withGroup, withState bool) {
	columns := []column{
		{title: "EVENT"}, {title: "GROUP", cut: true, omit: !withGroup}, {title: "TYPE", cut: true}, {title: "STATE", omit: !withState},
		{title: "AGE", right: true, spare: true}, {title: "AGGREGATE", cut: true, spare: true}, {title: "BLOCKS", right: true, spare: true},
		{title: "TRIES", right: true, spare: true}, {title: "WHY", cut: true, below: true},
	}
	rows := make([][]string, len(letters))
	for i, l := range letters {
		rows[i] = []string{
			l.ID, l.Group, l.Type, string(l.State), display.Age(l.Age), l.AggregateID, display.Number(l.Blocked),
			strconv.Itoa(l.Attempts), display.Brief(l.Standing()),
		}
	}
	a.out.table(columns, rows)
}

func (a *app) causesCommand() *cobra.Command {
	var (
		group string
		flags letterFilter
		limit limitFlag
	)
	cmd := &cobra.Command{
		Use:   "causes",
		Short: "Count dead letters, or other parked events, by the kind of their error",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, filter, err := a.openFiltered(cmd, group, &flags)
			if err != nil {
				return err
			}
			causes, err := store.Causes(cmd.Context(), filter, int(cmp.Or(limit, math.MaxInt32-1))+1)
			if err != nil {
				return err
			}
			if limit > 0 && len(causes) > int(limit) {
				causes = causes[:limit]
				a.out.warn("there are more than these %d; --limit 0 lists all", limit)
			}
			for _, c := range causes {
				a.out.object(c)
			}
			if a.printCauses(causes); len(causes) == 0 {
				a.out.line("No such parked events.")
			}
			return nil
		},
	}
	cmd.Flags().StringVar(&group, "group", "", "only this consumer group")
	flags.register(cmd)
	limit.register(cmd)
	return cmd
}

// printCauses gives each cause a real error, since the cause alone leaves out the particulars.
func (a *app) printCauses(causes []admin.Cause) {
	for _, c := range causes {
		a.out.line("%s of %s in group %s (--cause %s): %s", display.Count(c.Events, "event"), cmp.Or(c.Type, "no type"), c.Group, c.Key, cmp.Or(c.Text, "no error"))
		if c.Example != c.Text {
			a.out.line("  such as %s: %s", c.ExampleID, display.Brief(strings.Join(strings.Fields(c.Example), " ")))
		}
	}
}

package main

import (
	"cmp"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

func (a *app) auditCommand() *cobra.Command {
	var (
		filter admin.AuditFilter
		during period
		limit  limitFlag
	)
	cmd := &cobra.Command{
		Use:   "audit",
		Short: "List what operators did, why, and with what outcome, newest first",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			if filter.Since, filter.Until, err = during.resolve(cmd, store); err != nil {
				return err
			}
			total, err := paged(a.out, limit, func(last admin.AuditEntry, size int) ([]admin.AuditEntry, error) {
				filter.BeforeID = last.ID
				filter.Limit = size
				return store.Audit(cmd.Context(), filter)
			}, func(entries []admin.AuditEntry) {
				for _, e := range entries {
					a.out.object(e)
				}
				a.printAudit(entries, true)
			})
			if err == nil && total == 0 {
				a.out.line("No audit entries.")
			}
			return err
		},
	}
	cmd.Flags().StringVar(&filter.Group, "group", "", "only this consumer group")
	cmd.Flags().StringVar(&filter.EventID, "event", "", "only this event `id`")
	during.register(cmd)
	limit.register(cmd)
	return cmd
}

// printAudit gives an entry a second line where one would not hold its reason.
func (a *app) printAudit(entries []admin.AuditEntry, withEvent bool) {
	rows := make([][]string, len(entries))
	for i, e := range entries {
		rows[i] = []string{
			display.Time(e.At), e.Action, cmp.Or(e.EventID, e.Type), e.Outcome, cmp.Or(e.Group, e.Service), e.Role, e.Actor, e.Reason,
		}
	}
	a.out.table([]column{
		{title: "WHEN"}, {title: "ACTION"}, {title: "EVENT", omit: !withEvent}, {title: "OUTCOME"},
		{title: "GROUP", below: true}, {title: "ROLE", below: true}, {title: "ACTOR", below: true}, {title: "REASON", below: true},
	}, rows)
}

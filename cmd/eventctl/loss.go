package main

import (
	"github.com/spf13/cobra"
)

func (a *app) acceptLossCommand() *cobra.Command {
	var flags actionFlags
	cmd := &cobra.Command{
		Use:   "accept-loss --group G --reason R",
		Short: "End the alarm for records that left Kafka before the group read them",
		Long: `End the alarm for records that left Kafka before the group read them.

It brings nothing back, and moves no offset. Each loss gets an audit entry, and a
later one raises the alarm again.`,
		Args: cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			action, err := a.action(flags)
			if err != nil {
				return err
			}
			store, client, err := a.storeAndCluster(cmd.Context())
			if err != nil {
				return err
			}
			accepted, err := store.AcceptLosses(cmd.Context(), action, client)
			for _, l := range accepted {
				a.printLoss("accepted", l)
			}
			if err == nil && len(accepted) == 0 {
				a.out.line("Group %s has no loss to accept.", action.Group)
			}
			return err
		},
	}
	flags.registerGroup(cmd)
	flags.register(cmd)
	return cmd
}

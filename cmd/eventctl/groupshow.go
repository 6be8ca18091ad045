package main

import (
	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

func (a *app) groupShowCommand() *cobra.Command {
	var (
		group string
		flags statusFlags
	)
	cmd := &cobra.Command{
		Use:   "show --group G",
		Short: "Show one group's status in full: its replicas, unclean ends, jobs and pauses",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if group == "" {
				return usagef("--group is required")
			}
			store, broker, problems, err := a.openStatus(cmd.Context(), flags)
			if err != nil {
				return err
			}
			g, err := store.Group(cmd.Context(), group, broker)
			if err != nil {
				return err
			}
			a.printGroups([]admin.GroupStatus{g})
			a.printReplicas(g.Processes)
			a.printActivity(g, len(g.Jobs))
			a.noteMissingBroker()
			return a.printProblems(append(g.Problems(flags.maxAge), problems...))
		},
	}
	cmd.Flags().StringVar(&group, "group", "", "the consumer group (required)")
	flags.register(cmd)
	return cmd
}

func (a *app) printReplicas(replicas []admin.Replica) {
	rows := make([][]string, len(replicas))
	for i, r := range replicas {
		state := "ended uncleanly"
		if r.Live {
			state = "live"
		}
		rows[i] = []string{r.Host, state, display.Time(r.StartedAt), display.Time(r.SeenAt)}
		a.out.object(struct {
			Kind string `json:"kind"`
			admin.Replica
		}{"replica", r})
	}
	a.out.section([]column{{title: "REPLICA", cut: true}, {title: "STATE"}, {title: "STARTED", spare: true}, {title: "LAST SEEN"}}, rows)
}

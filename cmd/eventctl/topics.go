package main

import (
	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/kafkaclient"
)

type topicsFlags struct {
	catalog  string
	replicas int
	permits  kafkaclient.Permits
}

func (a *app) topicsCommand() *cobra.Command {
	var f topicsFlags
	cmd := &cobra.Command{Use: "topics", Short: "Compare a catalog's topics with the cluster, and mend the differences"}
	flags := cmd.PersistentFlags()
	flags.StringVar(&f.catalog, "catalog", "kazmaps", catalogUsage)
	flags.IntVar(&f.replicas, "replication-factor", 0, "`replicas` of each partition (default 3, or the number of brokers if less)")
	flags.BoolVar(&f.permits.ShortenRetention, "shorten-retention", false, "also shorten retention, which deletes records")
	flags.BoolVar(&f.permits.AddPartitions, "add-partitions", false, "also add partitions, which moves keys")
	cmd.AddCommand(&cobra.Command{
		Use:   "plan",
		Short: "List what apply would do; exit 1 if anything differs",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.compareTopics(cmd, f, false) },
	}, &cobra.Command{
		Use:   "apply",
		Short: "Create and adjust topics, never deleting one; exit 1 if a difference is left",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.compareTopics(cmd, f, true) },
	})
	return cmd
}

func (a *app) compareTopics(cmd *cobra.Command, f topicsFlags, apply bool) error {
	events, err := loadCatalog(f.catalog)
	if err != nil {
		return err
	}
	config, err := a.brokerConfig()
	if err != nil {
		return err
	}
	config.ReplicationFactor = f.replicas
	client, err := a.connectCluster(cmd.Context(), config)
	if err != nil {
		return err
	}
	act, verb := client.Plan, "to make"
	if apply {
		act, verb = client.Apply, "made"
	}
	changes, err := act(cmd.Context(), events.Topics(), f.permits)
	held := a.printTopicChanges(changes, apply)
	switch {
	case err != nil:
		return err
	case len(changes) == 0:
		a.out.line("The cluster matches the %s catalog.", f.catalog)
		return nil
	}
	a.out.line("Changes %s: %d. Held back: %d.", verb, len(changes)-held, held)
	if held > 0 || !apply {
		return errFound
	}
	return nil
}

func (a *app) printTopicChanges(changes []kafkaclient.Change, applied bool) (held int) {
	hints := map[kafkaclient.Setting]string{kafkaclient.Retention: "; allow with --shorten-retention", kafkaclient.Partitions: "; allow with --add-partitions"}
	for _, change := range changes {
		state := "todo"
		switch {
		case change.Held != "":
			state = "held"
			change.Held += hints[change.Setting]
			held++
		case applied:
			state = "done"
		}
		a.out.line("%s  %s", state, change)
		a.out.object(struct {
			State string `json:"state"`
			kafkaclient.Change
		}{state, change})
	}
	return held
}

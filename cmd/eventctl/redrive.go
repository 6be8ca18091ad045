package main

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/redrive"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/kafkaclient"
	"github.com/kazmaps/eventkit/topics"
)

type redriveFlags struct {
	actionFlags
	period      period
	options     redrive.Options
	partitioner partitionerFlag
}

func (a *app) redriveCommand() *cobra.Command {
	var f redriveFlags
	cmd := &cobra.Command{
		Use:   "redrive --topic T --group G --reason R",
		Short: "Send dead letters that exist only in Kafka back to their topic, for one group",
		Args:  cobra.NoArgs,
		RunE:  func(cmd *cobra.Command, _ []string) error { return a.redrive(cmd, &f) },
	}
	f.registerGroup(cmd)
	f.register(cmd)
	f.registerDryRun(cmd)
	f.period.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.options.Topic, "topic", "", "the topic whose dead letters go back to it (required)")
	flags.StringVar(&f.options.From, "from", "", "the `topic` that holds them, for a stock PoisonQueue (default <topic>.dlq)")
	flags.StringVar(&f.options.ID, "event", "", "only this event `id`")
	flags.StringVar(&f.options.Type, "type", "", "only this event type")
	flags.StringVar(&f.options.AggregateID, "aggregate", "", "only this aggregate id")
	f.partitioner.register(cmd)
	return cmd
}

func (a *app) redrive(cmd *cobra.Command, f *redriveFlags) (err error) {
	o := f.options
	o.Topic = strings.TrimSuffix(o.Topic, topics.DLQ(""))
	o.DryRun = f.dryRun
	switch err := topics.Validate(o.Topic); {
	case o.Topic == "":
		return usagef("--topic is required")
	case err != nil:
		return usageError{err}
	case o.From == o.Topic:
		return usagef("--from and --topic are the same")
	}
	if o.Action, err = a.action(f.actionFlags); err != nil {
		return err
	}
	store, client, err := a.storeAndCluster(cmd.Context())
	if err != nil {
		return err
	}
	publisher, err := a.publisher(cmd.Context(), f.partitioner.value())
	if err != nil {
		return err
	}
	if o.Since, o.Until, err = f.period.resolve(cmd, store); err != nil {
		return err
	}
	counts := map[redrive.Outcome]int{}
	err = redrive.Run(cmd.Context(), store, client, publisher, o, func(l redrive.Letter) {
		if counts[l.Outcome]++; counts[l.Outcome] == 1 && (l.Outcome == redrive.Sent || l.Outcome == redrive.WouldSend) {
			a.out.warn("eventkit's other groups skip what is redriven, but stock subscribers of %s will see it again", o.Topic)
		}
		a.out.line("%s %s", l.ID, l.Outcome)
		a.out.object(l)
	})
	if err == nil {
		// A group that has not run yet may have letters, so only one with none is an error.
		if err = knownGroup(cmd.Context(), store, client, o.Group); errors.Is(err, admin.ErrNotFound) && len(counts) > 0 {
			a.out.warn("%s", err)
			err = nil
		}
	}
	verb := "Sent"
	if o.DryRun {
		verb = "Would send"
	}
	if err == nil || len(counts) > 0 {
		a.out.line("%s %s. Left alone: %d already sent, %d finished, %d parked (replay those).", verb,
			display.Count(counts[redrive.Sent]+counts[redrive.WouldSend], "letter"),
			counts[redrive.AlreadySent], counts[redrive.Finished], counts[redrive.Parked])
	}
	return err
}

// knownGroup also asks Kafka, since a group that keeps its own Router registers nothing.
func knownGroup(ctx context.Context, store *admin.Store, client *kafkaclient.Client, group string) error {
	_, unknown := store.Handlers(ctx, group)
	if !errors.Is(unknown, admin.ErrNotFound) {
		return unknown
	}
	if offsets, err := client.CommittedOffsets(ctx, group, nil); err != nil || len(offsets) > 0 {
		return err
	}
	return fmt.Errorf("%w, and Kafka has no offsets of it", unknown)
}

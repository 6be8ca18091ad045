package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/ThreeDotsLabs/watermill/message"
	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin/catalog"
	"github.com/kazmaps/eventkit/internal/wire/transport"
	"github.com/kazmaps/eventkit/kafka"
)

type publishFlags struct {
	actionFlags
	catalog                      catalogFlag
	partitioner                  partitionerFlag
	data, aggregate, version, id string
}

func (a *app) publishCommand() *cobra.Command {
	var f publishFlags
	cmd := &cobra.Command{
		Use:   "publish TYPE --data JSON|@FILE --aggregate A --reason R",
		Short: "Check one event against the catalog, and send it",
		Long: `Check one event against the catalog, and send it.

It goes straight to Kafka, in its publisher's name, and is audited in the database.
With --dry-run it needs neither, and exits 1 if the payload does not fit.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error { return a.publish(cmd.Context(), args[0], &f) },
	}
	f.register(cmd)
	f.registerDryRun(cmd)
	f.catalog.register(cmd)
	f.partitioner.register(cmd)
	flags := cmd.Flags()
	flags.StringVar(&f.data, "data", "", "the payload, as `JSON` or @FILE (required)")
	flags.StringVar(&f.aggregate, "aggregate", "", "the aggregate's `id`, unless the catalog can tell it from the payload")
	flags.StringVar(&f.version, "version", "", "the schema's major version (default the highest)")
	flags.StringVar(&f.id, "event-id", "", "the event's `id`, so that sending it again is harmless (default a new one)")
	return cmd
}

func (a *app) publish(ctx context.Context, eventType string, f *publishFlags) error {
	if err := f.checkReason(); err != nil {
		return err
	}
	data, err := readData(f.data)
	if err != nil {
		return err
	}
	var major int
	if f.version != "" {
		if major, err = envelope.Major(f.version); err != nil {
			return usagef("--version: %w", err)
		}
	}
	known, err := f.catalog.load()
	if err != nil {
		return err
	}
	kind, err := known.Find(eventType, major)
	if err != nil {
		return err
	}
	record, e, err := f.compose(ctx, kind, data)
	if err != nil {
		return err
	}
	if f.dryRun {
		a.printEvent(known, record, false)
		a.out.line("The event is valid. Nothing was sent.")
		return nil
	}
	if _, err := a.brokerConfig(); err != nil {
		return err
	}
	store, err := a.store(ctx)
	if err != nil {
		return err
	}
	publisher, err := a.publisher(ctx, f.partitioner.value())
	if err != nil {
		return err
	}
	err = store.Publish(ctx, a.actor(f.Actor), f.Reason, e, func(ctx context.Context) error {
		return publisher.PublishBatch(ctx, []string{record.Topic}, []*message.Message{transport.Message(record)})[0]
	})
	if err == nil {
		a.printEvent(known, record, false)
		a.out.line("Sent.")
	}
	return err
}

// readData returns the payload that --data gives.
func readData(flag string) ([]byte, error) {
	path, isFile := strings.CutPrefix(flag, "@")
	switch {
	case flag == "":
		return nil, usagef("--data is required")
	case !isFile:
		return []byte(flag), nil
	}
	data, err := os.ReadFile(path) //nolint:gosec // the operator names the file
	if err != nil {
		return nil, usagef("--data: %w", err)
	}
	return data, nil
}

// compose makes the record that the event's publisher would, except for its place in an outbox.
func (f *publishFlags) compose(ctx context.Context, kind catalog.Event, data []byte) (r envelope.Record, e envelope.Envelope, err error) {
	value, aggregate, err := kind.Payload(data)
	switch {
	case err != nil:
		return r, e, err
	case aggregate == "" && f.aggregate == "":
		return r, e, usagef("--aggregate is required: the catalog does not say which field of %s names it", kind.Type)
	case aggregate != "" && f.aggregate != "" && aggregate != f.aggregate:
		return r, e, fmt.Errorf("--aggregate is %q, but the payload's is %q: the event would be out of its order", f.aggregate, aggregate)
	}
	now := time.Now().UTC()
	e = envelope.Envelope{
		ID: cmp.Or(f.id, envelope.NewID()), Type: kind.Type, SchemaVersion: kind.Version, AggregateID: cmp.Or(aggregate, f.aggregate),
		Source: kind.Publisher, OccurredAt: now, PublishedAt: now,
	}.Inherit(ctx)
	if err = e.Validate(); err == nil && kind.Document {
		value, err = e.Document(value)
	}
	return envelope.Record{Topic: kind.Topic, Offset: -1, Key: []byte(e.AggregateID), Value: value, Headers: e.Headers()}, e, err
}

// partitionerFlag is --partitioner.
type partitionerFlag kafka.Partitioner

func (p *partitionerFlag) register(cmd *cobra.Command) {
	cmd.Flags().Var(p, "partitioner", "the topic's producers' partitioner: murmur2 or fnv")
}

func (p *partitionerFlag) value() kafka.Partitioner {
	return cmp.Or(kafka.Partitioner(*p), kafka.Murmur2)
}
func (p *partitionerFlag) String() string { return string(p.value()) }
func (p *partitionerFlag) Type() string   { return "name" }

func (p *partitionerFlag) Set(text string) error {
	if name := kafka.Partitioner(text); name != kafka.Murmur2 && name != kafka.FNV {
		return errors.New("want murmur2 or fnv")
	}
	*p = partitionerFlag(text)
	return nil
}

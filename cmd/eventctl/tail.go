package main

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin/catalog"
	"github.com/kazmaps/eventkit/internal/admin/tail"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/wire/tokens"
	"github.com/kazmaps/eventkit/topics"
)

func (a *app) tailCommand() *cobra.Command {
	var (
		since            moment
		limit            uint32
		noFollow, reveal bool
		catalogs         catalogFlag
	)
	cmd := &cobra.Command{
		Use:   "tail TOPIC...",
		Short: "Print the events of topics as they come, with tokens masked; it joins no group",
		Args:  cobra.MinimumNArgs(1),
		RunE: func(cmd *cobra.Command, names []string) error {
			if noFollow && since.String() == "" {
				return usagef("--no-follow goes with --since")
			}
			for _, name := range names {
				if err := topics.Validate(name); err != nil && !route.IsPattern(name) {
					return usageError{err}
				}
			}
			known, err := catalogs.load()
			if err != nil {
				return err
			}
			client, err := a.cluster(cmd.Context())
			if err != nil {
				return err
			}
			o := tail.Options{Topics: names, Since: since.time(time.Now()), Follow: !noFollow}
			if o.Follow {
				o.Began = func(names []string) { a.out.warn("following %s until interrupted", strings.Join(names, ", ")) }
			}
			var printed uint32
			for record, err := range tail.Records(cmd.Context(), client, o) {
				if o.Follow && cmd.Context().Err() != nil {
					break // an interrupt is how it ends
				}
				if err != nil {
					return err
				}
				a.printEvent(known, record, reveal)
				if printed++; printed == limit || a.out.err != nil {
					break
				}
			}
			return nil
		},
	}
	catalogs.register(cmd)
	cmd.Flags().Var(&since, "since", "begin at this time: 1h, 7d or 2026-01-31T09:00:00Z (default now)")
	cmd.Flags().Uint32Var(&limit, "limit", 0, "stop after this many (default no limit)")
	cmd.Flags().BoolVar(&noFollow, "no-follow", false, "stop at the topics' present ends")
	cmd.Flags().BoolVar(&reveal, "reveal", false, "do not mask tokens")
	return cmd
}

type eventJSON struct {
	ID            string     `json:"event_id"`
	Type          string     `json:"event_type"`
	Version       string     `json:"schema_version"`
	AggregateID   string     `json:"aggregate_id"`
	CorrelationID string     `json:"correlation_id"`
	CausationID   string     `json:"causation_id,omitempty"`
	Source        string     `json:"source"`
	OccurredAt    time.Time  `json:"occurred_at,omitzero"`
	Topic         string     `json:"topic"`
	Partition     int32      `json:"partition"`
	Offset        int64      `json:"offset"`
	Error         string     `json:"error,omitempty"`
	Record        recordJSON `json:"record"`
}

// printEvent prints a record's envelope and value.
func (a *app) printEvent(known catalog.Catalog, r envelope.Record, reveal bool) {
	var secrets tokens.Set
	if !reveal {
		secrets = tokens.In(r.Value)
	}
	e, err := known.Read(r)
	shown := secrets.Record(r)
	j := eventJSON{
		ID: secrets.Hide(e.ID), Type: e.Type, Version: e.SchemaVersion, AggregateID: secrets.Hide(e.AggregateID),
		CorrelationID: secrets.Hide(e.CorrelationID), CausationID: secrets.Hide(e.CausationID), Source: e.Source, OccurredAt: e.OccurredAt.UTC(),
		Topic: r.Topic, Partition: r.Partition, Offset: r.Offset, Record: newRecordJSON(shown, !secrets.Empty()),
	}
	if err != nil {
		j.Error = secrets.Hide(err.Error())
	}
	a.out.object(j)

	name := cmp.Or(j.Type, "(no type)")
	if j.Version != "" {
		name += " v" + j.Version
	}
	place := r.Topic
	if r.Offset >= 0 {
		place = fmt.Sprintf("%s/%d/%d", r.Topic, r.Partition, r.Offset)
	}
	a.out.line("%s  %s  %s", j.OccurredAt.Format(millisecondTime), name, j.ID)
	a.out.line("  aggregate %s, request %s, in %s", j.AggregateID, j.CorrelationID, place)
	if j.Error != "" {
		a.out.line("  unreadable: %s", j.Error)
	}
	if r.Value == nil {
		a.out.line("  (a tombstone)")
		return
	}
	a.out.block(string(shown.Value))
}

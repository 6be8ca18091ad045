package main

import (
	"maps"
	"slices"
	"strconv"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/topics"
)

func (a *app) dlqShowCommand() *cobra.Command {
	var (
		group  string
		reveal bool
	)
	cmd := &cobra.Command{
		Use:   "show ID --group G",
		Short: "Show a parked event: its record, its failures, and what waits behind it",
		Args:  cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if group == "" {
				return usagef("--group is required")
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			d, err := store.Show(cmd.Context(), group, args[0])
			if err != nil {
				return err
			}
			record, masked := d.Masked()
			if reveal {
				record, masked = d.Record, false
			}
			a.out.object(detailJSON{
				d.Letter, newRecordJSON(record, masked), d.Revision, d.Uncopied,
				append([]admin.Failure{}, d.Failures...), append([]admin.Letter{}, d.Behind...), append([]admin.AuditEntry{}, d.History...),
			})
			a.printFacts(d)
			a.printRecord(record, masked)
			a.printStory(d)
			return nil
		},
	}
	cmd.Flags().StringVar(&group, "group", "", "the consumer group (required)")
	cmd.Flags().BoolVar(&reveal, "reveal", false, "do not mask tokens in the record")
	return cmd
}

type detailJSON struct {
	admin.Letter
	Record   recordJSON         `json:"record"`
	Revision int64              `json:"revision,omitempty"`
	Uncopied bool               `json:"uncopied"`
	Failures []admin.Failure    `json:"failures"`
	Behind   []admin.Letter     `json:"behind"`
	History  []admin.AuditEntry `json:"history"`
}

// recordJSON has a key or value that is not UTF-8 in base64 as well, since a JSON string cannot hold it.
type recordJSON struct {
	Time        time.Time         `json:"time,omitzero"`
	Key         string            `json:"key"`
	KeyBase64   []byte            `json:"key_base64,omitempty"`
	Value       *string           `json:"value"`
	ValueBase64 []byte            `json:"value_base64,omitempty"`
	Headers     map[string]string `json:"headers"`
	Masked      bool              `json:"masked"`
}

func newRecordJSON(r envelope.Record, masked bool) recordJSON {
	j := recordJSON{Time: r.Time, Key: string(r.Key), Headers: r.Headers, Masked: masked}
	if r.Value != nil {
		j.Value = new(string(r.Value))
	}
	if !utf8.Valid(r.Key) {
		j.KeyBase64 = r.Key
	}
	if !utf8.Valid(r.Value) {
		j.ValueBase64 = r.Value
	}
	return j
}

func (a *app) printFacts(d admin.Detail) {
	fact := func(name, value string) {
		if value != "" {
			a.out.line("%-12s %s", name, value)
		}
	}
	fact("Event", d.ID)
	fact("Group", d.Group)
	fact("Type", d.Type)
	fact("Aggregate", d.AggregateID)
	fact("Correlation", d.CorrelationID)
	fact("State", string(d.State)+", after "+display.Count(d.Attempts, "attempt"))
	fact("Waits for", d.WaitsFor)
	fact("Parked", display.Time(d.ParkedAt))
	fact("Died", display.Time(d.DeadAt))
	if d.State != inboxdb.Running {
		fact("Next try", display.Time(d.DueAt))
	}
	if d.Standing() != d.Error && d.WaitsFor == "" {
		fact("Why", d.Standing())
	}
	fact("Source", d.Source())
	if d.Revision != 0 {
		fact("Revision", strconv.FormatInt(d.Revision, 10)+", the audit entry of its latest correction")
	}
	if d.Uncopied {
		fact("Copy", "not yet in "+topics.DLQ(d.Topic))
	}
}

func (a *app) printRecord(r envelope.Record, masked bool) {
	a.out.line("%-12s %s", "Key", r.Key)
	a.heading("Headers")
	for _, name := range slices.Sorted(maps.Keys(r.Headers)) {
		a.out.line("  %s: %s", name, r.Headers[name])
	}
	switch {
	case r.Value == nil:
		a.heading("No value: the record is a tombstone")
		return
	case masked:
		a.heading("Value (tokens are masked; --reveal shows them)")
	default:
		a.heading("Value")
	}
	a.out.block(string(r.Value))
}

func (a *app) printStory(d admin.Detail) {
	for _, f := range d.Failures {
		a.heading("Failed at " + display.Time(f.At))
		a.out.block(f.Error)
	}
	if len(d.Behind) > 0 {
		a.heading(d.BehindSummary())
		a.printLetters(d.Behind, false, true)
	}
	if len(d.History) > 0 {
		a.heading("Audit")
		a.printAudit(d.History, false)
	}
}

func (a *app) heading(text string) {
	a.out.line("")
	a.out.line("%s", text)
}

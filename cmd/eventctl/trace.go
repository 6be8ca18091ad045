package main

import (
	"cmp"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/trace"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/wire/transport"
)

func (a *app) traceCommand() *cobra.Command {
	var (
		named    databaseFlags
		since    moment
		options  trace.Options
		catalogs catalogFlag
	)
	cmd := &cobra.Command{
		Use:   "trace CORRELATION-OR-EVENT-ID",
		Short: "Show a request's events as a tree of causes, with each group's outcome",
		Long: `Show a request's events as a tree of causes, with each group's outcome.

It reads every topic from --since on, and the databases named. It exits 1 if it
finds nothing, or if a database or a topic could not be read.`,
		Args: cobra.ExactArgs(1),
		RunE: func(cmd *cobra.Command, args []string) error {
			if args[0] == "" {
				return usagef("the id is empty")
			}
			if _, err := a.brokerConfig(); err != nil {
				return err
			}
			all, err := a.databases(cmd.Context(), named)
			if err != nil {
				return err
			}
			databases := make([]trace.Database, len(all))
			for i, db := range all {
				databases[i] = trace.Database{Name: db.Name, Store: admin.New(db.Pool, db.Schema)}
			}
			log, err := a.optionalLog(cmd)
			if err != nil {
				return err
			}
			known, err := catalogs.load()
			if err != nil {
				return err
			}
			options.Read = known.Read
			options.ID = args[0]
			options.Since = since.time(time.Now())
			options.Progress = a.showRead
			found, err := trace.Run(cmd.Context(), log, databases, options)
			if a.out.progress(""); err != nil {
				return err
			}
			return a.printTrace(found, options)
		},
	}
	named.register(cmd)
	catalogs.register(cmd)
	_ = since.Set("24h") // a valid age
	cmd.Flags().Var(&since, "since", "read Kafka from this time on: 90m, 7d or 2026-01-31T09:00:00Z")
	cmd.Flags().StringSliceVar(&options.Topics, "topic", nil, "read only these `topics`, or patterns such as 'booking.*' (default all)")
	return cmd
}

// optionalLog is nil, after a warning, when Kafka does not answer.
func (a *app) optionalLog(cmd *cobra.Command) (transport.Log, error) {
	client, err := a.cluster(cmd.Context())
	switch {
	case err == nil:
		return client, nil
	case isUsage(err):
		return nil, err
	}
	a.out.warn("%s", errorLine(err))
	return nil, nil
}

// showRead is the progress of a command that reads topics.
func (a *app) showRead(read, total int64) {
	a.out.progress(fmt.Sprintf("read %s of %s records", display.Number(read), display.Number(total)))
}

func (a *app) printTrace(t trace.Trace, o trace.Options) error {
	if len(t.Events) > 0 {
		a.out.line("Request %s: %s", t.CorrelationID, display.Count(len(t.Events), "event"))
	}
	for _, e := range t.Events {
		a.printTraced(e)
		a.out.object(struct {
			Kind          string `json:"kind"`
			CorrelationID string `json:"correlation_id"`
			trace.Event
		}{"event", t.CorrelationID, e})
	}
	if t.BeganEarlier {
		a.out.line("")
		a.out.line("The request seems to have begun before %s: look further back with --since.", display.Time(o.Since))
	}
	for _, gap := range t.Gaps {
		text := errorLine(errors.New(gap))
		a.out.warn("%s", text)
		a.out.object(map[string]string{"kind": "gap", "text": text})
	}
	switch {
	case len(t.Events) == 0:
		return fmt.Errorf("no trace of %s since %s: check the id, or look further back with --since", o.ID, display.Time(o.Since))
	case len(t.Gaps) > 0:
		return errFound
	}
	return nil
}

func (a *app) printTraced(e trace.Event) {
	indent := strings.Repeat("    ", e.Depth)
	a.out.line("")
	switch {
	case e.At.IsZero() && e.Removed != nil:
		a.out.line("%s%s  %s  from %s", indent, e.Type, e.ID, e.Source)
	case e.At.IsZero():
		a.out.line("%s%s  (its record was not found: try an earlier --since)", indent, e.ID)
	default:
		a.out.line("%s%s  %s  %s  from %s", indent, cmp.Or(e.Type, e.Topic), e.ID, e.At.Format(millisecondTime), cmp.Or(e.Source, "an unnamed service"))
	}
	if e.Depth == 0 && e.CausationID != "" {
		a.out.line("%s  caused by %s, which was not found", indent, e.CausationID)
	}
	if e.Removed != nil {
		a.out.line("%s  in the outbox: %s %s", indent, e.Removed.Outcome, e.Removed.Credit())
	}
	if e.Outbox != "" {
		a.out.line("%s  in the outbox: %s", indent, e.Outbox)
	}
	for _, o := range e.Outcomes {
		line := o.Group
		if o.Database != "" && o.Database != o.Group {
			line += " in " + o.Database
		}
		line += ": " + o.State
		switch {
		case o.At.IsZero():
		case e.At.IsZero() || o.At.Before(e.At):
			line += " at " + o.At.Format(millisecondTime)
		default:
			line += " after " + o.At.Sub(e.At).Round(time.Millisecond).String()
		}
		if o.Detail != "" {
			line += " (" + o.Detail + ")"
		}
		a.out.line("%s  - %s", indent, line)
	}
}

const millisecondTime = "2006-01-02T15:04:05.000Z07:00"

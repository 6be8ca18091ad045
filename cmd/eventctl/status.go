package main

import (
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/display"
	"github.com/kazmaps/eventkit/internal/admin/outboxops"
)

func (a *app) statusCommand() *cobra.Command {
	var maxAge time.Duration
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether anything is stuck; exit 1 if something needs a person",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if maxAge <= 0 {
				return usagef("--max-age is %s, want a positive duration", maxAge)
			}
			store, err := a.store(cmd.Context())
			if err != nil {
				return err
			}
			// What Postgres knows matters most when Kafka is down.
			broker, brokerErr := a.optionalBroker(cmd.Context())
			if isUsage(brokerErr) {
				return brokerErr
			}
			status, err := store.Status(cmd.Context(), broker)
			if err != nil {
				return err
			}
			problems := status.Problems(maxAge)
			if brokerErr != nil {
				problems = append(problems, admin.Problem{Code: "no-broker", Text: errorLine(brokerErr), Advice: "check Kafka and --brokers"})
			}
			a.printOutboxes(status.Outboxes)
			a.printGroups(status.Groups)
			if broker == nil && brokerErr == nil && len(status.Groups) > 0 {
				a.out.line("For lag, give --brokers or set KAFKA_BROKERS.")
			}
			return a.printProblems(problems)
		},
	}
	cmd.Flags().DurationVar(&maxAge, "max-age", admin.DefaultMaxAge, "how long an event may be pending or parked")
	return cmd
}

func (a *app) printOutboxes(outboxes []outboxops.Status) {
	var rows [][]string
	for _, o := range outboxes {
		rows = append(rows, []string{
			o.Service, display.Number(o.Depth), ageIf(o.Depth > 0, o.OldestAge), display.Number(o.Rejected), display.Number(o.Retrying), o.Relay,
		})
		a.out.object(struct {
			Kind     string  `json:"kind"`
			Service  string  `json:"service"`
			Depth    int64   `json:"depth"`
			Oldest   float64 `json:"oldest_seconds"`
			Rejected int64   `json:"rejected"`
			Retrying int64   `json:"retrying"`
			Relay    string  `json:"relay"`
		}{"outbox", o.Service, o.Depth, o.OldestAge.Seconds(), o.Rejected, o.Retrying, o.Relay})
	}
	a.out.section([]column{{title: "OUTBOX", cut: true}, number("PENDING"), number("OLDEST"), number("REJECTED"), number("RETRYING"), {title: "RELAY", cut: true}}, rows)
}

func (a *app) printGroups(groups []admin.GroupStatus) {
	var rows [][]string
	for _, g := range groups {
		lag, unserved := "", []handlerJSON{}
		if g.Lag != nil {
			lag = display.Number(*g.Lag)
		}
		for _, h := range g.Unserved {
			unserved = append(unserved, handlerJSON{h.Topic, h.Type, h.Major})
		}
		rows = append(rows, []string{
			g.Group, display.Number(g.Replicas), lag, display.Number(g.Waiting), display.Number(g.Retrying), display.Number(g.Dead),
			ageIf(g.Waiting+g.Retrying+g.Dead > 0, g.Oldest),
		})
		a.out.object(struct {
			Kind     string        `json:"kind"`
			Group    string        `json:"group"`
			Service  string        `json:"service"`
			Replicas int64         `json:"replicas"`
			Lag      *int64        `json:"lag"`
			Waiting  int64         `json:"waiting"`
			Retrying int64         `json:"retrying"`
			Dead     int64         `json:"dead"`
			Oldest   float64       `json:"oldest_seconds"`
			Unserved []handlerJSON `json:"unserved"`
		}{"group", g.Group, g.Service, g.Replicas, g.Lag, g.Waiting, g.Retrying, g.Dead, g.Oldest.Seconds(), unserved})
	}
	a.out.section([]column{{title: "GROUP", cut: true}, number("REPLICAS"), number("LAG"), number("WAITING"), number("RETRYING"), number("DEAD"), number("OLDEST")}, rows)
}

func (a *app) printProblems(problems []admin.Problem) error {
	for _, p := range problems {
		a.out.line("! %s", p.Text)
		a.out.line("  %s", p.Advice)
		a.out.object(struct {
			Kind string `json:"kind"`
			admin.Problem
		}{"problem", p})
	}
	a.out.object(struct {
		Kind     string `json:"kind"`
		Problems int    `json:"problems"`
	}{"summary", len(problems)})
	if len(problems) > 0 {
		return errFound
	}
	a.out.line("Nothing is stuck.")
	return nil
}

func ageIf(known bool, age time.Duration) string {
	if !known {
		return ""
	}
	return display.Age(age)
}

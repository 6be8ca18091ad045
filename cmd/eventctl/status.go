package main

import (
	"context"
	"time"

	"github.com/spf13/cobra"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// jobsInStatus is how many of a group's jobs status names, the oldest first.
const jobsInStatus = 3

func (a *app) statusCommand() *cobra.Command {
	var (
		flags   statusFlags
		metrics bool
	)
	cmd := &cobra.Command{
		Use:   "status",
		Short: "Say whether anything is stuck; exit 1 if something needs a person",
		Args:  cobra.NoArgs,
		RunE: func(cmd *cobra.Command, _ []string) error {
			if metrics && (a.out.json || len(a.brokerAddresses()) == 0) {
				return usagef("--metrics needs --brokers or KAFKA_BROKERS, since most of a lag is in Kafka, and does not go with --json")
			}
			store, broker, problems, err := a.openStatus(cmd.Context(), flags)
			if err != nil {
				return err
			}
			status, err := store.Status(cmd.Context(), broker)
			if err != nil {
				return err
			}
			if metrics {
				a.printMetrics(status, problems)
				return nil
			}
			a.printOutboxes(status.Outboxes)
			a.printGroups(status.Groups)
			for _, g := range status.Groups {
				a.printActivity(g, jobsInStatus)
			}
			if len(status.Groups) > 0 {
				a.noteMissingBroker()
			}
			return a.printProblems(append(status.Problems(flags.maxAge), problems...))
		},
	}
	flags.register(cmd)
	cmd.Flags().BoolVar(&metrics, "metrics", false, "print gauges for Prometheus instead, and exit 0: they are true of a stopped service too")
	return cmd
}

type statusFlags struct{ maxAge time.Duration }

func (f *statusFlags) register(cmd *cobra.Command) {
	cmd.Flags().DurationVar(&f.maxAge, "max-age", monitor.DefaultMaxAge, "how long an event may be unread, failing or at a standstill")
}

// openStatus connects. A Kafka that does not answer is a problem and no error, since
// what Postgres knows matters most then.
func (a *app) openStatus(ctx context.Context, flags statusFlags) (*admin.Store, admin.Broker, []admin.Problem, error) {
	if flags.maxAge <= 0 {
		return nil, nil, nil, usagef("--max-age is %s, want a positive duration", flags.maxAge)
	}
	store, err := a.store(ctx)
	if err != nil {
		return nil, nil, nil, err
	}
	broker, err := a.optionalBroker(ctx)
	if err == nil || isUsage(err) {
		return store, broker, nil, err
	}
	return store, nil, []admin.Problem{{Code: "no-broker", Text: errorLine(err), Advice: "check Kafka and --brokers"}}, nil
}

func (a *app) noteMissingBroker() {
	if len(a.brokerAddresses()) == 0 {
		a.out.line("Kafka was not asked, so records may be waiting or lost there. For lag, give --brokers or set KAFKA_BROKERS.")
	}
}

func (a *app) printOutboxes(outboxes []outboxdb.Status) {
	var rows [][]string
	for _, o := range outboxes {
		rows = append(rows, []string{
			o.Service, display.Number(o.Depth), ageIf(o.Depth > 0, o.OldestAge), display.Number(o.Rejected), display.Number(o.Retrying), o.Relay,
		})
		a.out.object(struct {
			Kind      string  `json:"kind"`
			Service   string  `json:"service"`
			Depth     int64   `json:"depth"`
			Oldest    float64 `json:"oldest_seconds"`
			Rejected  int64   `json:"rejected"`
			Retrying  int64   `json:"retrying"`
			Relay     string  `json:"relay"`
			Scheduled int64   `json:"scheduled"`
		}{"outbox", o.Service, o.Depth, o.OldestAge.Seconds(), o.Rejected, o.Retrying, o.Relay, o.Scheduled})
	}
	a.out.section([]column{{title: "OUTBOX", cut: true}, number("PENDING"), number("OLDEST"), number("REJECTED"), number("RETRYING"), {title: "RELAY", cut: true}}, rows)
}

func (a *app) printGroups(groups []admin.GroupStatus) {
	var (
		rows                   [][]string
		anyRunning, anySnoozed bool
	)
	for _, g := range groups {
		lag, unserved := "", []handlerJSON{}
		if g.Lag != nil {
			lag = display.Number(*g.Lag)
		}
		for _, h := range g.Unserved {
			unserved = append(unserved, handlerJSON{h.Topic, h.Type, h.Major})
		}
		rows = append(rows, []string{
			g.Group, display.Number(g.Replicas), lag, ageIf(g.Age() > 0, g.Age()), display.Number(g.Running), display.Number(g.Waiting),
			display.Number(g.Snoozed), display.Number(g.Retrying), display.Number(g.Dead + g.DeadInKafka()), ageIf(g.Parked() > 0, g.Oldest),
		})
		anyRunning = anyRunning || g.Running > 0
		anySnoozed = anySnoozed || g.Snoozed > 0
		a.out.object(groupJSON{
			Kind: "group", Group: g.Group, Service: g.Service, Replicas: g.Replicas, UncleanEnds: g.UncleanEnds, Lag: g.Lag, Age: g.Age().Seconds(),
			Waiting: g.Waiting, Retrying: g.Retrying, Dead: g.Dead, DeadInKafka: g.DeadInKafka(), Running: g.Running, Snoozed: g.Snoozed, Queued: g.Queued,
			Backlog: g.Backlog(), Uncopied: g.Uncopied, Oldest: g.Oldest.Seconds(), Unserved: unserved,
		})
	}
	a.out.section([]column{
		{title: "GROUP", cut: true}, number("REPLICAS"), number("LAG"), number("BEHIND"), {title: "RUNNING", right: true, omit: !anyRunning},
		number("WAITING"), {title: "SNOOZED", right: true, omit: !anySnoozed}, number("RETRYING"), number("DEAD"), {title: "OLDEST", right: true, spare: true},
	}, rows)
}

type groupJSON struct {
	Kind        string        `json:"kind"`
	Group       string        `json:"group"`
	Service     string        `json:"service"`
	Replicas    int64         `json:"replicas"`
	UncleanEnds int64         `json:"unclean_ends"`
	Lag         *int64        `json:"lag"`
	Age         float64       `json:"lag_seconds"`
	Waiting     int64         `json:"waiting"`
	Retrying    int64         `json:"retrying"`
	Dead        int64         `json:"dead"`
	DeadInKafka int64         `json:"dead_in_kafka"`
	Running     int64         `json:"running"`
	Snoozed     int64         `json:"snoozed"`
	Queued      int64         `json:"queued"`
	Backlog     int64         `json:"backlog"`
	Uncopied    int64         `json:"uncopied"`
	Oldest      float64       `json:"oldest_seconds"`
	Unserved    []handlerJSON `json:"unserved"`
}

// printActivity prints what is worth knowing of a group, though it may be no problem.
func (a *app) printActivity(g admin.GroupStatus, mostJobs int) {
	for _, h := range g.Holds {
		a.out.line("%s", h)
		a.out.object(struct {
			Kind string `json:"kind"`
			admin.Hold
		}{"hold", h})
	}
	for _, loss := range g.Losses {
		a.out.object(struct {
			Kind  string `json:"kind"`
			Group string `json:"group"`
			admin.Loss
		}{"loss", g.Group, loss})
	}
	for i, j := range g.Jobs {
		if i < mostJobs {
			a.out.line("job %s of %s in group %s has run for %s on %s", j.ID, j.Type, g.Group, display.Age(j.Age), j.Host)
		}
		a.out.object(struct {
			Kind string `json:"kind"`
			admin.Job
		}{"job", j})
	}
	if more := len(g.Jobs) - mostJobs; more > 0 {
		a.out.line("  and %s more, which eventctl group show lists", display.Number(more))
	}
	if g.UncleanEnds > 0 {
		a.out.line("%s of group %s ended uncleanly in the last %.0f minutes", display.Count(g.UncleanEnds, "replica"), g.Group, monitor.CrashWindow.Minutes())
	}
	if len(g.Holds)+len(g.Jobs) > 0 || g.UncleanEnds > 0 {
		a.out.line("")
	}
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

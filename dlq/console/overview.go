package console

import (
	"context"
	"fmt"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// overview is the state of every database.
type overview struct {
	Parts    []part[health]
	Problems []problem
	// Holds are no problem, but explain a group that does nothing.
	Holds []part[admin.Hold]
	// These say which tables have rows.
	Dead, Failing, Groups, Outboxes bool
	// NoKafka says that lag and lost records are unknown.
	NoKafka bool
}

// MaxScheduled is where the count of scheduled events stops.
func (*overview) MaxScheduled() int64 { return outboxdb.MaxCounted }

// health is one database's share of the overview.
type health struct {
	admin.Status
	failures
	problems []problem
}

// failures are the commonest causes among dead letters, and among events that are being retried.
type failures struct{ Dead, Failing listing[admin.Cause] }

func (f *failures) read(ctx context.Context, reads *errgroup.Group, d *database, group string) {
	reads.Go(func() (err error) {
		f.Dead, err = causes(ctx, d, admin.Filter{Group: group}, 0)
		return err
	})
	reads.Go(func() (err error) {
		f.Failing, err = causes(ctx, d, admin.Filter{Group: group, State: inboxdb.Retrying}, 0)
		return err
	})
}

func (p *page) overview(ctx context.Context) error {
	broker := p.reachKafka(ctx)
	parts, err := gather(ctx, p, func(ctx context.Context, d *database) (h health, err error) {
		var reads errgroup.Group
		reads.Go(func() (err error) {
			h.Status, err = p.watcher(d).Status(ctx, broker)
			return err
		})
		h.read(ctx, &reads, d, "")
		if err := reads.Wait(); err != nil {
			return h, err
		}
		h.problems, err = describeProblems(ctx, d, h.Problems(p.config.MaxAge), h.failures)
		return h, err
	})
	if err != nil {
		return err
	}
	v := &overview{Parts: parts, NoKafka: p.config.Broker == nil}
	var blind []problem // groups whose lag is unknown
	for _, in := range parts {
		h := in.Value
		for _, found := range h.problems {
			if found.Code == "no-broker" {
				blind = append(blind, found)
			} else {
				v.Problems = append(v.Problems, found)
			}
		}
		for _, g := range h.Groups {
			for _, hold := range g.Holds {
				// A long outage is among the problems.
				if hold.Kind == inboxdb.Paused || hold.Age <= p.config.MaxAge {
					v.Holds = append(v.Holds, part[admin.Hold]{DB: in.DB, Value: hold})
				}
			}
		}
		v.Dead = v.Dead || len(h.Dead.Rows) > 0
		v.Failing = v.Failing || len(h.Failing.Rows) > 0
		v.Groups = v.Groups || len(h.Groups) > 0
		v.Outboxes = v.Outboxes || len(h.Outboxes) > 0
	}
	// Kafka's outage is one problem, however many groups it hides.
	if len(blind) > 1 {
		blind[0].DB = ""
		blind[0].Text += fmt.Sprintf(" (and so is that of %d more)", len(blind)-1)
	}
	v.Problems = append(blind[:min(1, len(blind))], v.Problems...)
	if n := len(v.Problems) + len(p.Notices); n > 0 {
		p.Title = fmt.Sprintf("(%d) Overview", n)
		p.Alarm = true
	}
	p.Overview = v
	return nil
}

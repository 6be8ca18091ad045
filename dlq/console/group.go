package console

import (
	"cmp"
	"context"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/admin"
)

// group is one consumer group.
type group struct {
	admin.GroupStatus
	Causes   failures
	Problems []problem
	Chart    chart
	Rows     []handlerRow
	// Done says what the operator has just done.
	Done string
	// Paused says that the group is paused as a whole.
	Paused    bool
	Shown     listing[admin.Job]
	Processes listing[admin.Replica]
}

// handlerRow is a handler with how it stands.
type handlerRow struct {
	admin.Handler
	State string
	// OwnPause says that a pause names this handler.
	OwnPause bool
}

func (p *page) group(ctx context.Context) error {
	name := p.Query.Get("group")
	skip, err := p.Query.number("after")
	if err := cmp.Or(err, needsGroup(p.Query)); err != nil {
		return err
	}
	p.Title = name
	broker := p.reachKafka(ctx)
	v, err := single(ctx, p, func(ctx context.Context, d *database) (*group, error) {
		v := &group{}
		var reads errgroup.Group
		reads.Go(func() (err error) {
			v.GroupStatus, err = p.watcher(d).Group(ctx, name, broker)
			return err
		})
		v.Causes.read(ctx, &reads, d, name)
		if err := reads.Wait(); err != nil {
			return nil, err
		}
		hour, err := d.activity.LastHour(ctx, d.store, name)
		if err != nil {
			return nil, err
		}
		v.Chart = newChart(hour)
		v.Problems, err = describeProblems(ctx, d, v.GroupStatus.Problems(p.config.MaxAge), v.Causes)
		return v, err
	})
	if err != nil {
		return err
	}
	for i := range v.Problems {
		shown := &v.Problems[i]
		shown.DB = "" // the title has it
		if shown.Advice != "" {
			shown.Link = "" // it would be this page
		}
	}
	v.Done = acknowledge(p.Query, v.GroupStatus)
	_, v.Paused = pauseOf(v.Holds, "")
	for _, h := range v.Handlers {
		_, own := pauseOf(v.Holds, h.PauseName())
		v.Rows = append(v.Rows, handlerRow{h, v.stateOf(h), own})
	}
	v.Shown = cut(v.Jobs, previewSize, func(last admin.Job) string { return last.ID })
	replicas := v.GroupStatus.Processes
	v.Processes = cut(replicas[min(skip, int64(len(replicas))):], pageSize, func(admin.Replica) string { return decimal(skip + pageSize) })
	p.Group = v
	p.Alarm = p.Alarm || len(v.Problems) > 0
	return nil
}

func (g *group) stateOf(h admin.Handler) string {
	switch {
	case g.IsPaused(h.PauseName()):
		return "paused"
	case len(h.Hosts) == 0:
		return "unserved"
	case g.IsHeld(h.PauseName()):
		return "held"
	}
	return "active"
}

package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"time"

	"golang.org/x/sync/errgroup"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// group is one consumer group.
type group struct {
	admin.GroupStatus
	Causes   failures
	Problems []problem
	Chart    chart
	Rows     []handlerRow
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
	v, err := single(ctx, p, func(ctx context.Context, d *database) (*group, error) {
		v := &group{}
		var reads errgroup.Group
		reads.Go(func() (err error) {
			v.GroupStatus, err = d.store.Group(ctx, name, p.config.Broker)
			return err
		})
		v.Causes.read(ctx, &reads, d, name)
		if err := reads.Wait(); err != nil {
			return nil, err
		}
		hour, err := d.activity.LastHour(ctx, d.store, name)
		v.Chart = newChart(hour)
		return v, err
	})
	if err != nil {
		return err
	}
	for _, found := range v.GroupStatus.Problems(p.config.MaxAge) {
		shown := newProblem(p.DB(), found)
		shown.DB = "" // the title has it
		if shown.Advice != "" {
			shown.Link = "" // it would be this page
		}
		v.Problems = append(v.Problems, shown)
	}
	v.Paused = v.hasPause("")
	for _, h := range v.Handlers {
		v.Rows = append(v.Rows, handlerRow{h, v.stateOf(h), v.hasPause(h.PauseName())})
	}
	v.Shown = cut(v.Jobs, previewSize, func(last admin.Job) string { return last.ID })
	replicas := v.GroupStatus.Processes
	v.Processes = cut(replicas[min(skip, int64(len(replicas))):], pageSize, func(admin.Replica) string { return decimal(skip + pageSize) })
	p.Group = v
	p.Alarm = len(v.Problems) > 0
	return nil
}

func (g *group) hasPause(handler string) bool {
	return slices.ContainsFunc(g.Holds, func(h admin.Hold) bool { return h.Kind == inboxdb.Paused && h.Handler == handler })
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

var (
	pauseAction = action{
		verb: "Pause", past: "Paused", back: "group", fields: []string{"group", "handler"},
		warning: "Calls under way finish, and no new one begins. Events wait in order, and none is lost.",
		check:   needsGroup, preview: previewPause, do: pause,
	}
	resumeAction = action{
		verb: "Resume", past: "Resumed", back: "group", fields: []string{"group", "handler"},
		warning: "The events that waited run, in order.",
		check:   needsGroup, preview: previewResume, do: resume,
	}
)

func previewPause(ctx context.Context, p *page, d *database) error {
	return d.store.CheckGroup(ctx, p.Query.Get("group"))
}

func previewResume(ctx context.Context, p *page, d *database) error {
	holds, err := d.store.Holds(ctx, p.Query.Get("group"))
	p.Confirm.Empty = true
	for _, h := range holds {
		if h.Kind == inboxdb.Paused && h.Handler == p.Query.Get("handler") {
			p.Confirm.Cautions = []string{h.String()}
			p.Confirm.Empty = false
		}
	}
	return err
}

func pause(ctx context.Context, p *page, d *database, request admin.Action) (_ query, err error) {
	var span time.Duration
	if text := p.Query.text("for"); text != "" {
		if span, err = display.ParseAge(text); err != nil || span < time.Second {
			return nil, refusal{fmt.Errorf("the pause is for %q, want a duration such as 30m, 2h or 7d, or nothing", text), http.StatusBadRequest}
		}
	}
	_, err = d.store.Pause(ctx, request, p.Query.Get("handler"), span)
	return query{}.set("view", "group", "group", request.Group), err
}

// resume is content with a handler that is not paused: somebody, or a first click, was quicker.
func resume(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
	_, err := d.store.Resume(ctx, request, p.Query.Get("handler"))
	return query{}.set("view", "group", "group", request.Group), err
}

package console

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

var (
	pauseAction = action{
		verb: "Pause", back: "group", fields: []string{"group", "handler", "replaces"},
		warning: "Calls under way finish, and no new one begins. Events wait in order, and none is lost.",
		check:   needsGroup, preview: previewPause, do: pause,
	}
	resumeAction = action{
		verb: "Resume", back: "group", fields: []string{"group", "handler"},
		warning: "The events that waited run, in order.",
		check:   needsGroup, preview: previewResume, do: resume,
	}
)

// pauseOf finds the pause that names a handler, or the whole group for "".
func pauseOf(holds []admin.Hold, handler string) (admin.Hold, bool) {
	at := slices.IndexFunc(holds, func(h admin.Hold) bool { return h.Kind == inboxdb.Paused && h.Handler == handler })
	if at < 0 {
		return admin.Hold{}, false
	}
	return holds[at], true
}

// previewPause shows the pause that is in force. The form may replace that one, and no other.
func previewPause(ctx context.Context, p *page, d *database) error {
	if err := d.store.CheckGroup(ctx, p.Query.Get("group")); err != nil {
		return err
	}
	holds, err := d.store.Holds(ctx, p.Query.Get("group"))
	p.Query = p.Query.set("replaces", "")
	if h, ok := pauseOf(holds, p.Query.Get("handler")); ok {
		p.Confirm.Cautions = []string{h.String(), "Do you want yours to replace that pause? It would then end when yours does."}
		p.Query = p.Query.set("replaces", decimal(h.Since.UnixMicro()))
	}
	return err
}

func previewResume(ctx context.Context, p *page, d *database) error {
	holds, err := d.store.Holds(ctx, p.Query.Get("group"))
	h, ok := pauseOf(holds, p.Query.Get("handler"))
	if ok {
		p.Confirm.Cautions = []string{h.String()}
	}
	p.Confirm.Empty = !ok
	return err
}

func pause(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
	seen, err := p.Query.number("replaces")
	if err != nil {
		return nil, err
	}
	var span time.Duration
	if text := p.Query.text("for"); text != "" {
		if span, err = display.ParseAge(text); err != nil || span < time.Second {
			return nil, refusef(http.StatusBadRequest, "the pause is for %q, want a duration such as 30m, 2h or 7d, or nothing", text)
		}
	}
	err = once(ctx, d, request, func() error {
		_, err := d.store.PauseReplacing(ctx, request, p.Query.Get("handler"), span, inboxdb.Replacing{Since: time.UnixMicro(seen)})
		return err
	})
	if errors.Is(err, inboxdb.ErrPaused) {
		err = errors.Join(refusal{err, http.StatusConflict}, previewPause(ctx, p, d))
		p.describe()
	}
	return p.backToGroup(), err
}

// resume is content with a handler that is not paused: somebody was quicker.
func resume(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
	return p.backToGroup(), once(ctx, d, request, func() error {
		_, err := d.store.Resume(ctx, request, p.Query.Get("handler"))
		return err
	})
}

func (p *page) backToGroup() query {
	return p.Query.only("group", "handler").set("view", "group", "done", p.Query.Get("do"))
}

// acknowledge says what the operator has just done, for as long as that is how things stand.
func acknowledge(q query, g admin.GroupStatus) string {
	handler := q.Get("handler")
	switch {
	case q.Get("done") == "pause" && g.IsPaused(handler):
		return "Paused."
	case q.Get("done") == "resume" && !g.IsPaused(handler):
		return "Resumed."
	}
	return ""
}

// holdOn is the one word for a group's holds; "" if it has none.
func holdOn(g admin.GroupStatus) string {
	paused := slices.ContainsFunc(g.Holds, func(h admin.Hold) bool { return h.Kind == inboxdb.Paused })
	runs := slices.ContainsFunc(g.Handlers, func(h admin.Handler) bool { return !g.IsPaused(h.PauseName()) })
	switch {
	case paused && !runs:
		return "paused"
	case paused:
		return "partly paused"
	case len(g.Holds) > 0:
		return "held"
	}
	return ""
}

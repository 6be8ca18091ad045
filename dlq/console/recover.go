package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
)

var (
	replayAction = recovery(admin.Replay, action{
		verb: "Replay", past: "replayed", runs: true,
		warning: "Each runs again under the same id, in this group only, and what waits behind it follows in order.",
	})
	discardAction = recovery(admin.Discard, action{
		verb: "Discard", past: "discarded", danger: true,
		warning: "A discarded event never takes effect in this group, and what waits behind it runs without it. This cannot be undone.",
	})
)

// recovery completes an action on parked events.
func recovery(verb admin.Verb, a action) action {
	a.noun = "event"
	a.back = "letters"
	a.fields = append([]string{"id", "chosen"}, filterFields...)
	a.check = checkRecovery
	a.preview = func(ctx context.Context, p *page, d *database) error { return previewRecovery(ctx, verb, p, d) }
	a.do = func(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
		return doRecovery(ctx, verb, p, d, request)
	}
	a.fate = func(ctx context.Context, s *admin.Store, group, id string) (string, error) {
		return s.Fate(ctx, group, id)
	}
	return a
}

func takesAll(form query) bool { return strings.HasSuffix(form.Get("do"), "-all") }

func checkRecovery(form query) error {
	if err := needsGroup(form); err != nil {
		return err
	}
	if !takesAll(form) {
		return checkSelection(form, "event")
	}
	_, err := form.filter()
	return err
}

func previewRecovery(ctx context.Context, verb admin.Verb, p *page, d *database) error {
	// The form carries the very events that are counted here, so none joins them while the operator types.
	chosen, leftOut, err := choose(ctx, verb, p.Query, d)
	if err != nil {
		return err
	}
	v, ticked, size := p.Confirm, p.Query["id"], len(p.Query["id"])
	if leftOut > 0 {
		v.Cautions = append(v.Cautions, "Left out: "+display.Count(leftOut, "event")+
			" that came late, or whose handler's writes may be committed. Replay such an event by itself, or by its cause.")
	}
	if takesAll(p.Query) {
		ticked, size = nil, previewSize
		v.Filters = p.Query.Fields("state", "type", "aggregate", "error", "match", "since", "until")
	}
	f := admin.Filter{Group: p.Query.Get("group"), State: admin.AnyState, Chosen: &chosen, Limit: size + 1}
	if v.Causes, err = causes(ctx, d, f, 0); err != nil {
		return err
	}
	rows, err := d.store.List(ctx, f)
	if err != nil {
		return err
	}
	v.Letters = cut(rows, size, func(last admin.Letter) string { return decimal(last.Seq) })
	v.Empty = len(rows) == 0

	p.Query = p.Query.set("id", "", "chosen", chosen.String(), "count", decimal(chosen.Len()))
	var gone []string
	for _, id := range ticked {
		if slices.ContainsFunc(rows, func(l admin.Letter) bool { return l.ID == id }) {
			p.Query["id"] = append(p.Query["id"], id)
		} else {
			gone = append(gone, id)
		}
	}
	return p.cautionOfGone(ctx, d, gone)
}

func choose(ctx context.Context, verb admin.Verb, form query, d *database) (none admin.Chosen, leftOut int64, _ error) {
	if !takesAll(form) {
		return d.store.ChooseFor(ctx, verb, admin.Filter{Group: form.Get("group"), State: admin.AnyState, IDs: form["id"]})
	}
	asked, err := form.filter()
	if err != nil {
		return none, 0, err
	}
	f, err := asked.in(ctx, d)
	if err != nil {
		return none, 0, err
	}
	return d.store.ChooseFor(ctx, verb, f)
}

// confirmed returns the events that a form carries. One that a program sends may have only ids or a filter.
func confirmed(ctx context.Context, verb admin.Verb, form query, d *database) (c admin.Chosen, leftOut int64, err error) {
	if _, ok := form["chosen"]; !ok {
		return choose(ctx, verb, form, d)
	}
	if c, err = admin.ParseChosen(form.Get("chosen")); err != nil {
		return c, 0, refusal{err, http.StatusBadRequest}
	}
	return c, 0, nil
}

// doRecovery needs no guard against a form that is sent again: an event that has been acted on
// since it was chosen is left alone. So a second request does only what a failed first one left.
func doRecovery(ctx context.Context, verb admin.Verb, p *page, d *database, request admin.Action) (query, error) {
	chosen, leftOut, err := confirmed(ctx, verb, p.Query, d)
	if err != nil {
		return nil, err
	}
	var done, kept, ran, hung int64
	err = d.store.ApplyChosen(ctx, verb, request, chosen, func(r admin.Result) {
		done += oneIf(r.Refused == nil)
		kept += oneIf(r.Kept)
		ran += oneIf(r.MayHaveRun)
		hung += oneIf(r.StillRunning)
	})
	if err != nil && done > 0 {
		return nil, fmt.Errorf("%s %s, then: %w", display.Count(done, "event"), p.Confirm.action.past, err)
	}
	if err != nil {
		return nil, err
	}

	ids := slices.Compact(slices.Sorted(slices.Values(p.Query["id"])))
	count := max(chosen.Len(), int64(len(ids)))
	var left []string
	if done < count {
		if left, err = d.store.LeftAlone(ctx, request, ids, chosen, maxExplained); err != nil {
			return nil, err
		}
	}
	return p.outcomeOf(request, count, left).remark("kept", kept).remark("ran", ran).remark("hung", hung).remark("unsafe", leftOut), nil
}

func oneIf(condition bool) int64 {
	if condition {
		return 1
	}
	return 0
}

package console

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/admin/display"
)

var (
	replayAction = recovery(admin.Replay, action{
		verb: "Replay", past: "replayed",
		warning: "Each runs again under the same id, in this group only, and what waits behind it follows in order.",
	})
	discardAction = recovery(admin.Discard, action{
		verb: "Discard", past: "discarded", danger: true,
		warning: "A discarded event never takes effect in this group, and what waits behind it runs without it. This cannot be undone.",
	})
)

// recovery completes an action on parked events.
func recovery(verb admin.Verb, a action) action {
	a.noun, a.back = "event", "letters"
	a.fields = append([]string{"id", "chosen", "audit"}, filterFields...)
	a.check, a.preview = checkRecovery, previewRecovery
	a.do = func(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
		r := &recovering{page: p, database: d, verb: verb, name: strings.ToLower(a.verb), request: request}
		run := r.named
		if takesAll(p.Query) {
			run = r.all
		}
		err := run(ctx)
		switch summary := display.Count(r.done, "event") + " " + a.past; {
		case err != nil && r.done > 0:
			return nil, fmt.Errorf("%s, then: %w", summary, err)
		case err != nil:
			return nil, err
		case len(p.Notices) > 0:
			p.Confirm.Empty = true
			return nil, refusef(http.StatusConflict, "%s", summary)
		}
		return query{}.set("view", "audit", "group", request.Group, "count", decimal(r.done), "left", decimal(r.left), "kept", decimal(r.kept),
			"first", decimal(r.batch.First), "last", decimal(r.batch.Last)), nil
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

func previewRecovery(ctx context.Context, p *page, d *database) (err error) {
	v := p.Confirm
	f := admin.Filter{Group: p.Query.Get("group"), State: admin.AnyState, IDs: p.Query["id"]}
	size := len(f.IDs)
	if takesAll(p.Query) {
		// The form carries the very events that are counted here, so none joins them while the operator types.
		chosen, err := choose(ctx, p.Query, d)
		if err != nil {
			return err
		}
		last, err := d.store.LastAuditID(ctx)
		if err != nil {
			return err
		}
		p.Query = p.Query.set("id", "", "chosen", chosen.String(), "count", decimal(chosen.Len()), "audit", decimal(last))
		f.IDs, f.Chosen, size = nil, &chosen, previewSize
		v.Filters = slices.DeleteFunc(p.Query.Fields(filterFields...), func(f field) bool { return f.Name == "cause" || f.Name == "group" })
	}
	if v.Causes, err = causes(ctx, d, f, 0); err != nil {
		return err
	}
	f.Limit = size + 1
	rows, err := d.store.List(ctx, f)
	v.Letters = cut(rows, size, func(last admin.Letter) string { return decimal(last.Seq) })
	v.Empty = len(rows) == 0
	if !takesAll(p.Query) {
		// Those that have ended since they were ticked are not counted.
		p.Query = p.Query.set("id", "", "count", "")
		for _, l := range rows {
			p.Query["id"] = append(p.Query["id"], l.ID)
		}
	}
	return err
}

func choose(ctx context.Context, form query, d *database) (none admin.Chosen, _ error) {
	asked, err := form.filter()
	if err != nil {
		return none, err
	}
	f, err := asked.in(ctx, d)
	if err != nil {
		return none, err
	}
	return d.store.Choose(ctx, f)
}

// recovering is a replay or a discard under way. A form that is sent twice ends on the same
// totals both times: what the other request did counts as done.
type recovering struct {
	*page
	*database
	verb    admin.Verb
	name    string // of the action in the audit
	request admin.Action

	batch            admin.Batch
	done, left, kept int64
}

func (r *recovering) note(result admin.Result) {
	if result.Refused != nil {
		return
	}
	r.batch = r.batch.With(result.AuditID)
	r.done++
	if result.Kept {
		r.kept++
	}
}

func (r *recovering) named(ctx context.Context) error {
	results, applyErr := r.store.Apply(ctx, r.verb, r.request, r.Query["id"])
	for _, result := range results {
		if result.Refused != nil {
			earlier, err := r.store.Repeat(ctx, r.name, r.request, result.ID)
			if err != nil {
				return err
			}
			if earlier == 0 {
				r.Notices = append(r.Notices, notice{Text: result.Refused.Error()})
				continue
			}
			result = admin.Result{AuditID: earlier}
		}
		r.note(result)
	}
	return applyErr
}

func (r *recovering) all(ctx context.Context) error {
	if _, confirmed := r.Query["chosen"]; !confirmed {
		// A form with only a filter, as a script sends it.
		chosen, err := choose(ctx, r.Query, r.database)
		if err != nil {
			return err
		}
		return r.store.ApplyChosen(ctx, r.verb, r.request, chosen, r.note)
	}
	chosen, err := admin.ParseChosen(r.Query.Get("chosen"))
	if err != nil {
		return refusal{err, http.StatusBadRequest}
	}
	before, err := r.Query.number("audit")
	if err != nil {
		return err
	}
	if err := r.store.ApplyChosen(ctx, r.verb, r.request, chosen, r.note); err != nil {
		return err
	}
	if counted := chosen.Len(); r.done < counted {
		r.batch, r.done, err = r.store.BatchAfter(ctx, r.name, r.request, before)
		r.left = max(0, counted-r.done)
	}
	return err
}

package console

import (
	"context"
	"fmt"
	"net/http"
	"strings"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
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
	a.noun = "event"
	a.back = "letters"
	a.fields = append([]string{"id", "chosen", "audit"}, filterFields...)
	a.check = checkRecovery
	a.preview = func(ctx context.Context, p *page, d *database) error { return previewRecovery(ctx, verb, p, d) }
	a.do = func(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
		r := &recovering{page: p, database: d, verb: verb, name: strings.ToLower(a.verb), request: request}
		err := r.run(ctx)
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

func previewRecovery(ctx context.Context, verb admin.Verb, p *page, d *database) error {
	// The form carries the very events that are counted here, so none joins them while the operator types.
	chosen, leftOut, err := choose(ctx, verb, p.Query, d)
	if err != nil {
		return err
	}
	if leftOut > 0 {
		p.Confirm.Cautions = append(p.Confirm.Cautions, "Left out: "+display.Count(leftOut, "event")+
			" that came late, or whose handler's writes may be committed. Replay such an event by itself, or by its cause.")
	}
	last, err := d.store.LastAuditID(ctx)
	if err != nil {
		return err
	}
	p.Query = p.Query.set("chosen", chosen.String(), "count", decimal(chosen.Len()), "audit", decimal(last))
	v, size := p.Confirm, len(p.Query["id"])
	if takesAll(p.Query) {
		p.Query = p.Query.set("id", "")
		size = previewSize
		v.Filters = p.Query.Fields("state", "type", "aggregate", "error", "match", "since", "until")
	}
	f := admin.Filter{Group: p.Query.Get("group"), State: admin.AnyState, Chosen: &chosen, Limit: size + 1}
	if v.Causes, err = causes(ctx, d, f, 0); err != nil {
		return err
	}
	rows, err := d.store.List(ctx, f)
	v.Letters = cut(rows, size, func(last admin.Letter) string { return decimal(last.Seq) })
	v.Empty = len(rows) == 0
	return err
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
	refusals         []notice
}

func (r *recovering) run(ctx context.Context) error {
	if _, ok := r.Query["chosen"]; ok {
		return r.confirmed(ctx)
	}
	if !takesAll(r.Query) {
		return r.named(ctx)
	}
	// A form with only a filter, as a program sends it.
	chosen, leftOut, err := choose(ctx, r.verb, r.Query, r.database)
	if err != nil {
		return err
	}
	r.left = leftOut
	return r.store.ApplyChosen(ctx, r.verb, r.request, chosen, r.note)
}

func (r *recovering) note(result admin.Result) {
	if result.Refused != nil {
		if len(r.refusals) < pageSize {
			r.refusals = append(r.refusals, notice{Text: result.Refused.Error()})
		}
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
			if earlier != 0 {
				result = admin.Result{AuditID: earlier}
			}
		}
		r.note(result)
	}
	r.Notices = r.refusals
	return applyErr
}

func (r *recovering) confirmed(ctx context.Context) error {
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
	if r.done == 0 {
		r.Notices = r.refusals
	}
	return err
}

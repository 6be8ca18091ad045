package console

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// maxExplained bounds the events that a page says were left alone, one by one.
const maxExplained = 10

// remarks are what only the request that acted has learned. Each is a count in the outcome's address.
var remarks = []struct{ field, format string }{
	{"ran", "The job of %s had begun, and may have had its effect."},
	{"hung", "The handler of %s had not returned. It holds its aggregate until it does."},
	{"sent", "An earlier send of %s may have arrived."},
	{"kept", "Kafka may have no copy of %s, whose records are kept in the table discarded_records."},
	{"unsafe", "Left out: %s that came late, or whose handler's writes may be committed."},
}

// outcome is what became of the events of one confirmed action.
type outcome struct {
	listing[admin.AuditEntry]
	action *action
	Group  string
	Totals []admin.Total
	// Left is how many of the confirmed events the action did not change.
	Left     int64
	Warnings []string
}

// outcomeOf is the address of a request's outcome. It names some of the events that were left alone.
func (p *page) outcomeOf(request admin.Action, confirmed int64, leftAlone []string) query {
	next := query{"id": leftAlone}
	return next.set("view", "outcome", "action", request.ID, "do", p.Query.Get("do"), "group", request.Group, "count", decimal(confirmed))
}

// remark adds one of the remarks to an address, unless it is about no event.
func (q query) remark(field string, events int64) query {
	if events == 0 {
		return q
	}
	return q.set(field, decimal(events))
}

func (p *page) outcome(ctx context.Context) error {
	before, beforeErr := p.Query.number("before")
	confirmed, countErr := p.Query.number("count")
	if err := cmp.Or(beforeErr, countErr); err != nil {
		return err
	}
	d, err := p.target(ctx)
	if err != nil {
		return err
	}
	id := p.Query.Get("action")
	latest, err := d.store.ActionEntries(ctx, id, "", 0, 1)
	if err != nil {
		return err
	}
	v := &outcome{action: actions[p.Query.Get("do")], Group: p.Query.Get("group")}
	if len(latest) > 0 {
		v.action = actions[strings.ReplaceAll(latest[0].Action, " ", "-")]
		v.Group = latest[0].Group
	}
	if v.action == nil {
		return refusef(http.StatusNotFound, "the audit has no action %q", id)
	}
	p.Tab = v.action.back
	if v.Totals, err = d.store.ActionTotals(ctx, id); err != nil {
		return err
	}
	rows, err := d.store.ActionEntries(ctx, id, p.Query.Get("outcome"), before, pageSize+1)
	if err != nil {
		return err
	}
	v.listing = cut(rows, pageSize, func(last admin.AuditEntry) string { return decimal(last.ID) })
	v.Left = max(0, confirmed-v.done())
	if err := v.warn(ctx, d, p.Query); err != nil {
		return err
	}
	// An event that is retried for hours is not worth a look every two seconds.
	if v.has(inboxdb.Pending) && len(latest) > 0 && time.Since(latest[0].At) < 5*time.Minute {
		p.Refresh = pendingRefresh
	}
	p.Outcome = v
	return nil
}

func (v *outcome) warn(ctx context.Context, d *database, q query) (err error) {
	if v.Left > 0 {
		if v.Warnings, err = fates(ctx, d, v.action, v.Group, q["id"], "was left alone"); err != nil {
			return err
		}
	}
	if others := v.Left - int64(len(v.Warnings)); others > 0 {
		v.addWarning("Left alone: %s that ran, or that somebody else acted on, while you were confirming.", others)
	}
	for _, remark := range remarks {
		events, _ := q.number(remark.field)
		v.addWarning(remark.format, events)
	}
	if !v.has(inboxdb.Pending) {
		return nil
	}
	waits, err := d.store.ActionWaits(ctx, q.Get("action"))
	v.addWarning("Waiting for a paused handler to be resumed: %s.", waits.Paused)
	v.addWarning("Waiting for a replica, since none that is live has the handler: %s.", waits.Unserved)
	return err
}

func (v *outcome) addWarning(format string, events int64) {
	if events > 0 {
		v.Warnings = append(v.Warnings, fmt.Sprintf(format, display.Count(events, "event")))
	}
}

// fates says of the first few events why an action does nothing with them.
func fates(ctx context.Context, d *database, a *action, group string, ids []string, predicate string) (sentences []string, _ error) {
	if a.fate == nil {
		return nil, nil
	}
	for _, id := range ids[:min(len(ids), maxExplained)] {
		fate, err := a.fate(ctx, d.store, group, id)
		if err != nil {
			return nil, err
		}
		sentences = append(sentences, fmt.Sprintf("Event %s %s. %s", id, predicate, fate))
	}
	return sentences, nil
}

// cautionOfGone tells of the selected events that the confirmation no longer finds.
func (p *page) cautionOfGone(ctx context.Context, d *database, ids []string) error {
	v := p.Confirm
	sentences, err := fates(ctx, d, v.action, p.Query.Get("group"), ids, "is no longer there")
	v.Cautions = append(v.Cautions, sentences...)
	if more := len(ids) - maxExplained; more > 0 {
		v.Cautions = append(v.Cautions, "Nor are "+display.Number(more)+" more.")
	}
	return err
}

func (v *outcome) done() (events int64) {
	for _, t := range v.Totals {
		events += t.Events
	}
	return events
}

func (v *outcome) has(outcome string) bool {
	return slices.ContainsFunc(v.Totals, func(t admin.Total) bool { return t.Outcome == outcome })
}

// Back is the view from which the action was taken.
func (v *outcome) Back() string { return v.action.back }

// Headline says what the action did: 80 events replayed.
func (v *outcome) Headline() string {
	switch {
	case v.action.noun == "":
		return "This is what was done."
	case v.done() == 0:
		return "Nothing was " + v.action.past + "."
	}
	return display.Count(v.done(), v.action.noun) + " " + v.action.past + "."
}

// Summary gives a replay's totals as a sentence: 70 handled, 10 died again.
func (v *outcome) Summary() string {
	if !v.action.runs {
		return ""
	}
	words := map[string]string{string(inboxdb.Dead): "died again", inboxdb.Pending: "under way"}
	var parts []string
	for _, t := range v.Totals {
		parts = append(parts, display.Number(t.Events)+" "+cmp.Or(words[t.Outcome], display.Line(t.Outcome)))
	}
	return strings.Join(parts, ", ")
}

// Tone is green only once every confirmed event has ended as the operator meant it to.
func (v *outcome) Tone() string {
	switch {
	case v.has(string(inboxdb.Dead)):
		return "bad"
	case v.has(inboxdb.Pending), v.Left > 0, v.done() == 0, v.action.runs && v.has("discarded"):
		return "warn"
	}
	return "good"
}

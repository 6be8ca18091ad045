package console

import (
	"context"
	"net/http"
	"slices"
	"strconv"
	"strings"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

var (
	outboxRetryAction = outboxAction("", action{
		verb: "Retry", past: "made due", noun: "outbox event",
		warning: "The relay tries each rejected or retrying row again within a second or so. It keeps trying by itself too.",
	}, func(ctx context.Context, s outboxdb.Store, rows []int64, a admin.Action) ([]outboxdb.Row, error) {
		return s.RetryAudited(ctx, outboxdb.Filter{IDs: rows}, a.Actor, a.Reason)
	})
	outboxDiscardAction = outboxAction("", action{
		verb: "Discard", past: "discarded", noun: "outbox event", danger: true,
		warning: "It is never published from now on, in any version, and what waits behind it goes on without it. This cannot be undone.",
	}, func(ctx context.Context, s outboxdb.Store, rows []int64, a admin.Action) ([]outboxdb.Row, error) {
		return s.Discard(ctx, rows, a.Actor, a.Reason)
	})
	outboxCancelAction = outboxAction(scheduled, action{
		verb: "Cancel", past: "cancelled", noun: "scheduled event", danger: true,
		warning: "It is never published. This cannot be undone.",
	}, func(ctx context.Context, s outboxdb.Store, rows []int64, a admin.Action) ([]outboxdb.Row, error) {
		_, err := s.Cancel(ctx, rows, a.Actor, a.Reason)
		return nil, err
	})
)

// outboxChange returns the rows of the outbox that it has changed.
type outboxChange func(ctx context.Context, s outboxdb.Store, rows []int64, a admin.Action) ([]outboxdb.Row, error)

// outboxAction completes an action on the ticked rows of the outbox or, with that state, on scheduled ones.
func outboxAction(state string, a action, change outboxChange) action {
	a.back = "outbox"
	a.fields = append([]string{"id"}, outboxFields...)
	a.check = func(form query) error {
		_, _, err := tickedRows(form)
		return err
	}
	a.preview = func(ctx context.Context, p *page, d *database) error { return previewOutbox(ctx, state, p, d) }
	a.do = func(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
		return changeOutbox(ctx, change, p, d, request)
	}
	a.fate = func(ctx context.Context, s *admin.Store, _, id string) (string, error) {
		return s.OutboxFate(ctx, id, state == scheduled)
	}
	return a
}

// tick is the value of a row's box. It has the event's id, which is all that is left of a row that has been sent.
func tick(row int64, eventID string) string { return decimal(row) + " " + eventID }

// tickedRows never returns none without an error: to a filter, no rows are all rows. It has each
// event once, though one may have a row for each of its versions.
func tickedRows(form query) (rows []int64, events []string, err error) {
	for _, text := range form["id"] {
		number, eventID, _ := strings.Cut(text, " ")
		row, err := strconv.ParseInt(number, 10, 64)
		if err != nil {
			return nil, nil, refusef(http.StatusBadRequest, "id is %q, want a row's number", text)
		}
		rows = append(rows, row)
		if eventID != "" {
			events = append(events, eventID)
		}
	}
	slices.Sort(events)
	return rows, slices.Compact(events), checkSelection(form, "row")
}

func previewOutbox(ctx context.Context, state string, p *page, d *database) error {
	ids, ticked, _ := tickedRows(p.Query) // checked
	rows, err := p.readOutbox(ctx, d, query{}.set("state", state), ids, len(ids))
	if err != nil {
		return err
	}
	p.Confirm.Outbox = &rows
	p.Confirm.Empty = rows.Empty()

	form := p.Query.set("id", "")
	for _, r := range rows.Pending.Rows {
		form["id"] = append(form["id"], tick(r.ID, r.EventID))
	}
	for _, r := range rows.Scheduled.Rows {
		form["id"] = append(form["id"], tick(r.ID, r.EventID))
	}
	_, found, _ := tickedRows(form) // it may have none
	p.Query = form.set("count", strconv.Itoa(len(found)))
	return p.cautionOfGone(ctx, d, slices.DeleteFunc(ticked, func(id string) bool { return slices.Contains(found, id) }))
}

func changeOutbox(ctx context.Context, change outboxChange, p *page, d *database, request admin.Action) (query, error) {
	ids, events, _ := tickedRows(p.Query) // checked
	sent := map[string]bool{}
	err := once(ctx, d, request, func() error {
		rows, err := change(ctx, d.store.Outbox().ForAction(request.ID), ids, request)
		for _, r := range rows {
			if r.MayHaveArrived {
				sent[r.EventID] = true
			}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	left, err := d.store.LeftAlone(ctx, request, events, admin.Chosen{}, maxExplained)
	return p.outcomeOf(request, int64(len(events)), left).remark("sent", int64(len(sent))), err
}

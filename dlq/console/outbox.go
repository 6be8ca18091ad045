package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"

	"github.com/kazmaps/eventkit/internal/admin"
	"github.com/kazmaps/eventkit/internal/outboxdb"
)

// scheduled is listed like a state, though its rows are not in the outbox yet.
const scheduled = "scheduled"

var (
	outboxStates = []outboxdb.State{outboxdb.Rejected, outboxdb.Retrying, outboxdb.Waiting, outboxdb.Pending, scheduled}
	outboxFields = []string{"service", "state", "type", "aggregate", "match"}
)

// outbox is the list of events that have not reached Kafka.
type outbox struct {
	States []outboxdb.State
	Parts  []part[outboxRows]
}

// outboxRows is one database's share of outbox. It has one list or the other.
type outboxRows struct {
	Pending   listing[outboxdb.Row]
	Scheduled listing[outboxdb.Scheduled]
	// Ticks says that the rows can be selected.
	Ticks bool
}

// Empty reports whether there are no rows.
func (v outboxRows) Empty() bool { return len(v.Pending.Rows)+len(v.Scheduled.Rows) == 0 }

// Next is the cursor of the next page; "" on the last.
func (v outboxRows) Next() string { return cmp.Or(v.Pending.Next, v.Scheduled.Next) }

// Failed reports whether any row can be retried.
func (v outboxRows) Failed() bool {
	return slices.ContainsFunc(v.Pending.Rows, func(r outboxdb.Row) bool { return r.Attempts > 0 })
}

func (p *page) outbox(ctx context.Context) (err error) {
	p.Outbox = &outbox{States: outboxStates}
	if state := outboxdb.State(p.Query.Get("state")); state != "" && !slices.Contains(outboxStates, state) {
		return refusef(http.StatusBadRequest, "state is %q, want rejected, retrying, waiting, pending or scheduled", state)
	}
	p.Outbox.Parts, err = gather(ctx, p, func(ctx context.Context, d *database) (outboxRows, error) {
		rows, err := readOutbox(ctx, d, p.Query, nil, p.listSize())
		rows.Ticks = p.Operator != ""
		return rows, err
	})
	return err
}

func readOutbox(ctx context.Context, d *database, q query, ids []int64, size int) (v outboxRows, err error) {
	if err := d.store.Check(ctx); err != nil {
		return v, err
	}
	f := outboxdb.Filter{
		Service: q.text("service"), State: outboxdb.State(q.Get("state")), EventType: q.text("type"), AggregateID: q.text("aggregate"),
		Match: q.text("match"), IDs: ids, Limit: size + 1,
	}
	if f.State == scheduled {
		rows, err := d.store.Outbox().ListScheduled(ctx, outboxdb.ScheduledFilter{
			Service: f.Service, EventType: f.EventType, AggregateID: f.AggregateID, Match: f.Match, IDs: ids, After: q.Get("after"), Limit: f.Limit,
		})
		if errors.Is(err, outboxdb.ErrCursor) {
			return v, refusal{err, http.StatusBadRequest}
		}
		v.Scheduled = cut(rows, size, outboxdb.Scheduled.Cursor)
		return v, err
	}
	if f.AfterID, err = q.number("after"); err != nil {
		return v, err
	}
	rows, err := d.store.Outbox().List(ctx, f)
	v.Pending = cut(rows, size, func(last outboxdb.Row) string { return decimal(last.ID) })
	return v, err
}

var (
	outboxRetryAction = outboxAction("", action{
		verb: "Retry", past: "made due", noun: "outbox row",
		warning: "The relay tries each rejected or retrying row again within a second or so. It keeps trying by itself too.",
	}, func(ctx context.Context, s outboxdb.Store, ids []int64, a admin.Action) (query, error) {
		rows, err := s.RetryAudited(ctx, outboxdb.Filter{IDs: ids}, a.Actor, a.Reason)
		return counted(len(rows)), err
	})
	outboxDiscardAction = outboxAction("", action{
		verb: "Discard", past: "discarded", noun: "outbox row", danger: true,
		warning: "Its event is never published from now on, in any version, and what waits behind it goes on without it. This cannot be undone.",
	}, func(ctx context.Context, s outboxdb.Store, ids []int64, a admin.Action) (query, error) {
		rows, err := s.Discard(ctx, ids, a.Actor, a.Reason)
		done := counted(len(rows))
		if sent := slices.DeleteFunc(rows, func(r outboxdb.Row) bool { return !r.MayHaveArrived }); len(sent) > 0 {
			done = done.set("sent", strconv.Itoa(len(sent)))
		}
		return done, err
	})
	outboxCancelAction = outboxAction(scheduled, action{
		verb: "Cancel", past: "cancelled", noun: "scheduled event", danger: true,
		warning: "It is never published. This cannot be undone.",
	}, func(ctx context.Context, s outboxdb.Store, ids []int64, a admin.Action) (query, error) {
		rows, err := s.Cancel(ctx, ids, a.Actor, a.Reason)
		return counted(len(rows)), err
	})
)

func counted(rows int) query { return query{}.set("count", strconv.Itoa(rows)) }

// outboxAction completes an action on the ticked rows of the outbox or, with that state, on scheduled ones.
func outboxAction(state string, a action, do func(context.Context, outboxdb.Store, []int64, admin.Action) (query, error)) action {
	a.back = "outbox"
	a.fields = append([]string{"id"}, outboxFields...)
	a.check = func(form query) error {
		_, err := rowIDs(form)
		return err
	}
	a.preview = func(ctx context.Context, p *page, d *database) error {
		ids, _ := rowIDs(p.Query) // checked
		rows, err := readOutbox(ctx, d, query{}.set("state", state), ids, len(ids))
		p.Confirm.Outbox = &rows
		p.Confirm.Empty = rows.Empty()
		return err
	}
	a.do = func(ctx context.Context, p *page, d *database, request admin.Action) (query, error) {
		ids, _ := rowIDs(p.Query) // checked
		done, err := do(ctx, d.store.Outbox(), ids, request)
		return p.Query.only(outboxFields...).set("view", "outbox", "count", done.Get("count"), "sent", done.Get("sent")), err
	}
	return a
}

// rowIDs never returns none without an error: to a filter, no ids are all rows.
func rowIDs(form query) (ids []int64, err error) {
	for _, text := range form["id"] {
		id, err := strconv.ParseInt(text, 10, 64)
		if err != nil {
			return nil, refusef(http.StatusBadRequest, "id is %q, want a row's number", text)
		}
		ids = append(ids, id)
	}
	return ids, checkSelection(form, "row")
}

package console

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"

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

// Soonest merges the scheduled events of several databases. It is empty unless more than one has any.
func (v *outbox) Soonest() (merged outboxRows) {
	var all []outboxdb.Scheduled
	databases := 0
	for _, in := range v.Parts {
		if rows := in.Value.Scheduled.Rows; len(rows) > 0 {
			all = append(all, rows...)
			databases++
		}
	}
	if databases > 1 {
		slices.SortStableFunc(all, func(a, b outboxdb.Scheduled) int { return a.DueAt.Compare(b.DueAt) })
		merged.Scheduled.Rows = all[:min(len(all), previewSize)]
	}
	return merged
}

// outboxRows is one database's share of outbox. It has one list or the other.
type outboxRows struct {
	Pending   listing[outboxRow]
	Scheduled listing[outboxdb.Scheduled]
	// Ticks says that the rows can be selected.
	Ticks bool
}

// outboxRow is a row with what it Waits for; "" if its own error says that.
type outboxRow struct {
	outboxdb.Row
	Waits string
}

// Empty reports whether there are no rows.
func (v outboxRows) Empty() bool { return len(v.Pending.Rows)+len(v.Scheduled.Rows) == 0 }

// Next is the cursor of the next page; "" on the last.
func (v outboxRows) Next() string { return cmp.Or(v.Pending.Next, v.Scheduled.Next) }

// Failed reports whether any row can be retried.
func (v outboxRows) Failed() bool {
	return slices.ContainsFunc(v.Pending.Rows, func(r outboxRow) bool { return r.Attempts > 0 })
}

func (p *page) outbox(ctx context.Context) (err error) {
	p.Outbox = &outbox{States: outboxStates}
	if state := outboxdb.State(p.Query.Get("state")); state != "" && !slices.Contains(outboxStates, state) {
		return refusef(http.StatusBadRequest, "state is %q, want rejected, retrying, waiting, pending or scheduled", state)
	}
	p.Outbox.Parts, err = gather(ctx, p, func(ctx context.Context, d *database) (outboxRows, error) {
		rows, err := p.readOutbox(ctx, d, p.Query, nil, p.listSize())
		rows.Ticks = p.Operator != ""
		return rows, err
	})
	return err
}

func (p *page) readOutbox(ctx context.Context, d *database, q query, ids []int64, size int) (v outboxRows, err error) {
	if err := d.store.Check(ctx); err != nil {
		return v, err
	}
	f := outboxdb.Filter{
		Service: q.text("service"), State: outboxdb.State(q.Get("state")), EventType: q.text("type"), AggregateID: q.text("aggregate"),
		Mention: q.text("match"), IDs: ids, Limit: size + 1,
	}
	if f.State == scheduled {
		rows, err := d.store.Outbox().ListScheduled(ctx, outboxdb.ScheduledFilter{
			Service: f.Service, EventType: f.EventType, AggregateID: f.AggregateID, Mention: f.Mention, IDs: ids, After: q.Get("after"), Limit: f.Limit,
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
	if err != nil {
		return v, err
	}
	explained, err := p.explainRows(ctx, d, rows)
	v.Pending = cut(explained, size, func(last outboxRow) string { return decimal(last.ID) })
	return v, err
}

// explainRows says of the rows that have not failed what they wait for.
func (p *page) explainRows(ctx context.Context, d *database, rows []outboxdb.Row) (explained []outboxRow, err error) {
	var (
		services  []outboxdb.Status
		kafkaDown bool
	)
	if slices.ContainsFunc(rows, func(r outboxdb.Row) bool { return r.State == outboxdb.Pending }) {
		kafkaDown = p.kafka.reach(ctx) != nil
		if services, err = d.store.Outbox().Status(ctx); err != nil {
			return nil, err
		}
	}
	for _, r := range rows {
		var service outboxdb.Status
		if at := slices.IndexFunc(services, func(s outboxdb.Status) bool { return s.Service == r.Service }); at >= 0 {
			service = services[at]
		}
		explained = append(explained, outboxRow{r, waitOf(r, service, kafkaDown)})
	}
	return explained, nil
}

func waitOf(r outboxdb.Row, service outboxdb.Status, kafkaDown bool) string {
	switch {
	case r.State == outboxdb.Waiting:
		return "waits behind a failed row of its aggregate"
	case r.State != outboxdb.Pending:
		return ""
	case kafkaDown:
		return "waits for Kafka, which does not answer"
	case service.Relay == "":
		return "waits for a relay: none is running"
	case service.Retrying > 0:
		return "waits for Kafka, to which other sends are failing"
	}
	return "waits for the relay"
}

package outboxdb

import (
	"context"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Scheduled describes an event that has not yet entered the outbox, without its payload.
type Scheduled struct {
	// ID names this very event: another under the same key has another.
	ID                                                           int64
	Service, Key, EventType, EventID, AggregateID, CorrelationID string
	DueAt, ScheduledAt                                           time.Time
}

// Cursor is the ScheduledFilter.After of the page that follows s; "" for the zero value.
func (s Scheduled) Cursor() string {
	if s.ID == 0 {
		return ""
	}
	return fmt.Sprintf("%d,%s,%s", s.ID, s.DueAt.UTC().Format(time.RFC3339Nano), s.Service)
}

// ErrCursor is for a ScheduledFilter.After that did not come from Cursor.
var ErrCursor = errors.New("the page's cursor is not valid")

func parseCursor(cursor string) (last Scheduled, err error) {
	id, rest, _ := strings.Cut(cursor, ",")
	due, service, _ := strings.Cut(rest, ",")
	var timeErr error
	last.Service = service
	last.ID, err = strconv.ParseInt(id, 10, 64)
	last.DueAt, timeErr = time.Parse(time.RFC3339Nano, due)
	if err != nil || timeErr != nil || service == "" || !isText(service) {
		return last, ErrCursor
	}
	return last, nil
}

// ScheduledFilter selects scheduled events. Zero fields select everything.
type ScheduledFilter struct {
	Service, EventType, AggregateID, Key string
	// Match is an event id or a correlation id.
	Match string
	IDs   []int64
	// Due keeps only those whose time has come.
	Due bool
	// After pages: it is the Cursor of the last event of the page before.
	After string
	// Limit is 100 by default.
	Limit int
}

const (
	scheduledColumns = `o.id, o.service, o.key, o.event_type, o.event_id, o.aggregate_id, o.correlation_id, o.due_at, o.scheduled_at`
	scheduledOrder   = `o.service, o.due_at, o.id`

	selectScheduled = `SELECT ` + scheduledColumns + ` FROM {{schema}}.outbox_scheduled o WHERE %s ORDER BY ` + scheduledOrder + ` LIMIT %d`

	cancelScheduled = `
WITH gone AS (
    DELETE FROM {{schema}}.outbox_scheduled o
    WHERE id = ANY ($1::bigint[]) AND {{schema}}.outbox_commit_durably()
    RETURNING ` + scheduledColumns + `
), audited AS (
    INSERT INTO {{schema}}.audit (actor, action, reason, service, event_id, event_type, aggregate_id, schedule_key, correlation_id, outcome)
    SELECT $2, '` + CancelAction + `', $3, service, event_id, event_type, aggregate_id, key, correlation_id, 'cancelled'
    FROM gone ORDER BY id
)
SELECT * FROM gone o ORDER BY ` + scheduledOrder
)

// ListScheduled returns the events that f selects, by service and then the soonest first.
func (s Store) ListScheduled(ctx context.Context, f ScheduledFilter) ([]Scheduled, error) {
	limit, err := query.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	w := Filter{Service: f.Service, EventType: f.EventType, AggregateID: f.AggregateID, Match: f.Match, IDs: f.IDs}.where()
	w.AddText("o.key = ?", f.Key)
	if f.Due {
		w.And("o.due_at <= now()")
	}
	if f.After != "" {
		last, err := parseCursor(f.After)
		if err != nil {
			return nil, err
		}
		w.And(fmt.Sprintf("(%s) > (%s, %s, %s)", scheduledOrder, w.Arg(last.Service), w.Arg(last.DueAt), w.Arg(last.ID)))
	}
	return collect(ctx, s, "listing scheduled events", pgx.RowToStructByPos[Scheduled], fmt.Sprintf(selectScheduled, w, limit), w.Args...)
}

// Cancel deletes the scheduled events with these ids, audits each, and returns them. An id
// that is not among them has entered the outbox, or was replaced or cancelled.
func (s Store) Cancel(ctx context.Context, ids []int64, actor, reason string) ([]Scheduled, error) {
	const doing = "cancelling scheduled events"
	if err := checkAudit(doing, actor, reason); err != nil {
		return nil, err
	}
	return collect(ctx, s, doing, pgx.RowToStructByPos[Scheduled], cancelScheduled, ids, actor, reason)
}

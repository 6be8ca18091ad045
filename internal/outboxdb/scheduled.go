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

// Scheduled describes an event that has not yet entered the outbox, without its payload, or the
// next time of a recurring one.
type Scheduled struct {
	// ID names this very event: another under the same key has another.
	ID                                                           int64
	Service, Key, EventType, EventID, AggregateID, CorrelationID string
	DueAt, ScheduledAt                                           time.Time
	// Every is the timetable of a recurring event, and "" for any other. Its Key is its name. It has no
	// ids yet and cannot be cancelled. Its type and aggregate are those of its last time, if it has had one.
	Every string
}

// Cursor is the ScheduledFilter.After of the page that follows s; "" for the zero value.
func (s Scheduled) Cursor() string {
	if s.ID == 0 {
		return ""
	}
	return fmt.Sprintf("%d,%s", s.ID, s.DueAt.UTC().Format(time.RFC3339Nano))
}

// ErrCursor is for a ScheduledFilter.After that did not come from Cursor.
var ErrCursor = errors.New("the page's cursor is not valid")

func parseCursor(cursor string) (last Scheduled, err error) {
	id, due, _ := strings.Cut(cursor, ",")
	var timeErr error
	last.ID, err = strconv.ParseInt(id, 10, 64)
	last.DueAt, timeErr = time.Parse(time.RFC3339Nano, due)
	if err != nil || timeErr != nil {
		return last, ErrCursor
	}
	return last, nil
}

// ScheduledFilter selects scheduled events. Zero fields select everything.
type ScheduledFilter struct {
	Service, EventType, AggregateID, Key string
	// Match is an event id or a correlation id. Mention may also be an aggregate id or a key.
	Match, Mention string
	IDs            []int64
	// Due keeps only those whose time has come.
	Due bool
	// After pages: it is the Cursor of the last event of the page before.
	After string
	// Limit is 100 by default.
	Limit int
}

const (
	scheduledColumns = `o.id, o.service, o.key, o.event_type, o.event_id, o.aggregate_id, o.correlation_id, o.due_at, o.scheduled_at`

	// The index orders each service's events, so a page is merged from the first of each.
	selectScheduled = `
SELECT * FROM (
    SELECT page.* FROM {{schema}}.outbox_schedules(0) s, LATERAL (
        SELECT ` + scheduledColumns + `, '' AS every FROM {{schema}}.outbox_scheduled o
        WHERE o.service = s.service AND %[1]s ORDER BY o.due_at, o.id LIMIT %[2]d) page
    UNION ALL
    SELECT ` + scheduledColumns + `, o.timetable
    FROM (SELECT *, name AS key, '' AS event_id, '' AS correlation_id, declared_at AS scheduled_at FROM (` + declaredRecurring + `) e) o
    WHERE %[1]s
) o ORDER BY o.due_at, o.id LIMIT %[2]d`
)

var cancelScheduled = `
WITH gone AS (
    DELETE FROM {{schema}}.outbox_scheduled o
    WHERE id = ANY ($1::bigint[]) AND {{schema}}.outbox_commit_durably()
    RETURNING ` + scheduledColumns + `
), audited AS (
    INSERT INTO {{schema}}.audit (action_id, actor, action, reason, service, event_id, event_type, aggregate_id, schedule_key, correlation_id, outcome)
    SELECT $5, $2, $4, $3, service, event_id, event_type,
           ` + audited("aggregate_id") + `, ` + audited("key") + `, ` + audited("correlation_id") + `, 'cancelled'
    FROM gone ORDER BY id
)
SELECT *, '' FROM gone ORDER BY due_at, id`

// ListScheduled returns the events that f selects, the soonest first.
func (s Store) ListScheduled(ctx context.Context, f ScheduledFilter) ([]Scheduled, error) {
	limit, err := query.PageSize(f.Limit)
	if err != nil {
		return nil, err
	}
	w := Filter{Service: f.Service, EventType: f.EventType, AggregateID: f.AggregateID, Match: f.Match, IDs: f.IDs}.where()
	w.AddText("o.key = ?", f.Key)
	w.AddText("? IN (o.event_id, o.correlation_id, o.aggregate_id, o.key)", f.Mention)
	if f.Due {
		w.And("o.due_at <= now()")
	}
	if f.After != "" {
		last, err := parseCursor(f.After)
		if err != nil {
			return nil, err
		}
		w.And(fmt.Sprintf("(o.due_at, o.id) > (%s, %s)", w.Arg(last.DueAt), w.Arg(last.ID)))
	}
	return collect(ctx, s, "listing scheduled events", pgx.RowToStructByPos[Scheduled], fmt.Sprintf(selectScheduled, w, limit), w.Args...)
}

// Cancel deletes the scheduled events with these ids, audits each, and returns them. An id
// that is not among them has entered the outbox, or was replaced or cancelled.
func (s Store) Cancel(ctx context.Context, ids []int64, actor, reason string) ([]Scheduled, error) {
	return s.cancel(ctx, ids, CancelAction, actor, reason)
}

func (s Store) cancel(ctx context.Context, ids []int64, action, actor, reason string) ([]Scheduled, error) {
	const doing = "cancelling scheduled events"
	if err := checkAudit(doing, actor, reason); err != nil {
		return nil, err
	}
	return collect(ctx, s, doing, pgx.RowToStructByPos[Scheduled], cancelScheduled, ids, actor, reason, action, s.actionID)
}

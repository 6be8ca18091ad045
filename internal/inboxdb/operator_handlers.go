package inboxdb

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	pauseSQL = `INSERT INTO {{schema}}.holds AS h (group_name, kind, handler, actor, reason, until)
		VALUES ($1, 'pause', $2, $3, $4, now() + nullif($5::interval, '0'))
		ON CONFLICT (group_name, kind, handler) DO UPDATE
		SET since = excluded.since, actor = excluded.actor, reason = excluded.reason, until = excluded.until
		WHERE $6::boolean OR h.since = $7::timestamptz OR NOT (` + pauseInForce + `)
		RETURNING ` + pauseColumns
	resumeSQL     = `DELETE FROM {{schema}}.holds h WHERE group_name = $1 AND kind = 'pause' AND handler = $2 RETURNING ` + pauseInForce
	endOutagesSQL = `DELETE FROM {{schema}}.holds o USING {{schema}}.handlers h
		WHERE h.group_name = $1 AND $2::text IN ('', CASE h.event_type WHEN '*' THEN h.topic ELSE h.event_type END)
			AND o.kind = 'outage' AND o.group_name = ` + limitScope + ` AND o.handler = h.limit_name
		RETURNING o.handler`
)

// ErrPaused is the refusal to replace a pause that the operator has not seen.
var ErrPaused = errors.New("somebody else has paused it meanwhile")

// Replacing says which pause a new one may replace: any, or only the one with this Since.
type Replacing struct {
	Any   bool
	Since time.Time
}

// Pause pauses the handlers with a PauseName, or all for "", and for span unless that is 0.
func (o *Operator) Pause(ctx context.Context, a Action, name string, span time.Duration, r Replacing) (hold HoldStatus, err error) {
	outcome := "paused"
	if span != 0 {
		outcome += " for " + display.Age(span)
	}
	err = o.transact(ctx, func(op operation) error {
		holds, err := readIn(ctx, op, scanHoldStatus, pauseSQL, a.Group, name, a.Actor, a.Reason, span, r.Any, r.Since)
		if err != nil {
			return err
		}
		if len(holds) == 0 {
			return ErrPaused
		}
		hold = holds[0]
		_, err = op.record(ctx, a, "pause", outcome, subject{Type: name})
		return err
	})
	return hold, err
}

// Resume ends the pause with this name, and the outages of the handlers that it means. It reports
// whether there was any.
func (o *Operator) Resume(ctx context.Context, a Action, name string) (lifted bool, err error) {
	name = query.Sendable(name)
	err = o.transact(ctx, func(op operation) error {
		inForce, err := readIn(ctx, op, pgx.RowTo[bool], resumeSQL, a.Group, name)
		if err != nil {
			return err
		}
		paused := slices.Contains(inForce, true)
		if paused {
			if _, err := op.record(ctx, a, "resume", "resumed", subject{Type: name}); err != nil {
				return err
			}
		}
		limits, err := readIn(ctx, op, pgx.RowTo[string], endOutagesSQL, a.Group, name)
		if err != nil {
			return err
		}
		lifted = paused || len(limits) > 0
		_, err = op.record(ctx, a, "resume", "outage ended", column(limits, func(limit string) subject { return subject{Type: limit} })...)
		return err
	})
	return lifted && err == nil, err
}

const (
	// FOR UPDATE waits for the intakes that have routed by the old handlers.
	lockGroupSQL     = `SELECT FROM {{schema}}.groups WHERE group_name = $1 FOR UPDATE`
	newGenerationSQL = `UPDATE {{schema}}.groups
		SET generation = greatest(generation + 1, (extract(epoch FROM clock_timestamp()) * 1e6)::bigint) WHERE group_name = $1`
	unregisterSQL = `DELETE FROM {{schema}}.handlers h WHERE group_name = $1 AND ` + handlerKey + ` = ANY ($2::text[])`
)

// Unregister removes handlers. Once it has returned, no further event is stored for them.
func (o *Operator) Unregister(ctx context.Context, a Action, handlers []Handler) error {
	return o.transact(ctx, func(op operation) error {
		if err := op.exec(ctx, lockGroupSQL, a.Group); err != nil {
			return err
		}
		if err := op.exec(ctx, unregisterSQL, a.Group, column(handlers, Handler.String)); err != nil {
			return err
		}
		if err := op.exec(ctx, newGenerationSQL, a.Group); err != nil {
			return err
		}
		_, err := op.record(ctx, a, "unregister", "unregistered", column(handlers, func(h Handler) subject { return subject{Type: h.Name()} })...)
		return err
	})
}

const (
	unrouteSQL   = `UPDATE {{schema}}.events SET handler = '' WHERE ` + theEvents
	hasSpareSQL  = `SELECT event_id FROM {{schema}}.spares WHERE ` + theEvents
	takeSpareSQL = `WITH spare AS (DELETE FROM {{schema}}.spares WHERE ` + theEvents + ` RETURNING *)
		UPDATE {{schema}}.audited_events e
		SET (topic, kafka_partition, kafka_offset, record_value, record_headers) = (s.topic, s.kafka_partition, s.kafka_offset, s.record_value, s.record_headers)
		FROM spare s WHERE e.event_id = s.event_id AND e.group_name = s.group_name`
)

// Reroute has a consumer find the events' handlers afresh. One that has a copy in a lower version becomes that.
func (o *Operator) Reroute(ctx context.Context, a Action, s Selection) ([]Change, error) {
	return o.change(ctx, s, func(op operation, targets []Target) ([]Change, error) {
		ids, err := readIn(ctx, op, pgx.RowTo[string], hasSpareSQL, a.Group, idsOf(targets))
		if err != nil {
			return nil, err
		}
		slices.Sort(ids)
		spared := slices.DeleteFunc(slices.Clone(targets), func(t Target) bool {
			_, found := slices.BinarySearch(ids, t.ID)
			return !found
		})
		if _, err := op.record(ctx, a, "reroute", "lower version", subjectsOf(spared)...); err != nil {
			return nil, err
		}
		if err := op.exec(ctx, takeSpareSQL, a.Group, idsOf(spared)); err != nil {
			return nil, err
		}
		return allDone(targets), op.exec(ctx, unrouteSQL, a.Group, idsOf(targets))
	})
}

package admin

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/admin/display"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// HoldKind is why a handler is not being called.
type HoldKind string

// The kinds of Hold.
const (
	Paused HoldKind = "pause"  // by an operator
	Outage HoldKind = "outage" // it returned dlq.Unavailable
)

// Hold is a handler that is not being called. Its JSON is eventctl's.
type Hold struct {
	Group string   `json:"group"`
	Kind  HoldKind `json:"hold"`
	// Handler is a PauseName, or "" for the whole group. An outage has the name of the handler's limits.
	Handler string    `json:"handler"`
	Since   time.Time `json:"since"`
	// Until is the end of a pause, zero if it has none, or an outage's next probe.
	Until time.Time `json:"until,omitzero"`
	Actor string    `json:"actor,omitempty"`
	// Reason is the operator's, or the cause of the handler's error.
	Reason string `json:"reason"`
	// Age is the time from Since, by the database's clock.
	Age time.Duration `json:"-"`
}

// String says who holds what, and why.
func (h Hold) String() string {
	if h.Kind == Outage {
		return fmt.Sprintf("%s has been held for %s by an outage: %s", subject(h.Group, h.Handler), display.Age(h.Age), h.Reason)
	}
	end := ""
	if !h.Until.IsZero() {
		end = " until " + display.Time(h.Until)
	}
	return fmt.Sprintf("%s is paused%s, by %s %s ago: %s", subject(h.Group, h.Handler), end, cmp.Or(h.Actor, "an operator"), display.Age(h.Age), h.Reason)
}

// pauseName is Handler without the version or the "(raw)" that an outage's may go on with.
func (h Hold) pauseName() string {
	name, _, _ := strings.Cut(h.Handler, " ")
	return name
}

func subject(group, handler string) string {
	if handler == "" {
		return "group " + group
	}
	return handler + " in group " + group
}

const (
	pauseInForce = `h.kind = 'pause' AND coalesce(h.until > now(), true)`
	pauses       = `SELECT h.group_name, h.handler FROM {{schema}}.holds h WHERE ` + pauseInForce
	// pausedSQL says whether a row of parked is of a paused handler, whose key is "<topic> <type> <major>".
	pausedSQL = `((group_name, '') IN (` + pauses + `) OR (group_name,
		CASE WHEN split_part(handler, ' ', 2) = '*' THEN split_part(handler, ' ', 1) ELSE event_type END) IN (` + pauses + `))`

	holdColumns = `group_name, kind, handler, since, until, actor, reason, now() - since`
	// Replicas put off an outage's probe for as long as they have an event to probe with.
	holdsSQL = `SELECT ` + holdColumns + ` FROM {{schema}}.holds h
		WHERE $1 IN ('', group_name) AND (` + pauseInForce + ` OR kind = 'outage' AND until > now() - interval '1 minute')
		ORDER BY group_name, kind DESC, handler`
	pauseSQL = `INSERT INTO {{schema}}.holds AS h (group_name, kind, handler, actor, reason, until)
		VALUES ($1, 'pause', $2, $3, $4, now() + nullif($5::bigint, 0) * interval '1 microsecond')
		ON CONFLICT (group_name, kind, handler) DO UPDATE
		SET since = excluded.since, actor = excluded.actor, reason = excluded.reason, until = excluded.until
		RETURNING ` + holdColumns
	resumeSQL = `DELETE FROM {{schema}}.holds h WHERE group_name = $1 AND kind = 'pause' AND handler = $2 RETURNING ` + pauseInForce
)

// Holds lists the pauses and outages that are in force in a group, or in all for "".
func (s *Store) Holds(ctx context.Context, group string) ([]Hold, error) {
	return query(ctx, s, scanHold, holdsSQL, statement.Sendable(group))
}

func scanHold(row pgx.CollectableRow) (Hold, error) {
	var (
		h     Hold
		until *time.Time
	)
	err := row.Scan(&h.Group, &h.Kind, &h.Handler, &h.Since, &until, &h.Actor, &h.Reason, &h.Age)
	h.Since = h.Since.UTC()
	h.Until = utc(until)
	return h, err
}

// Pause has the group's replicas begin no call of a handler, or of any for "", until Resume
// or, if span is not 0, for that long. It replaces an earlier pause of the same handler.
func (s *Store) Pause(ctx context.Context, a Action, handler string, span time.Duration) (hold Hold, err error) {
	if err := s.allow(ctx, a); err != nil {
		return hold, err
	}
	if span != 0 && span < time.Second {
		return hold, fmt.Errorf("a pause of %s is too short to take effect, want 1s or more", span)
	}
	if err := s.checkPauseName(ctx, a.Group, handler); err != nil {
		return hold, err
	}
	err = s.locked(ctx, nil, func(ctx context.Context, tx pgx.Tx) (err error) {
		if hold, err = one(queryOn(ctx, s, tx, scanHold, pauseSQL, a.Group, handler, a.Actor, a.Reason, span.Microseconds())); err != nil {
			return err
		}
		outcome := "paused"
		if span != 0 {
			outcome += " for " + display.Age(span)
		}
		_, err = s.record(ctx, tx, a, "pause", outcome, []string{""}, []string{handler})
		return err
	})
	return hold, err
}

// Resume ends the pause that was made with the same handler, and reports whether there was
// one. It ends no other: somebody else may have paused one type for a reason that still holds.
func (s *Store) Resume(ctx context.Context, a Action, handler string) (lifted bool, err error) {
	if err := s.allow(ctx, a); err != nil {
		return false, err
	}
	err = s.locked(ctx, nil, func(ctx context.Context, tx pgx.Tx) error {
		inForce, err := queryOn(ctx, s, tx, pgx.RowTo[bool], resumeSQL, a.Group, statement.Sendable(handler))
		if lifted = slices.Contains(inForce, true); !lifted {
			return err
		}
		_, err = s.record(ctx, tx, a, "resume", "resumed", []string{""}, []string{handler})
		return err
	})
	if err == nil && !lifted {
		err = s.checkPauseName(ctx, a.Group, handler)
	}
	return lifted && err == nil, err
}

// checkPauseName returns an error that matches ErrNotFound if no handler of the group goes by the name.
func (s *Store) checkPauseName(ctx context.Context, group, name string) error {
	handlers, err := s.Handlers(ctx, group)
	if err != nil || name == "" {
		return err
	}
	var names []string
	for _, h := range handlers {
		names = append(names, h.PauseName())
	}
	if slices.Contains(names, name) {
		return nil
	}
	slices.Sort(names)
	return errorOf(ErrNotFound, "group %s has no handler of %q: it has %s", group, name, cmp.Or(strings.Join(slices.Compact(names), ", "), "none"))
}

// ResumeCommand is the command line that ends a pause.
func (h Hold) ResumeCommand() string {
	command := "eventctl group resume --group " + word(h.Group)
	if h.Handler != "" {
		command += " --type " + word(h.Handler)
	}
	return command + " --reason R"
}

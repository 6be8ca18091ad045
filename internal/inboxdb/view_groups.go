package inboxdb

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/display"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Handler is one of a group's registrations, and how it stands.
type Handler struct {
	Registration
	Group, Service string
	RegisteredAt   time.Time
	// Hosts has an entry for each live replica with this handler.
	Hosts []string
	// MovedTo is a topic on which the group has missed an event of this type in the last day, and does not read it.
	MovedTo string
	// Throttled says that it has a rate, which may be what its events wait for.
	Throttled bool
}

// Name is the handler as people know it.
func (h Handler) Name() string {
	if h.Type == route.AnyType {
		return "topic " + h.Topic
	}
	return fmt.Sprintf("%s v%d", h.Type, h.Major)
}

const (
	// liveSQL says of a row r of replicas that it has not been silent for LeaseTime.
	liveSQL = `r.state = 'running' AND r.seen_at > now() - interval '10 seconds'`
	// handlerKey is route.Key's String, and limitScope the group in its limit's rows, for a row h of handlers.
	handlerKey = `h.topic || ' ' || h.event_type || ' ' || h.major`
	limitScope = `CASE WHEN h.shared THEN '' ELSE h.group_name END`

	handlersSQL = `SELECT h.group_name, coalesce(g.service, ''), h.topic, h.event_type, h.major, h.external, h.id_header,
			h.start_at, h.unordered, h.limit_name, h.shared, coalesce(h.began::text, 'null'), h.registered_at,
			ARRAY(SELECT r.host FROM {{schema}}.replicas r
				WHERE r.group_name = h.group_name AND ` + liveSQL + ` AND ` + handlerKey + ` = ANY (r.handlers) ORDER BY r.host),
			CASE WHEN h.moved_at > now() - interval '1 day' AND NOT EXISTS (SELECT FROM {{schema}}.handlers o
				WHERE o.group_name = h.group_name AND o.event_type = h.event_type AND o.topic = h.moved_to) THEN h.moved_to ELSE '' END,
			EXISTS (SELECT FROM {{schema}}.rates r JOIN {{schema}}.rate_calls c USING (group_name, handler)
				WHERE r.group_name = ` + limitScope + ` AND r.handler = h.limit_name AND c.begun_at + r.per > now())
		FROM {{schema}}.handlers h LEFT JOIN {{schema}}.groups g USING (group_name)
		WHERE $1 IN ('', h.group_name) ORDER BY h.group_name, h.event_type, h.major, h.topic`
)

// Handlers lists the registrations of a group, or of all for "".
func (v *Viewer) Handlers(ctx context.Context, group string) ([]Handler, error) {
	handlers, err := read(ctx, v, scanHandler, handlersSQL, query.Sendable(group))
	if err == nil && len(handlers) == 0 {
		err = v.CheckGroup(ctx, group)
	}
	return handlers, err
}

func scanHandler(row pgx.CollectableRow) (Handler, error) {
	var (
		h       Handler
		startAt *time.Time
		began   string
	)
	err := row.Scan(&h.Group, &h.Service, &h.Topic, &h.Type, &h.Major, &h.External, &h.IDHeader,
		&startAt, &h.Unordered, &h.Limit.Name, &h.Limit.Shared, &began, &h.RegisteredAt, &h.Hosts, &h.MovedTo, &h.Throttled)
	if err != nil {
		return h, err
	}
	h.StartAt = utc(startAt)
	h.RegisteredAt = h.RegisteredAt.UTC()
	err = json.Unmarshal([]byte(began), &h.Began)
	return h, err
}

// Services maps each group to its service.
func (v *Viewer) Services(ctx context.Context) (map[string]string, error) {
	services := map[string]string{}
	err := readEach(ctx, v, func(row pgx.CollectableRow) error {
		var group, service string
		err := row.Scan(&group, &service)
		services[group] = service
		return err
	}, `SELECT group_name, service FROM {{schema}}.groups`)
	return services, err
}

// ReplicaStatus is one call of Run that has not stopped cleanly. Its JSON is eventctl's.
type ReplicaStatus struct {
	Group string `json:"group"`
	Host  string `json:"host"`
	// Live is false for one that has gone silent: it was killed, or is frozen or cut off.
	Live      bool      `json:"live"`
	StartedAt time.Time `json:"started_at"`
	SeenAt    time.Time `json:"seen_at"`
	// CopyError is why its copies of dead letters fail.
	CopyError string `json:"copy_error,omitempty"`
	// Silence is the time from SeenAt, by the database's clock.
	Silence time.Duration `json:"-"`
}

const replicasSQL = `SELECT group_name, host, ` + liveSQL + `, started_at, seen_at, copy_error, now() - seen_at FROM {{schema}}.replicas r
	WHERE $1 IN ('', group_name) AND state = 'running' AND seen_at > now() - interval '1 day' ORDER BY group_name, seen_at DESC`

// Replicas lists the live replicas of a group, or of all for "", and then those that ended
// uncleanly in the last day, the latest first.
func (v *Viewer) Replicas(ctx context.Context, group string) ([]ReplicaStatus, error) {
	replicas, err := read(ctx, v, pgx.RowToStructByPos[ReplicaStatus], replicasSQL, query.Sendable(group))
	for i, r := range replicas {
		replicas[i].StartedAt = r.StartedAt.UTC()
		replicas[i].SeenAt = r.SeenAt.UTC()
	}
	return replicas, err
}

// HoldKind is why a handler is not being called.
type HoldKind string

// The kinds of hold.
const (
	Paused HoldKind = "pause"  // by an operator
	Outage HoldKind = "outage" // it returned dlq.Unavailable
)

// HoldStatus is a handler that is not being called. Its JSON is eventctl's.
type HoldStatus struct {
	Group string   `json:"group"`
	Kind  HoldKind `json:"hold"`
	// Handler is a PauseName, or "" for the whole group. An outage has the name of its Limit.
	Handler string    `json:"handler"`
	Since   time.Time `json:"since"`
	// Until is the end of a pause, zero if it has none, or an outage's next probe.
	Until time.Time `json:"until,omitzero"`
	Actor string    `json:"actor,omitempty"`
	// Reason is the operator's, or the cause of the handler's error.
	Reason string `json:"reason"`
	// Age is the time from Since, by the database's clock.
	Age time.Duration `json:"-"`
	// Held has the PauseName of each of the group's handlers that an outage holds.
	Held []string `json:"-"`
}

// String says who holds what, and why.
func (h HoldStatus) String() string {
	subject := "group " + h.Group
	if h.Handler != "" {
		subject = h.Handler + " in " + subject
	}
	if h.Kind == Outage {
		return fmt.Sprintf("%s has been held for %s by an outage: %s", subject, display.Age(h.Age), h.Reason)
	}
	end := ""
	if !h.Until.IsZero() {
		end = " until " + display.Time(h.Until)
	}
	return fmt.Sprintf("%s is paused%s, by %s %s ago: %s", subject, end, cmp.Or(h.Actor, "an operator"), display.Age(h.Age), h.Reason)
}

// ResumeCommand is the command line that ends the hold.
func (h HoldStatus) ResumeCommand() string {
	command := "eventctl group resume --group " + display.Word(h.Group)
	name := h.Handler
	if len(h.Held) > 0 {
		name = h.Held[0]
	}
	if name != "" {
		command += " --type " + display.Word(name)
	}
	return command + " --reason R"
}

const (
	pauseInForce = `h.kind = 'pause' AND coalesce(h.until > now(), true)`
	pauseColumns = `group_name, kind, handler, since, until, actor, reason, now() - since, '{}'::text[]`
	// A shared outage is listed for each group that it holds. Replicas put off an outage's probe
	// for as long as they have an event to probe with.
	holdStatusesSQL = `SELECT ` + pauseColumns + ` FROM {{schema}}.holds h WHERE $1 IN ('', group_name) AND ` + pauseInForce + `
		UNION ALL
		SELECT h.group_name, o.kind, o.handler, o.since, o.until, o.actor, o.reason, now() - o.since,
			array_agg(DISTINCT CASE h.event_type WHEN '*' THEN h.topic ELSE h.event_type END)
		FROM {{schema}}.holds o JOIN {{schema}}.handlers h ON o.group_name = ` + limitScope + ` AND o.handler = h.limit_name
		WHERE $1 IN ('', h.group_name) AND o.kind = 'outage' AND o.until > now() - interval '1 minute'
		GROUP BY h.group_name, o.group_name, o.kind, o.handler
		ORDER BY group_name, kind DESC, handler`
)

// Holds lists the pauses and outages that are in force in a group, or in all for "".
func (v *Viewer) Holds(ctx context.Context, group string) ([]HoldStatus, error) {
	return read(ctx, v, scanHoldStatus, holdStatusesSQL, query.Sendable(group))
}

func scanHoldStatus(row pgx.CollectableRow) (HoldStatus, error) {
	var (
		h     HoldStatus
		until *time.Time
	)
	err := row.Scan(&h.Group, &h.Kind, &h.Handler, &h.Since, &until, &h.Actor, &h.Reason, &h.Age, &h.Held)
	h.Since = h.Since.UTC()
	h.Until = utc(until)
	return h, err
}

// MayRecordLosses reports whether this role, on this server, can store what a look at Kafka finds.
func (v *Viewer) MayRecordLosses(ctx context.Context) (bool, error) {
	if v.readOnly {
		return false, nil
	}
	const sql = `SELECT has_table_privilege('{{schema}}.partitions', 'UPDATE') AND current_setting('transaction_read_only') = 'off'`
	return only(read(ctx, v, pgx.RowTo[bool], sql))
}

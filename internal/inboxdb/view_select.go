package inboxdb

import (
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Selection picks stored events. The zero value picks all.
type Selection struct {
	Group, Type, AggregateID string
	State                    State
	// IDs and Seqs, unless they are nil, leave out all other events.
	IDs  []string
	Seqs []Span
	// Match is an event id or a correlation id. Mention may also be an aggregate.
	Match, Mention string
	// Since and Until bound the time of death or, for the living, of arrival.
	Since, Until time.Time
	AfterSeq     int64
	// UntouchedSince leaves out the events that have arrived since then, or that an operator has acted on.
	UntouchedSince time.Time
	// SafeToReplay leaves out late events, and those whose writes may be committed.
	SafeToReplay bool

	// Awaiting picks only the blocked events that lack something from a topic.
	Awaiting bool
	// Repaired picks only the blocked events that a repair has stored.
	Repaired bool
}

// Span is the sequence numbers from First up to End, which is not one of them.
type Span struct{ First, End int64 }

func multirange(spans []Span) string {
	ranges := column(spans, func(s Span) string { return fmt.Sprintf("[%d,%d)", s.First, s.End) })
	return "{" + strings.Join(ranges, ",") + "}"
}

// storedSQL is the table that a Selection's conditions are on: each event e, and the queue q that it runs from.
const storedSQL = `{{schema}}.stored_events e LEFT JOIN {{schema}}.queues q ON q.queue_id = coalesce(e.own_queue, e.queue_id)`

// A failover can set the sequence back, so the time of arrival counts too.
const untouchedSQL = `e.stored_at <= ? AND NOT EXISTS (SELECT FROM {{schema}}.audit a
	WHERE a.event_id = e.event_id COLLATE "default" AND a.group_name = e.group_name AND a.at > ? AND a.action <> 'outcome' OFFSET 0)`

func (s Selection) where() *query.Where {
	w := &query.Where{}
	switch s.State {
	case "":
	case Dead:
		w.And("e.dead_at IS NOT NULL") // which lets the planner begin with the failures
	default:
		w.Add("e.state = ?", string(s.State))
	}
	if s.IDs != nil {
		w.Add("e.event_id = ANY (?::text[])", column(s.IDs, query.Sendable))
	}
	if s.Seqs != nil {
		w.Add("e.seq <@ ?::int8multirange", multirange(s.Seqs))
	}
	w.AddText("e.group_name = ?", s.Group)
	w.AddText("e.event_type = ?", s.Type)
	w.AddText("e.aggregate_id = ?", s.AggregateID)
	w.AddText("?::text IN (e.event_id, e.correlation_id)", s.Match)
	w.AddText("?::text IN (e.event_id, e.correlation_id, e.aggregate_id)", s.Mention)
	w.AddTime("coalesce(e.dead_at, e.stored_at) >= ?", s.Since)
	w.AddTime("coalesce(e.dead_at, e.stored_at) < ?", s.Until)
	w.AddTime(untouchedSQL, s.UntouchedSince)
	if s.AfterSeq > 0 {
		w.Add("e.seq > ?", s.AfterSeq)
	}
	if s.SafeToReplay {
		w.And("NOT e.may_stand AND e.admission <> 'late'")
	}
	if s.Awaiting {
		w.And("e.admission = 'blocked' AND e.awaited_topic IS NOT NULL")
	}
	if s.Repaired {
		w.And("e.admission = 'blocked' AND e.replay_id IS NOT NULL")
	}
	return w
}

const (
	countSQL   = `SELECT count(*) FROM ` + storedSQL + ` WHERE %s`
	seqsSQL    = `SELECT clock_timestamp(), ARRAY(SELECT e.seq FROM ` + storedSQL + ` WHERE %s ORDER BY e.seq)`
	targetsSQL = `SELECT e.event_id, e.event_type, e.topic, e.handler, e.queue_id, coalesce(e.own_queue, 0), e.state, coalesce(e.waits_for, ''), coalesce(e.replay_id, 0),
			CASE WHEN e.place <= q.leased_through THEN q.replica_id ELSE '' END, coalesce(q.lease, 0), q.job_timeout IS NOT NULL
		FROM ` + storedSQL + ` WHERE %s ORDER BY e.seq`
)

// CountSelected counts events.
func (v *Viewer) CountSelected(ctx context.Context, s Selection) (int64, error) {
	where := s.where()
	return only(read(ctx, v, pgx.RowTo[int64], fmt.Sprintf(countSQL, where), where.Args...))
}

// Seqs returns the sequence numbers of events, in rising order, and when they were read.
func (v *Viewer) Seqs(ctx context.Context, s Selection) (seqs []int64, at time.Time, err error) {
	where := s.where()
	err = readEach(ctx, v, func(row pgx.CollectableRow) error { return row.Scan(&at, &seqs) }, fmt.Sprintf(seqsSQL, where), where.Args...)
	return seqs, at, err
}

// Target is a stored event as an action sees it.
type Target struct {
	ID, Type, Topic, Handler string
	QueueID, OwnQueue        int64
	State                    State
	WaitsFor                 string
	ReplayID                 int64
	// Replica holds the Lease that it is under; it is empty if there is none.
	Replica string
	Lease   int64
	// Job says that the lease is a job's.
	Job bool
}

// Targets lists events in the order in which they were stored.
func (v *Viewer) Targets(ctx context.Context, s Selection) ([]Target, error) {
	where := s.where()
	return read(ctx, v, pgx.RowToStructByPos[Target], fmt.Sprintf(targetsSQL, where), where.Args...)
}

const stillLeasedSQL = `SELECT EXISTS (SELECT FROM {{schema}}.queues q JOIN {{schema}}.replicas r ON r.replica_id = t.replica
		WHERE q.replica_id = t.replica AND q.lease = t.lease AND r.seen_at > now() - $3::interval)
	FROM unnest($1::text[], $2::bigint[]) WITH ORDINALITY AS t (replica, lease, place) ORDER BY place`

// StillLeased says of each event whether the lease that it was under has neither been given back nor run out.
func (v *Viewer) StillLeased(ctx context.Context, targets []Target) ([]bool, error) {
	return read(ctx, v, pgx.RowTo[bool], stillLeasedSQL,
		column(targets, func(t Target) string { return t.Replica }), column(targets, func(t Target) int64 { return t.Lease }), JobLeaseTime)
}

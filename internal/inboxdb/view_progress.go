package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/schema/query"
)

// Job is a running job. Its JSON is eventctl's.
type Job struct {
	Group     string    `json:"group"`
	ID        string    `json:"event_id"`
	Type      string    `json:"event_type"`
	Host      string    `json:"host"`
	StartedAt time.Time `json:"started_at"`
	TimeoutAt time.Time `json:"timeout_at"`
	// Age is the time from StartedAt, and Overdue that from TimeoutAt, by the database's clock.
	Age     time.Duration `json:"-"`
	Overdue time.Duration `json:"-"`
}

const jobsSQL = `SELECT j.group_name, event_id, event_type, host, j.started_at, timeout_at, now() - j.started_at, greatest(now() - timeout_at, '0')
	FROM {{schema}}.running_jobs j JOIN {{schema}}.replicas USING (replica_id)
	WHERE $1 IN ('', j.group_name) ORDER BY j.started_at, event_id`

// Jobs lists the running jobs of a group, or of all for "", the oldest first.
func (v *Viewer) Jobs(ctx context.Context, group string) ([]Job, error) {
	jobs, err := read(ctx, v, pgx.RowToStructByPos[Job], jobsSQL, query.Sendable(group))
	for i, j := range jobs {
		jobs[i].StartedAt = j.StartedAt.UTC()
		jobs[i].TimeoutAt = j.TimeoutAt.UTC()
	}
	return jobs, err
}

// Tally sums up a group's stored events in one state that are, or wait behind, those of one handler.
// Each duration is the longest among them, or 0.
type Tally struct {
	Group, Handler string
	State          State
	// OnTheirWay counts those that will run once a worker is free, or what they lack has arrived.
	Events, OnTheirWay int64
	Oldest             time.Duration

	// Queued counts those that are first in their queues and wait for a worker, since InLine ago.
	Queued int64
	InLine time.Duration
	// Leased is the age of a lease, other than a running job's.
	Leased time.Duration
	// SinceLease is the time since the latest lease began, and 0 while a job runs. It is nil if there is no lease.
	SinceLease *time.Duration
	// Held is how long an event has been failing, has lacked a predecessor, or is past its snooze.
	Held time.Duration

	// Uncopied counts the dead letters that are not yet in their dead-letter topic. UncopiedAge
	// leaves out those from webhooks, whose group may have no broker.
	Uncopied    int64
	UncopiedAge time.Duration
}

// Only an event's last 20 failures are kept. If it has that many, it counts as failing since it came.
const talliesSQL = `WITH events AS (
		SELECT e.group_name, CASE WHEN e.place IS NULL THEN e.handler ELSE coalesce(q.handler, e.handler) END AS handler, e.state, e.stored_at,
			e.state <> 'dead' AND (e.place IS NULL OR q.state = 'running' OR q.due_at <= now()) AS on_its_way,
			CASE WHEN e.state = 'waiting' AND e.place = q.first_place THEN coalesce(q.due_at, q.changed_at) END AS queued_at,
			CASE WHEN e.place IS NOT NULL AND q.state = 'running' THEN q.changed_at END AS leased_at,
			q.job_timeout IS NOT NULL AND q.replica_id IN (
				SELECT replica_id COLLATE "C" FROM {{schema}}.replicas WHERE seen_at > now() - $2::interval) AS job_runs,
			CASE WHEN e.state = 'waiting' AND e.place IS NULL THEN e.stored_at
				WHEN e.state = 'snoozed' AND e.place = q.first_place THEN e.due_at
				WHEN e.state = 'retrying' AND e.place = q.first_place THEN
					CASE WHEN cardinality(e.failed_at) BETWEEN 1 AND 19 THEN e.failed_at[1] ELSE e.stored_at END END AS held_at,
			e.copy_at, CASE WHEN e.copy_at IS NOT NULL AND e.kafka_offset >= 0 THEN coalesce(e.dead_at, e.stored_at) END AS uncopied_at
		FROM ` + storedSQL + ` WHERE $1 IN ('', e.group_name))
	SELECT group_name, handler, state, count(*), count(*) FILTER (WHERE on_its_way), now() - min(stored_at),
		count(queued_at), greatest(now() - min(queued_at), '0'),
		greatest(now() - min(leased_at) FILTER (WHERE NOT job_runs), '0'),
		now() - max(CASE WHEN job_runs THEN now() ELSE leased_at END) FILTER (WHERE leased_at IS NOT NULL),
		greatest(now() - min(held_at), '0'),
		count(copy_at), greatest(now() - min(uncopied_at), '0')
	FROM events GROUP BY 1, 2, 3`

// Tallies sums up the stored events of a group, or of all for "".
func (v *Viewer) Tallies(ctx context.Context, group string) ([]Tally, error) {
	return read(ctx, v, pgx.RowToStructByPos[Tally], talliesSQL, query.Sendable(group), JobLeaseTime)
}

// MinuteCount is the claims that a group made in one minute.
type MinuteCount struct{ Claims, Handled int64 }

// ORDER BY keeps the planner to the index inbox_age: under a LIMIT it would try its luck with the table.
const minutesSQL = `SELECT c.claims, c.handled
	FROM unnest($2::timestamptz[]) WITH ORDINALITY AS m (start, place), LATERAL (
		SELECT count(*) AS claims, count(*) FILTER (WHERE outcome = 'handled') AS handled FROM (
			SELECT outcome FROM {{schema}}.inbox
			WHERE group_name = $1 AND finished_at >= m.start AND finished_at < m.start + interval '1 minute'
			ORDER BY finished_at LIMIT nullif($3::bigint, 0)) first) c
	ORDER BY place`

// CountMinutes counts at most limit claims, or all for 0, of the minute from each start.
func (v *Viewer) CountMinutes(ctx context.Context, group string, starts []time.Time, limit int64) ([]MinuteCount, error) {
	return read(ctx, v, pgx.RowToStructByPos[MinuteCount], minutesSQL, query.Sendable(group), starts, limit)
}

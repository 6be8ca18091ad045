package admin

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	statement "github.com/kazmaps/eventkit/internal/schema/query"
)

// Job is a running job. Its JSON is eventctl's.
type Job struct {
	Group     string    `json:"group"`
	ID        string    `json:"event_id"`
	Type      string    `json:"event_type"`
	Host      string    `json:"host"`
	StartedAt time.Time `json:"started_at"`
	TimeoutAt time.Time `json:"timeout_at"`
	// Age is the time from StartedAt, and Overdue that from TimeoutAt, by the database's clock. A replica
	// gives a job up a second after its timeout, so one stays overdue only if its end cannot be recorded.
	Age     time.Duration `json:"-"`
	Overdue time.Duration `json:"-"`
}

const (
	jobsSQL = `SELECT j.group_name, event_id, event_type, coalesce(host, ''), j.started_at, coalesce(timeout_at, until),
			now() - j.started_at, greatest(now() - timeout_at, '0')
		FROM {{schema}}.running_jobs j LEFT JOIN {{schema}}.runs USING (replica_id)
		WHERE $1 IN ('', j.group_name) ORDER BY j.started_at, event_id`

	// followsSQL says of a row of parked that it waits for another row of its aggregate.
	followsSQL = `(waits_for IS NOT NULL AND awaited_topic IS NULL)`

	// tallySQL counts each handler's events by how they stand. The column unfinished is how long
	// the oldest of them has gone unfinished with no good reason, and is NULL where there is one:
	//
	//   - A dead letter is a problem of its own, and a job is judged by its timeout.
	//   - A pause and a snooze were asked for.
	//   - An event that follows another is judged by that one.
	//   - In a queue, an event is as old as its record, since moving a backlog out of Kafka does
	//     not shorten it. Behind running jobs, only the wait up to the latest start counts:
	//     it was passed over then, and has waited for jobs within their timeouts since.
	tallySQL = `WITH tally AS (
			SELECT group_name, handler, event_type, ` + park.ShownStateSQL + ` AS shown, ` + queuedSQL + ` AS queued, ` + followsSQL + ` AS follows,
				count(*) AS events, min(parked_at) AS parked, min(record_time) AS recorded, min(due_at) AS due,
				count(copy_at) AS uncopied,
				min(coalesce(dead_at, parked_at)) FILTER (WHERE copy_at IS NOT NULL AND kafka_offset >= 0) AS uncopied_since
			FROM {{schema}}.parked WHERE $1 IN ('', group_name) GROUP BY 1, 2, 3, 4, 5, 6),
		started AS (
			SELECT j.group_name, p.handler, max(j.started_at) AS latest
			FROM {{schema}}.running_jobs j JOIN {{schema}}.parked p USING (event_id, group_name) GROUP BY 1, 2)
		SELECT group_name, shown, queued, events, now() - parked, uncopied, coalesce(now() - uncopied_since, '0'),
			coalesce(CASE WHEN shown IN ('dead', 'running') OR follows OR ` + pausedSQL + ` THEN NULL
				WHEN shown = 'snoozed' THEN greatest(now() - due, '0')
				WHEN queued THEN coalesce(latest - parked, now() - least(parked, recorded))
				ELSE now() - parked END, '0') AS unfinished
		FROM tally LEFT JOIN started USING (group_name, handler)
		UNION ALL
		-- Should an aggregate have only followers, nothing would ever wake them.
		SELECT group_name, 'waiting', false, 0, '0', 0, '0', now() - min(oldest) FROM (
			SELECT group_name, min(parked_at) AS oldest FROM {{schema}}.parked WHERE $1 IN ('', group_name)
			GROUP BY group_name, lane HAVING bool_and(` + followsSQL + `)) leaderless
		GROUP BY group_name`
)

// tally is a row of tallySQL.
type tally struct {
	Group                   string
	State                   park.State
	Queued                  bool
	Events                  int64
	Oldest                  time.Duration
	Uncopied                int64
	UncopiedAge, Unfinished time.Duration
}

func (g *GroupStatus) add(t tally) {
	switch t.State {
	case park.Waiting:
		g.Waiting += t.Events
	case park.Retrying:
		g.Retrying += t.Events
	case park.Dead:
		g.Dead += t.Events
	case park.Running:
		g.Running += t.Events
	case park.Snoozed:
		g.Snoozed += t.Events
	}
	if t.Queued {
		g.Queued += t.Events
	}
	g.Uncopied += t.Uncopied
	g.UncopiedAge = max(g.UncopiedAge, t.UncopiedAge)
	g.Oldest = max(g.Oldest, t.Oldest)
	g.ParkedAge = max(g.ParkedAge, t.Unfinished)
}

// Jobs lists the running jobs of a group, or of all for "", the oldest first.
func (s *Store) Jobs(ctx context.Context, group string) ([]Job, error) {
	jobs, err := query(ctx, s, pgx.RowToStructByPos[Job], jobsSQL, statement.Sendable(group))
	for i, j := range jobs {
		jobs[i].StartedAt = j.StartedAt.UTC()
		jobs[i].TimeoutAt = j.TimeoutAt.UTC()
	}
	return jobs, err
}

package outboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// A timetable expires 10 s after the last process that has it was heard from. That is longer than
	// a lease, so a relay's lease outlasts it only if the relay has run on without it.
	timetableExpiry = `now() + interval '10 seconds'`

	// declaredRecurring is the rows of outbox_recurring that a service still has. While the whole service
	// is down they all are. The others are kept for a while, since their process may only be down, while
	// a process of another kind runs the relay.
	declaredRecurring = `
SELECT * FROM {{schema}}.outbox_recurring e
WHERE NOT EXISTS (SELECT FROM {{schema}}.outbox_relays r WHERE r.service = e.service AND r.expires_at > e.expires_at)`

	// However many replicas there are, a row is written about once a second.
	keepRecurring = `
WITH kept AS (
    UPDATE {{schema}}.outbox_recurring SET expires_at = ` + timetableExpiry + `
    WHERE id IN (
        SELECT id FROM {{schema}}.outbox_recurring
        WHERE service = $1 AND (name, timetable) IN (SELECT * FROM unnest($2::text[], $3::text[]))
          AND expires_at NOT BETWEEN ` + timetableExpiry + ` - interval '0.9 seconds' AND ` + timetableExpiry + `
        FOR UPDATE SKIP LOCKED)
)
SELECT now(), coalesce(e.timetable, ''), coalesce(e.due_at, now()), (e.expires_at < now()) IS TRUE
FROM unnest($2::text[]) WITH ORDINALITY AS asked(name, place)
LEFT JOIN {{schema}}.outbox_recurring e ON e.service = $1 AND e.name = asked.name
ORDER BY place`

	declareRecurring = `
INSERT INTO {{schema}}.outbox_recurring AS e (service, name, timetable, due_at, expires_at)
VALUES ($1, $2, $3, $4, ` + timetableExpiry + `)
ON CONFLICT (service, name) DO UPDATE
SET timetable = excluded.timetable, due_at = excluded.due_at, declared_at = excluded.declared_at, expires_at = excluded.expires_at
WHERE e.timetable = $5 AND e.due_at = $6`

	// The event goes by way of outbox_scheduled, so that this never waits for its aggregate's lock.
	recur = `
WITH advanced AS (
    UPDATE {{schema}}.outbox_recurring SET due_at = $14, event_type = $3, aggregate_id = $1
    WHERE service = $10 AND name = $11 AND timetable = $12 AND due_at = $13
    RETURNING service, name
)
INSERT INTO {{schema}}.outbox_scheduled (` + scheduledEventColumns + `, service, key, due_at)
SELECT ` + scheduledEventValues + `, service, name || '/' || $2, now() FROM advanced
ON CONFLICT DO NOTHING`

	pruneRecurring = `DELETE FROM {{schema}}.outbox_recurring WHERE service = $1 AND expires_at < now() - $2::bigint * interval '1 second'`
)

// Recurring is what is stored for one name that was given to Outbox.Every.
type Recurring struct {
	Name string
	// Timetable is "" if nothing is stored.
	Timetable string
	// DueAt is the first time for which no event has been made.
	DueAt time.Time
	// Abandoned says that no running process has this timetable.
	Abandoned bool
	// Now is the database's time.
	Now time.Time
}

// KeepRecurring says that a running process has these names and timetables, and returns
// what is stored for each name.
func (s *Service) KeepRecurring(ctx context.Context, names, timetables []string) ([]Recurring, error) {
	var all []Recurring
	err := s.each(ctx, keepRecurring, []any{s.name, names, timetables}, func(rows pgx.Rows) error {
		r := Recurring{Name: names[len(all)]}
		err := rows.Scan(&r.Now, &r.Timetable, &r.DueAt, &r.Abandoned)
		all = append(all, r)
		return err
	})
	return all, err
}

// DeclareRecurring gives a name a timetable and its first time. It does nothing if what is stored is no longer was.
func (s *Service) DeclareRecurring(ctx context.Context, was Recurring, timetable string, due time.Time) error {
	return s.exec(ctx, declareRecurring, s.name, was.Name, timetable, due, was.Timetable, was.DueAt)
}

// Recur stores e, due at once, and moves its name on to the next time. It does nothing if what is stored
// is no longer was. So of all the replicas that find a time due, one makes its event.
func (s *Service) Recur(ctx context.Context, was Recurring, e Event, next time.Time) error {
	return s.exec(ctx, recur, append(e.scheduledValues(), s.name, was.Name, was.Timetable, was.DueAt, next)...)
}

// PruneRecurring forgets the names that no process has had for long.
func (s *Service) PruneRecurring(ctx context.Context) error {
	const life = 30 * 24 * time.Hour
	return s.exec(ctx, pruneRecurring, s.name, int64(life.Seconds()))
}

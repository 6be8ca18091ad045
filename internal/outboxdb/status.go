package outboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Status is the state of one service's outbox. Ages go by the database's clock.
type Status struct {
	Service string
	// Depth counts the pending rows, and OldestAge is zero when there are none.
	Depth     int64
	OldestAge time.Duration
	// Rejected and Retrying count the rows in those states.
	Rejected, Retrying int64
	// Relay names the process that holds the lease, and has for RelayAge; "" if none does.
	Relay    string
	RelayAge time.Duration
	// Scheduled counts, up to MaxCounted, the events that have not entered the outbox. They are
	// no backlog. Overdue is the longest that one, or a recurring event, has been both stored and due.
	Scheduled int64
	Overdue   time.Duration
}

// MaxCounted keeps Status quick however many events are scheduled.
const MaxCounted = 100_000

// A discarded row's failure stays until a relay has seen it, so it is not counted.
const selectStatus = `
SELECT service, coalesce(p.depth, 0), greatest(date_part('epoch', now() - p.oldest), 0),
       coalesce(f.rejected, 0), coalesce(f.retrying, 0),
       CASE WHEN r.expires_at > now() THEN r.holder ELSE '' END,
       CASE WHEN r.expires_at > now() THEN greatest(date_part('epoch', now() - r.acquired_at), 0) ELSE 0 END,
       coalesce(s.scheduled, 0), greatest(s.overdue_seconds, date_part('epoch', now() - e.due_at), 0)
FROM (SELECT service, count(*) AS depth, min(added_at) AS oldest FROM {{schema}}.outbox GROUP BY service) p
FULL JOIN {{schema}}.outbox_relays r USING (service)
FULL JOIN {{schema}}.outbox_schedules($1) s USING (service)
FULL JOIN (SELECT service, min(due_at) AS due_at FROM (` + declaredRecurring + `) declared GROUP BY service) e USING (service)
LEFT JOIN (
    SELECT service, count(*) FILTER (WHERE rejected) AS rejected, count(*) FILTER (WHERE NOT rejected) AS retrying
    FROM {{schema}}.outbox_failures
    WHERE (SELECT true FROM {{schema}}.outbox WHERE id = row_id)
    GROUP BY service
) f USING (service)
ORDER BY service`

// Status returns, by name, each service that has pending rows or scheduled events, or has ever run a relay.
func (s Store) Status(ctx context.Context) ([]Status, error) {
	return collect(ctx, s, "reading the outbox's status", func(row pgx.CollectableRow) (Status, error) {
		var (
			st                     Status
			oldest, relay, overdue float64
		)
		err := row.Scan(&st.Service, &st.Depth, &oldest, &st.Rejected, &st.Retrying, &st.Relay, &relay, &st.Scheduled, &overdue)
		st.OldestAge = seconds(oldest)
		st.RelayAge = seconds(relay)
		st.Overdue = seconds(overdue)
		return st, err
	}, selectStatus, MaxCounted)
}

// Status returns the service's own.
func (s *Service) Status(ctx context.Context) (Status, error) {
	ctx, cancel := context.WithTimeout(ctx, relayTimeout)
	defer cancel()
	all, err := s.store.Status(ctx)
	for _, status := range all {
		if status.Service == s.name {
			return status, nil
		}
	}
	return Status{Service: s.name}, err
}

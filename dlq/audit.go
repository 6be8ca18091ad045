package dlq

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/admin"
)

// AuditEntry is one thing that an operator did to one event or handler.
type AuditEntry struct {
	// ID grows with each entry.
	ID int64
	// At and Role, the database role that logged in, are set by Postgres.
	At   time.Time
	Role string
	// Actor is who the caller said they were.
	Actor string
	// Action is what eventctl calls it, such as "replay", "discard", "pause" or "outbox discard".
	Action string
	Reason string
	// Service is set instead of Group for the outbox.
	Group, Service string
	EventID, Type  string
	// Outcome of a replay or repair is "pending", and later "handled", "dead",
	// "discarded" or "skipped"; it is "hurried" if an earlier replay was still being tried.
	// That of another action says what was done, such as "sent" or "paused".
	Outcome string
	// These are set for an event that was discarded or cancelled, until it is erased.
	AggregateID, ScheduleKey, CorrelationID string
	// ActionID is shared by the entries of one replay or discard. It may be empty for other actions.
	ActionID string
}

// AuditFilter selects audit entries. The zero value selects the latest 100.
type AuditFilter struct {
	Group, EventID string
	Since, Until   time.Time
	// BeforeID gets the next page: it is the ID of the last entry of the one before.
	BeforeID int64
	// Limit is 100 by default.
	Limit int
}

// Audit returns the entries that f selects, newest first.
func (q *Queue) Audit(ctx context.Context, f AuditFilter) ([]AuditEntry, error) {
	entries, err := q.store.Audit(ctx, admin.AuditFilter(f))
	if err != nil {
		return nil, wrapped(err)
	}
	return each(entries, func(e admin.AuditEntry) AuditEntry { return AuditEntry(e) }), nil
}

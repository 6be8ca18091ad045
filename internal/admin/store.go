// Package admin is what operators do with a service's events: look, replay, correct, discard, erase,
// pause, repair and unregister. Package dlq, the console and eventctl are thin layers over it, and
// its SQL is in inboxdb and outboxdb. It needs no running consumer, and leaves authorisation to Postgres.
package admin

import (
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/monitor"
	"github.com/kazmaps/eventkit/internal/outboxdb"
	"github.com/kazmaps/eventkit/internal/schema"
)

// These are the types that a Store takes and returns as they are.
//
//nolint:revive // each has its comment where it is defined
type (
	Action      = inboxdb.Action
	AuditEntry  = inboxdb.AuditEntry
	AuditFilter = inboxdb.AuditFilter
	Claim       = inboxdb.Claim
	Handler     = inboxdb.Handler
	Hold        = inboxdb.HoldStatus
	Job         = inboxdb.Job
	Letter      = inboxdb.Letter
	Loss        = inboxdb.Loss
	Replica     = inboxdb.ReplicaStatus
	Total       = inboxdb.Total

	Broker      = monitor.Broker
	GroupStatus = monitor.Group
	Problem     = monitor.Problem
)

// ErrNotFound is matched by the error for a group, an event or a handler that is not there.
var ErrNotFound = inboxdb.ErrNotFound

// Store is the tables of one schema. It is safe for concurrent use.
type Store struct {
	*inboxdb.Viewer
	operator *inboxdb.Operator
	outbox   outboxdb.Store
}

// New returns the Store of schema n. It does not use the pool yet.
func New(pool *pgxpool.Pool, n schema.Name) *Store {
	viewer := inboxdb.NewViewer(pool, n)
	return &Store{Viewer: viewer, operator: inboxdb.NewOperator(viewer), outbox: outboxdb.New(pool, n)}
}

// ReadOnly returns a Store whose Status and Group write nothing. Otherwise they remember the losses that they find.
func (s *Store) ReadOnly() *Store {
	return &Store{Viewer: s.Viewer.ReadOnly(), operator: s.operator, outbox: s.outbox}
}

// Outbox returns the same schema's outbox tables.
func (s *Store) Outbox() outboxdb.Store { return s.outbox }

// CheckReason says why the audit would not take a reason.
func CheckReason(reason string) error { return Action{Reason: reason}.CheckTexts() }

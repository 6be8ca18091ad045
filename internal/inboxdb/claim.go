package inboxdb

import (
	"context"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/admit"
)

// This file is for inbox.Middleware, which claims events without storing them.

const (
	lockIDSQL = `SELECT pg_advisory_xact_lock(hashtextextended($1 || ' ' || $2, pg_typeof(NULL::{{schema}}.inbox)::oid::bigint))`
	claimSQL  = `WITH claimed AS (
			INSERT INTO {{schema}}.inbox AS c (group_name, event_id, outcome, type_hash, aggregate_hash)
			VALUES ($1, $2, 'handled', nullif($3::integer, 0), nullif($4::integer, 0))
			ON CONFLICT (event_id, group_name) DO UPDATE SET outcome = excluded.outcome, finished_at = now() WHERE c.outcome = 'absent'
			RETURNING 1)
		SELECT {{schema}}.inbox_require($5, EXISTS (SELECT FROM claimed))`
)

// BeginClaim is Begin for an event that has no lease. It waits for any other transaction that is
// about to claim the first of the ids, and then says what the group knows of them all.
func (s *Store) BeginClaim(ctx context.Context, conn *pgx.Conn, limits TxLimits, ids []string) (*Tx, map[string]admit.Known, error) {
	known := map[string]admit.Known{}
	tx, err := s.beginWith(ctx, conn, limits, func(b *batch) {
		b.add(lockIDSQL, s.group, ids[0])
		s.addLookUp(b, ids, known)
	})
	return tx, known, err
}

// Claiming returns the Ending that claims an event which is not stored.
func (s *Store) Claiming(id string, f admit.Fingerprint) Ending {
	return Ending{sql: s.schema.SQL(claimSQL), args: []any{s.group, id, f.TypeHash, f.AggregateHash}, confirm: true}
}

// Confirm ends the transaction of a copy that is dropped, once any synchronous standby has what it has read.
func (t *Tx) Confirm(ctx context.Context) error {
	return t.store.commitOn(ctx, t.conn, &batch{schema: t.store.schema}, true)
}

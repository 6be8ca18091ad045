package inboxdb

import (
	"context"
	"time"
)

// Postgres limits how long a transaction may be idle, but not how long it may wait for the rest of a
// request, or for a reply to be read. A client that freezes or vanishes just then leaves its locks for
// hours. So each of our transactions has a mark, by which the consumers find it and end it.
//
// The mark is a shared advisory lock. Its second key says after how many seconds the client has given up on a statement.
const (
	markKey = "1702259572" // "evkt"
	markSQL = `pg_catalog.pg_try_advisory_xact_lock_shared(` + markKey + `, $1::integer)`

	// A role may end only its own sessions. pg_locks is costly, and is read only if one has waited for a second.
	endAbandonedSQL = `SELECT count(*) FILTER (WHERE pg_terminate_backend(waiting.pid)) FROM (
			SELECT pid, now() - query_start AS waited FROM pg_stat_activity
			WHERE usename = current_user AND datname = current_database()
				AND state = 'active' AND wait_event IN ('ClientRead', 'ClientWrite') AND query_start < now() - interval '1 s') waiting
		WHERE waiting.waited > (
			SELECT max(objid::bigint) * interval '1 s' FROM pg_locks
			WHERE pid = waiting.pid AND locktype = 'advisory' AND classid = ` + markKey + ` AND objsubid = 2)`
)

// markOf returns the argument of markSQL.
func markOf(timeout time.Duration) int { return int((timeout + time.Second - 1) / time.Second) }

// EndAbandoned ends the marked transactions, of any group, whose clients have given up on them. It returns how many.
func (s *Store) EndAbandoned(ctx context.Context) (ended int, err error) {
	b := s.begin()
	b.Queue(endAbandonedSQL).QueryRow(into(&ended))
	err = s.commit(ctx, b)
	return ended, err
}

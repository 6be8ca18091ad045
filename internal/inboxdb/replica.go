package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	// HeartbeatInterval is how often a replica refreshes its row.
	HeartbeatInterval = time.Second
	// LeaseTime is how long after its last heartbeat a replica counts as live, and keeps its leases.
	LeaseTime = 10 * time.Second
	// JobLeaseTime is LeaseTime for the leases of jobs, which must have time to be cancelled. The
	// view running_jobs has it too.
	JobLeaseTime = 20 * time.Second
	// steadyGap is the longest between two heartbeats that leaves them unbroken.
	steadyGap = 4 * time.Second
)

// Replica is a call of Run, or the receipt of one webhook.
type Replica struct {
	ID, Host string
	// Receiving is set for a webhook's.
	Receiving bool
	Handlers  []string
	CopyError string
}

// Heartbeat is what a replica learns each time that it says that it lives.
type Heartbeat struct {
	Generation int64
	Holds      []Hold
	// Lost are the ids of those of its running events that are no longer its own.
	Lost []string
	// Silent means that another replica's leases may have run out.
	Silent bool
}

const (
	announceSQL = `INSERT INTO {{schema}}.replicas AS r (group_name, replica_id, host, state, handlers, copy_error, seen_at)
		VALUES ($1, $2, $3, CASE WHEN $4::boolean THEN 'receiving' ELSE 'running' END, coalesce($5::text[], '{}'), $6, now())
		ON CONFLICT (replica_id) DO UPDATE SET seen_at = now(), expired = false, copy_error = excluded.copy_error,
			steady_since = CASE WHEN r.seen_at BETWEEN now() - $7::interval AND now() THEN r.steady_since ELSE now() END`
	peersSQL = `SELECT coalesce((SELECT generation FROM {{schema}}.groups WHERE group_name = $1), 0),
		EXISTS (SELECT FROM {{schema}}.replicas WHERE group_name = $1 AND NOT expired AND seen_at <= now() - $2::interval)`
	lostSQL = `SELECT ARRAY(SELECT id FROM unnest($2::bigint[], $3::text[]) AS n (lease, id) WHERE {{schema}}.inbox_leased($1, lease, id) IS NULL)`

	// A lease that is still on its way has the row locked, and so is waited for and then found.
	lockReplicaSQL = `SELECT FROM {{schema}}.replicas WHERE replica_id = $1 FOR UPDATE`
	otherLeases    = `ARRAY(SELECT lease FROM {{schema}}.queues WHERE replica_id = $1 AND lease <> ALL ($2::bigint[]))`
	lockOthersSQL  = `SELECT {{schema}}.inbox_lock_leased($1, ` + otherLeases + `)`
	freeOthersSQL  = `SELECT {{schema}}.inbox_release($1, ` + otherLeases + `)`
	leaveSQL       = `DELETE FROM {{schema}}.replicas WHERE replica_id = $1`
	stopSQL        = `UPDATE {{schema}}.replicas SET state = 'stopped' WHERE replica_id = $1`
)

func (s *Store) addAnnouncement(b *batch, r Replica) {
	b.add(announceSQL, s.group, r.ID, r.Host, r.Receiving, r.Handlers, r.CopyError, steadyGap)
}

// Beat records that a replica lives, and is running these events.
func (s *Store) Beat(ctx context.Context, r Replica, running []Leased) (Heartbeat, error) {
	var h Heartbeat
	b := s.begin()
	s.addAnnouncement(b, r)
	b.add(peersSQL, s.group, LeaseTime).QueryRow(into(&h.Generation, &h.Silent))
	b.add(holdsSQL, s.group).Query(func(rows pgx.Rows) (err error) {
		h.Holds, err = pgx.CollectRows(rows, pgx.RowToStructByPos[Hold])
		return err
	})
	if len(running) > 0 {
		leases := column(running, func(e Leased) int64 { return e.Lease })
		ids := column(running, func(e Leased) string { return e.EventID })
		b.add(lostSQL, r.ID, leases, ids).QueryRow(into(&h.Lost))
	}
	if err := s.commit(ctx, b); err != nil {
		return Heartbeat{}, err
	}
	return h, nil
}

// Leave is a clean stop. It makes the returns, and gives back every other lease in the replica's
// name, except those of jobs that are still running. These run out later, and count as no crash.
// It returns the ids of the events whose failures it has recorded.
func (s *Store) Leave(ctx context.Context, replica string, returns []Return, running []Leased) (map[string]bool, error) {
	kept := column(running, func(e Leased) int64 { return e.Lease })
	b := s.begin()
	b.add(lockReplicaSQL, replica)
	b.add(lockOthersSQL, replica, kept)
	recorded := s.addReturns(b, replica, returns)
	b.add(freeOthersSQL, replica, kept)
	if len(kept) > 0 {
		b.add(stopSQL, replica)
	} else {
		b.add(leaveSQL, replica)
	}
	if err := s.commit(ctx, b); err != nil {
		return nil, err
	}
	return recorded, nil
}

// Writable returns an error if Postgres does not answer, or is read-only.
func (s *Store) Writable(ctx context.Context) error {
	// Postgres refuses the statement before it finds that there is nothing to delete.
	_, err := s.exec(ctx, `DELETE FROM {{schema}}.replicas WHERE group_name = $1 AND false`)
	return err
}

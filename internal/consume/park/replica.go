package park

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// HeartbeatInterval is how often a running consumer refreshes its rows. One that has not
// for LiveWindow counts as gone; a replica of format 1 does so every 5 s.
const (
	HeartbeatInterval = time.Second
	LiveWindow        = 30 * time.Second
)

const (
	heartbeatSQL = `WITH announced AS (
			INSERT INTO {{schema}}.replicas (group_name, replica_id, host, handlers, seen_at) VALUES ($1, $2, $3, $4, now())
			ON CONFLICT (replica_id) DO UPDATE SET seen_at = now()
		), running AS (
			INSERT INTO {{schema}}.runs (group_name, replica_id, host, seen_at, copy_error) VALUES ($1, $2, $3, now(), $5)
			ON CONFLICT (replica_id) DO UPDATE SET seen_at = now(), copy_error = excluded.copy_error)
		SELECT count(*), coalesce(max(seen_at) FILTER (WHERE seen_at < now() - $6::interval), 'epoch'),
			coalesce((SELECT generation FROM {{schema}}.groups WHERE group_name = $1), 0)
		FROM {{schema}}.runs WHERE group_name = $1 AND replica_id <> $2`
	leaveSQL = `WITH announced AS (
			DELETE FROM {{schema}}.replicas WHERE group_name = $1 AND (replica_id = $2 OR seen_at < now() - interval '1 day')
		), withdrawn AS (
			DELETE FROM {{schema}}.starts WHERE group_name = $1 AND replica_id = $2)
		DELETE FROM {{schema}}.runs WHERE group_name = $1 AND (replica_id = $2 OR seen_at < now() - interval '1 day')`
)

// Replica is a running consumer.
type Replica struct {
	ID, Host  string
	Handlers  []string
	CopyError string
}

// Peers is what a heartbeat learns of the group.
type Peers struct {
	// Others counts the other replicas that run, or have ended uncleanly.
	Others int
	// LastSilent is when the latest of them to fall silent was last seen.
	LastSilent time.Time
	Generation int64
}

// Heartbeat records on conn that a replica is running.
func (s *Store) Heartbeat(ctx context.Context, conn *pgx.Conn, r Replica) (Peers, error) {
	found, err := collectOn(ctx, s, conn, pgx.RowToStructByPos[Peers], heartbeatSQL, r.ID, r.Host, r.Handlers, r.CopyError, 3*HeartbeatInterval)
	if err != nil {
		return Peers{}, err
	}
	return found[0], nil
}

// Leave is the mark of a clean stop. It also removes the replicas that died long ago.
func (s *Store) Leave(ctx context.Context, replica string) error {
	_, err := s.exec(ctx, leaveSQL, replica)
	return err
}

// Writable returns an error if Postgres does not answer, or is read-only.
func (s *Store) Writable(ctx context.Context) error {
	// Postgres refuses the statement before it finds that there is nothing to delete.
	_, err := s.exec(ctx, `DELETE FROM {{schema}}.runs WHERE group_name = $1 AND false`)
	return err
}

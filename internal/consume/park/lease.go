package park

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"
)

// LeaseTime is how long a job or a probe stays its owner's without a renewal.
const LeaseTime = 20 * time.Second

const (
	// A row that is locked is being written under its lease, and can wait for the next round.
	renewSQL = `WITH held AS MATERIALIZED (
			SELECT event_id, token, until FROM {{schema}}.running_jobs
			WHERE group_name = $1 AND event_id = ANY ($2::text[]) AND token = ANY ($3::text[])
		), moved AS (
			UPDATE {{schema}}.parked SET due_at = clock_timestamp() + $6::interval WHERE ctid = ANY (ARRAY(
				SELECT p.ctid FROM {{schema}}.parked p JOIN held h ON h.event_id = p.event_id
				WHERE p.group_name = $1 AND p.event_id = ANY ($2::text[]) AND (p.due_at = h.until AND p.state = 'retrying') IS TRUE
					AND h.until < now() + $6::interval * 0.85
				FOR UPDATE OF p SKIP LOCKED))
			RETURNING event_id, due_at
		), noted AS (
			UPDATE {{schema}}.starts s SET until = m.due_at FROM moved m JOIN held h USING (event_id)
			WHERE s.group_name = $1 AND s.event_id = m.event_id AND s.token = h.token
		), probing AS (
			UPDATE {{schema}}.holds SET until = now() + $6::interval WHERE group_name = $1 AND prober = ANY ($4::text[])
		), withdrawn AS (
			DELETE FROM {{schema}}.starts WHERE group_name = $1 AND token = ANY ($5::text[]))
		SELECT h.token, coalesce(m.due_at, h.until) - clock_timestamp() FROM held h LEFT JOIN moved m USING (event_id)`

	leasedSQL   = ` FROM {{schema}}.running_jobs j WHERE j.group_name = $1 AND j.event_id = $2 AND j.token = $3`
	loadStepSQL = `SELECT (SELECT result FROM {{schema}}.steps s
		WHERE s.event_id = $2 AND s.group_name = $1 AND s.seq = j.seq AND s.name = $4)` + leasedSQL
	storeStepSQL = `INSERT INTO {{schema}}.steps AS s SELECT event_id, group_name, seq, $4, $5` + leasedSQL + `
		ON CONFLICT (event_id, group_name, seq, name) DO UPDATE SET result = s.result RETURNING result`
)

// ErrLeaseLost is the error of a write under a lease that no longer holds.
var ErrLeaseLost = errors.New("the job has lost its lease: it expired, or an operator took the event")

// Lease names a job's start.
type Lease struct{ EventID, Token string }

// Renew extends the leases of jobs and probes, and deletes the withdrawn starts. It
// returns how long each job's lease now lasts, leaving out those that are lost.
func (s *Store) Renew(ctx context.Context, jobs []Lease, probes, withdrawn []string) (map[string]time.Duration, error) {
	ids, tokens := make([]string, len(jobs)), make([]string, len(jobs))
	for i, l := range jobs {
		ids[i], tokens[i] = l.EventID, l.Token
	}
	type held struct {
		Token string
		Left  time.Duration
	}
	found, err := collect(ctx, s, pgx.RowToStructByPos[held], renewSQL, ids, tokens, append([]string{}, probes...), append([]string{}, withdrawn...), LeaseTime)
	left := make(map[string]time.Duration, len(found))
	for _, h := range found {
		left[h.Token] = h.Left
	}
	return left, err
}

// LoadStep returns a step's stored result, or nil if it has none.
func (s *Store) LoadStep(ctx context.Context, l Lease, name string) ([]byte, error) {
	return leased(collect(ctx, s, pgx.RowTo[[]byte], loadStepSQL, l.EventID, l.Token, []byte(name)))
}

// StoreStep stores a step's result unless it has one, and returns the one that stands.
func (s *Store) StoreStep(ctx context.Context, l Lease, name string, result []byte) ([]byte, error) {
	return leased(collect(ctx, s, pgx.RowTo[[]byte], storeStepSQL, l.EventID, l.Token, []byte(name), result))
}

func leased(results [][]byte, err error) ([]byte, error) {
	switch {
	case err != nil:
		return nil, err
	case len(results) == 0:
		return nil, ErrLeaseLost
	}
	return results[0], nil
}

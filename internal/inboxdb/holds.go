package inboxdb

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

// Limit names what has one outage and one rate: a handler, or all those that share the name.
type Limit struct {
	Name   string
	Shared bool
}

// scope returns the Store whose group the limit's rows have. That of a shared one is "".
func (s *Store) scope(l Limit) *Store {
	if l.Shared {
		return New(s.pool, s.schema, "")
	}
	return s
}

// Hold is a pause or an outage.
type Hold struct {
	Paused bool
	// Limit is that of an outage. The Name of a pause is a handler's PauseName, or "" for the whole group.
	Limit
	// Wait is how long until an outage's next probe.
	Wait time.Duration
}

const (
	holdsSQL = `SELECT kind = 'pause', handler, group_name = '', coalesce(until - now(), '0') FROM {{schema}}.holds
		WHERE group_name IN ($1, '') AND (kind = 'outage' OR until IS NULL OR until > now())`

	theOutage = ` WHERE group_name = $1 AND kind = 'outage' AND handler = $2`
	// A call that began before the hold can lengthen the wait only by asking for it.
	reportSQL = `INSERT INTO {{schema}}.holds AS h (group_name, kind, handler, reason, until) VALUES ($1, 'outage', $2, $3, now() + $4::interval)
		ON CONFLICT (group_name, kind, handler) DO UPDATE SET until = greatest(h.until, now() + $5::interval)
		RETURNING until - now()`
	takeProbeSQL = `WITH taken AS (UPDATE {{schema}}.holds SET until = now() + $3::interval` + theOutage + ` AND until <= now() RETURNING 1)
		SELECT EXISTS (SELECT FROM taken), failures, until - now() FROM {{schema}}.holds` + theOutage
	failProbeSQL = `UPDATE {{schema}}.holds SET failures = $3::integer, until = now() + $4::interval, reason = coalesce(nullif($5, ''), reason)` + theOutage
	liftSQL      = `DELETE FROM {{schema}}.holds` + theOutage
)

// Holds lists the pauses that are in force in the group, and the outages that may concern it.
func (s *Store) Holds(ctx context.Context) ([]Hold, error) {
	return collect(ctx, s, pgx.RowToStructByPos[Hold], holdsSQL)
}

// ReportOutage holds a limit's handlers, for first if they are not held yet and in any case for
// asked. It returns how long it is until a probe.
func (s *Store) ReportOutage(ctx context.Context, l Limit, cause string, first, asked time.Duration) (time.Duration, error) {
	return one(ctx, s.scope(l), pgx.RowTo[time.Duration], reportSQL, l.Name, cause, first, asked)
}

// Probe is the answer to a request for a call during an outage.
type Probe struct {
	Granted bool
	// Failures counts the probes that have failed.
	Failures int
	// Wait is how long until the next, if this one is not granted.
	Wait time.Duration
}

// TakeProbe grants a probe if it is time for one, and puts the next off by next. It returns nil if there is no outage.
func (s *Store) TakeProbe(ctx context.Context, l Limit, next time.Duration) (*Probe, error) {
	found, err := collect(ctx, s.scope(l), pgx.RowToAddrOfStructByPos[Probe], takeProbeSQL, l.Name, next)
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// FailProbe keeps the outage, with the next probe after wait. An empty cause keeps the last one.
func (s *Store) FailProbe(ctx context.Context, l Limit, failures int, wait time.Duration, cause string) error {
	_, err := s.scope(l).exec(ctx, failProbeSQL, l.Name, failures, wait, cause)
	return err
}

// Lift ends an outage.
func (s *Store) Lift(ctx context.Context, l Limit) error {
	_, err := s.scope(l).exec(ctx, liftSQL, l.Name)
	return err
}

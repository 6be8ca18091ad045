package park

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"
)

const (
	holdsSQL = `SELECT kind = 'pause', handler, coalesce(until - now(), '0') FROM {{schema}}.holds
		WHERE group_name = $1 AND (kind = 'outage' OR until IS NULL OR until > now())`
	outageSQL = ` WHERE group_name = $1 AND kind = 'outage' AND handler = $2`
	// A call that began before the hold can lengthen the wait only by asking for it.
	reportSQL = `INSERT INTO {{schema}}.holds AS h (group_name, kind, handler, until, reason, probed) VALUES ($1, 'outage', $2, now() + $4::interval, $3, $6)
		ON CONFLICT (group_name, kind, handler) DO UPDATE SET until = greatest(h.until, now() + $5::interval)
		RETURNING until - now()`
	takeProbeSQL = `WITH taken AS (
			UPDATE {{schema}}.holds SET prober = $3, until = now() + $4::interval, probed = $5` + outageSQL + `
				AND until <= now() AND (probed <> $5 OR $6) RETURNING 1)
		SELECT EXISTS (SELECT FROM taken), failures, until - now() FROM {{schema}}.holds` + outageSQL
	endProbeSQL = `UPDATE {{schema}}.holds SET prober = NULL, failures = $4, until = now() + $5::interval,
		reason = coalesce(nullif($6, ''), reason)` + outageSQL + ` AND prober = $3`
	liftSQL = `DELETE FROM {{schema}}.holds` + outageSQL + ` AND prober = $3`

	rateSQL   = `SELECT * FROM {{schema}}.inbox_rate($1, $2, $3, $4, $5)`
	refundSQL = `UPDATE {{schema}}.rate_calls SET calls = calls - $4 WHERE group_name = $1 AND handler = $2 AND free_at = $3`
)

// Held is a pause or an outage.
type Held struct {
	Paused  bool
	Handler string
	// Wait is how long until an outage's next probe.
	Wait time.Duration
}

// Holds lists the group's pauses that are in force, and its outages.
func (s *Store) Holds(ctx context.Context, conn *pgx.Conn) ([]Held, error) {
	return collectOn(ctx, s, conn, pgx.RowToStructByPos[Held], holdsSQL)
}

// ReportOutage holds a handler, for first if it is not held yet and in any case for asked.
// It returns how long it is until a probe.
func (s *Store) ReportOutage(ctx context.Context, conn *pgx.Conn, handler, eventID, cause string, first, asked time.Duration) (time.Duration, error) {
	waits, err := collectOn(ctx, s, conn, pgx.RowTo[time.Duration], reportSQL, handler, cause, first, asked, eventID)
	if err != nil {
		return 0, err
	}
	return waits[0], nil
}

// Probe is the answer to a request for the one call that a held handler may make.
type Probe struct {
	Granted  bool
	Failures int
	Wait     time.Duration // if it is not granted
}

// TakeProbe leases a held handler's probe to token, if it is time. The last event may be
// the only one that is unavailable, so it gets the next probe only if there is no other.
// TakeProbe returns nil if the handler is not held.
func (s *Store) TakeProbe(ctx context.Context, conn *pgx.Conn, handler, token, eventID string, noOther bool) (*Probe, error) {
	found, err := collectOn(ctx, s, conn, pgx.RowToAddrOfStructByPos[Probe], takeProbeSQL, handler, token, LeaseTime, eventID, noOther)
	if len(found) == 0 {
		return nil, err
	}
	return found[0], nil
}

// EndProbe keeps the hold, with the next probe after wait.
func (s *Store) EndProbe(ctx context.Context, conn *pgx.Conn, handler, token string, failures int, wait time.Duration, cause string) error {
	_, err := collectOn(ctx, s, conn, pgx.RowTo[bool], endProbeSQL, handler, token, failures, wait, cause)
	return err
}

// Lift ends a hold whose probe has succeeded.
func (s *Store) Lift(ctx context.Context, conn *pgx.Conn, handler, token string) error {
	_, err := collectOn(ctx, s, conn, pgx.RowTo[bool], liftSQL, handler, token)
	return err
}

// Grant is some calls that a handler's rate allows.
type Grant struct {
	Calls        int
	CountedUntil time.Time
	// Wait is how long until the rate allows more, or 0.
	Wait time.Duration
}

// TakeCalls asks for want calls of a handler that is allowed so many. Each counts for span.
func (s *Store) TakeCalls(ctx context.Context, conn *pgx.Conn, handler string, allowed, want int, span time.Duration) (Grant, error) {
	grants, err := collectOn(ctx, s, conn, pgx.RowToStructByPos[Grant], rateSQL, handler, allowed, want, span)
	if err != nil {
		return Grant{}, err
	}
	return grants[0], nil
}

// RefundCalls gives back calls of a grant that were not made.
func (s *Store) RefundCalls(ctx context.Context, conn *pgx.Conn, handler string, g Grant, calls int) error {
	_, err := collectOn(ctx, s, conn, pgx.RowTo[bool], refundSQL, handler, g.CountedUntil, calls)
	return err
}

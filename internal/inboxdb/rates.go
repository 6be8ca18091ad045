package inboxdb

import (
	"context"
	"time"
)

// Rate is a limit's RateLimit.
type Rate struct {
	Limit
	Calls int
	Per   time.Duration
}

const (
	// A call counts as begun a little later than it did, by a share of the rate's span. If the span
	// changes, that is taken back, or a short new span would not hold at once.
	setRateSQL = `WITH changed AS (
			INSERT INTO {{schema}}.rates AS r VALUES ($1, $2, $3::bigint, $4::interval)
			ON CONFLICT (group_name, handler) DO UPDATE SET calls = excluded.calls, per = excluded.per
			WHERE (r.calls, r.per) <> (excluded.calls, excluded.per) RETURNING 1
		), early AS (
			DELETE FROM {{schema}}.rate_calls WHERE group_name = $1 AND handler = $2 AND begun_at > now() AND EXISTS (SELECT FROM changed)
			RETURNING calls)
		INSERT INTO {{schema}}.rate_calls AS c SELECT $1::text, $2::text, now(), sum(calls) FROM early HAVING count(*) > 0
		ON CONFLICT (group_name, handler, begun_at) DO UPDATE SET calls = c.calls + excluded.calls`
	keepRateSQL = `INSERT INTO {{schema}}.rates VALUES ($1, $2, $3::bigint, $4::interval) ON CONFLICT DO NOTHING`
	rateSQL     = `SELECT * FROM {{schema}}.inbox_rate($1, $2, $3::bigint, $4::interval)`
)

// SetRate makes a rate the one that holds for all replicas.
func (s *Store) SetRate(ctx context.Context, r Rate) error {
	_, err := s.scope(r.Limit).exec(ctx, setRateSQL, r.Name, r.Calls, r.Per)
	return err
}

// Grant is some calls that a rate allows.
type Grant struct {
	Calls int
	// Wait is how long until the rate allows more, or 0.
	Wait time.Duration
}

// TakeCalls asks for calls that will begin within slack. The stored rate holds; r stands in only
// if there is none, as after a restore.
func (s *Store) TakeCalls(ctx context.Context, r Rate, want int, slack time.Duration) (Grant, error) {
	var grant Grant
	group := s.scope(r.Limit).group
	b := s.begin()
	b.add(keepRateSQL, group, r.Name, r.Calls, r.Per)
	b.add(rateSQL, group, r.Name, want, slack).QueryRow(into(&grant.Calls, &grant.Wait))
	if err := s.commit(ctx, b); err != nil {
		return Grant{}, err
	}
	return grant, nil
}

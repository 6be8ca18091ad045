package outboxdb

import (
	"context"
	"time"
)

// LeaseDuration is how long a relay may send after it has asked for the lease, or for a probe.
const LeaseDuration = 6 * time.Second

const (
	takeLease    = `SELECT coalesce({{schema}}.outbox_lease($1, $2, $3, $4, $5), '')`
	releaseLease = `
UPDATE {{schema}}.outbox_relays SET holder = '', stalled = false, expires_at = clock_timestamp() WHERE service = $1 AND holder = $2`

	selectProbe = `SELECT * FROM {{schema}}.outbox_probe($1, $2)`

	// No term guards this delete, so it names the row by its position too, which is never drawn twice.
	// The relay that is replaced goes on sending until it next renews.
	takeOver = `
WITH sent AS (
    DELETE FROM {{schema}}.outbox WHERE id = $4 AND position = $5
)
UPDATE {{schema}}.outbox_relays
SET holder = $2, stalled = false, acquired_at = clock_timestamp(), others_until = greatest(others_until, expires_at)
WHERE service = $1 AND holder = $3
RETURNING true`
)

// Term is one unbroken spell of a relay with the lease. Its methods fail with ErrTermEnded once
// another has begun, or once the database may have gone back in time.
type Term struct {
	service   *Service
	relay, id string
	// Identity names the outbox in Position headers.
	Identity string
}

// Lease begins a term with the given id. It returns nil if another relay has the lease, or a discard is under way.
func (s *Service) Lease(ctx context.Context, relay, termID string) (*Term, error) {
	t := &Term{service: s, relay: relay, id: termID}
	err := s.scan(ctx, takeLease, []any{s.name, relay, termID, LeaseDuration.Milliseconds(), false}, &t.Identity)
	if err != nil || t.Identity == "" {
		return nil, err
	}
	return t, nil
}

// Renew extends the lease, and reports whether it could. stalled tells standbys that the broker does not answer.
func (t *Term) Renew(ctx context.Context, stalled bool) (bool, error) {
	var identity string
	err := t.service.scan(ctx, takeLease, []any{t.service.name, t.relay, "", LeaseDuration.Milliseconds(), stalled}, &identity)
	return err == nil && identity != "", err
}

// Release gives the lease up, if the relay has it. The relay must have stopped sending.
func (s *Service) Release(ctx context.Context, relay string) error {
	return s.exec(ctx, releaseLease, s.name, relay)
}

// Probe is a row that the active relay cannot send, for a standby to try.
type Probe struct {
	Record
	// Identity names the outbox in Position headers.
	Identity string
	holder   string
}

// Probe returns nil if the active relay is getting on.
func (s *Service) Probe(ctx context.Context) (*Probe, error) {
	var p Probe
	err := s.scan(ctx, selectProbe, []any{s.name, LeaseDuration.Milliseconds()}, append(p.fields(), &p.holder, &p.Identity)...)
	if err != nil || p.ID == 0 {
		return nil, err
	}
	// Probes are rare, so unlike Read this does not first ask whether there is a synchronous standby.
	if err := s.awaitStandby(ctx); err != nil {
		return nil, err
	}
	return &p, nil
}

// TakeOver deletes the row of a probe that the broker has acknowledged, and makes relay the lease's
// holder, which must then call Lease. It reports false if the lease has changed hands since the probe.
func (s *Service) TakeOver(ctx context.Context, relay string, p *Probe) (bool, error) {
	var taken bool
	err := s.scan(ctx, takeOver, []any{s.name, relay, p.holder, p.ID, p.Position}, &taken)
	return taken && err == nil, err
}

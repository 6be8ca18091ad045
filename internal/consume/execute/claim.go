package execute

import (
	"context"
	"errors"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/retry"
)

// Claim calls a handler for one event that is not stored, in the transaction that claims it. If the
// group has the event already, it returns what it knows instead, and calls nothing. waitCtx bounds
// the wait for a connection, and for a concurrent call for the same event.
func (x *Executor) Claim(waitCtx context.Context, ctx Contexts, c Call, e admit.Event) (admit.Known, Outcome, error) {
	s, h := x.NewSession(), c.Handler
	defer s.Close(ctx.Work)
	ids := []string{e.ID}
	if e.FormerID != "" {
		ids = append(ids, e.FormerID)
	}
	if err := s.conn.acquire(waitCtx); err != nil {
		return admit.Known{}, Outcome{}, err
	}
	tx, known, err := x.Store.BeginClaim(waitCtx, s.conn.Conn, limitsOf(h), ids)
	if err != nil {
		return admit.Known{}, Outcome{}, err
	}
	s.tx = tx
	for _, id := range ids {
		if known[id].Has() {
			return known[id], Outcome{}, tx.Confirm(ctx.Work)
		}
	}

	callCtx, span := x.Telemetry.Begin(ctx.Call, h.Key, c.Deliveries)
	result := s.call(callCtx, h.Timeout, func(g *guard) body { return x.wrap(c, c.Deliveries, nil, bodyOf(h, g, c.Deliveries)) })
	result, trouble := s.end(ctx.Work, result, x.Store.Claiming(e.ID, e.Fingerprint), h.Timeout, false)
	outcome := outcomeOf(result)
	span.End(ctx.Work, outcome.Err, outcome.Blame)

	// If Postgres could not be asked about the failure, an outage may be its cause.
	if outcome.Blame == retry.Handler && trouble != nil && !errors.Is(trouble, errPoolFull) {
		outcome.Blame = retry.Database
	}
	return admit.Known{}, outcome, nil
}

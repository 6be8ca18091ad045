package execute

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// coalesceTime is how old a transaction may be for a further call to join it.
const coalesceTime = 100 * time.Millisecond

var errNeighbour = retry.Blameless(errors.New("another event of the same transaction failed"))

// Transact calls a transactional handler, and finishes the events in its transaction. It returns
// an outcome for each event that it has called the handler for, from the first. An error is no
// fault of any event: Postgres would not begin the transaction, or refuses every claim.
func (s *Session) Transact(ctx Contexts, c Call) ([]Outcome, error) {
	h := c.Handler
	if err := s.begin(ctx.Work, h); err != nil {
		return nil, err
	}
	var (
		result retry.Call
		spans  []telemetry.Span
		called int
	)
	began := time.Now()
	for deliveries := range slices.Chunk(c.Deliveries, max(1, h.BatchSize)) {
		callCtx, span := s.x.Telemetry.Begin(ctx.Call, h.Key, deliveries)
		spans, called = append(spans, span), called+len(deliveries)
		result = s.call(callCtx, h.Timeout, func(g *guard) body { return s.x.wrap(c, deliveries, nil, bodyOf(h, g, deliveries)) })
		if result.Err != nil || time.Since(began) > coalesceTime {
			break
		}
	}

	callsFailed := result.Err != nil
	if c.Rehearse && !callsFailed {
		result = retry.Call{Err: ErrRehearsed, Stopped: true}
	}
	result, trouble := s.end(ctx.Work, result, s.x.Store.Finishing(s.x.Replica, c.Leased[:called]), h.Timeout, c.Chain)
	outcome := outcomeOf(result)
	for i, span := range spans {
		if callsFailed && i < len(spans)-1 {
			span.End(ctx.Work, errNeighbour, retry.Database)
		} else {
			span.End(ctx.Work, outcome.Err, outcome.Blame)
		}
	}
	if errors.Is(trouble, inboxdb.ErrUnrecorded) {
		return nil, trouble
	}
	outcome.Together = called > 1 && outcome.Blame != retry.Nobody
	return repeat(outcome, called), nil
}

func bodyOf(h *handler.Handler, g *guard, deliveries []handler.Delivery) body {
	if h.RunSQL == nil {
		tx := g.pgxTx()
		return func(ctx context.Context) error { return h.Run(ctx, tx, deliveries) }
	}
	tx, err := g.sqlTx()
	return func(ctx context.Context) error {
		if err != nil {
			return err
		}
		return explainSQL(h.RunSQL(ctx, tx, deliveries[0]))
	}
}

package consume

import (
	"cmp"
	"context"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
)

// Rehearse runs a record's handler and rolls back, as a crash just before the commit
// would. It is for tests, and reports false if no handler of this replica fits.
func (e *Engine) Rehearse(ctx context.Context, r envelope.Record) (ran bool, err error) {
	set, err := e.ready(ctx)
	if err != nil {
		return false, err
	}
	it := e.newItem(set, r)
	if it.handler == nil || it.route.Skip || it.route.Err != nil {
		return false, it.route.Err
	}
	var failed error
	err = e.alone(ctx, it, func(p *pass, _ park.Answer) { failed = p.call(envelope.WithCause(ctx, it.route.Envelope)) })
	return true, cmp.Or(err, failed)
}

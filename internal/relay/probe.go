package relay

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/retry"
)

// probeInterval is the pause between a standby's looks at how the active relay is doing.
const probeInterval = time.Second

func (r *Relay) probeWhileStandingBy(ctx context.Context) {
	probing := newActivity(r.config.Logger, "watching the active outbox relay")
	for retry.Sleep(ctx, probeInterval) {
		// While Postgres is away, the lease's loop alone asks whether it is back.
		if r.lease.Err() == nil {
			probing.report(ctx, r.probe(ctx))
		}
	}
}

// probe takes the lease from a relay that cannot reach the broker, if this one can.
//
// Only a real send shows that. So the standby sends one of the rows that are stuck, and takes
// over if the broker acknowledges it. In an outage that both share, the lease stays where it is.
func (r *Relay) probe(ctx context.Context) error {
	// The right to send runs from the request, so a process that freezes here sends nothing late.
	ctx, cancel := context.WithTimeout(ctx, sendingTime)
	defer cancel()
	p, err := r.config.DB.Probe(ctx)
	if p == nil || ctx.Err() != nil {
		return err
	}
	if failure := r.publish(ctx, p.Identity, []*row{{Record: p.Record}})[0]; failure != nil {
		r.config.Logger.DebugContext(ctx, "a standby relay cannot send what the active one is stuck on either", "error", failure)
		return nil
	}
	taken, err := r.config.DB.TakeOver(context.WithoutCancel(ctx), r.name, p)
	if taken {
		r.config.Logger.WarnContext(ctx, "the outbox relay takes over from one that cannot reach the broker", "relay", r.name)
	}
	return err
}

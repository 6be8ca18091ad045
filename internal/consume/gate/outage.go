package gate

import (
	"cmp"
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// outage is what a replica knows of whether the handler's dependency is down.
type outage struct {
	held      bool
	changedAt time.Time
	probeAt   time.Time
	// failedProbes spaces the probes.
	failedProbes int

	// succeededAt is when the latest call that succeeded began.
	succeededAt time.Time
	// alone is the event that has been unavailable all by itself, if the last call was for that.
	alone string
}

func (g *Gate) setOutage(held bool, wait time.Duration, failedProbes int) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.outage.held, g.outage.failedProbes = held, failedProbes
	g.outage.changedAt = time.Now()
	g.outage.probeAt = g.outage.changedAt.Add(wait)
}

// takeProbe reports whether the call may be made. Taking a probe sets the time of the next, which
// so does not wait for a long job.
func (p *Permit) takeProbe(ctx context.Context) (granted bool, err error) {
	g := p.gate
	g.mu.Lock()
	next := retry.Probes.Ceiling(g.outage.failedProbes + 1)
	g.mu.Unlock()

	probe, err := g.store.TakeProbe(ctx, g.rate.Limit, next)
	switch {
	case err != nil:
		return false, err
	case probe == nil:
		g.setOutage(false, 0, 0)
		return true, nil
	case !probe.Granted:
		// If another worker has only just taken the probe, the wait that we have read is over.
		g.setOutage(true, max(probe.Wait, 50*time.Millisecond), probe.Failures)
		return false, nil
	}
	g.setOutage(true, next, probe.Failures)
	p.probe = probe
	return true, nil
}

// Succeeded notes that the call has worked, which ends the outage if it was the probe.
func (p *Permit) Succeeded(ctx context.Context) error {
	g := p.gate
	g.mu.Lock()
	if p.askedAt.After(g.outage.succeededAt) {
		g.outage.succeededAt = p.askedAt
	}
	g.mu.Unlock()
	if p.probe == nil {
		return nil
	}
	p.probe = nil
	if err := g.store.Lift(ctx, g.rate.Limit); err != nil {
		return err
	}
	g.setOutage(false, 0, 0)
	return nil
}

// Unavailable notes that the call for an event has returned dlq.Unavailable, and holds the handler.
//
// But if the dependency works for other events and not for this one, it is not down. Unavailable
// then reports that the event is alone, and its failure an ordinary one. An error that names a
// wait is always taken at its word.
func (p *Permit) Unavailable(ctx context.Context, e inboxdb.Event, failedAt time.Time, failure error) (alone bool, err error) {
	g, asked := p.gate, retry.Asked(failure)
	if asked == 0 && g.failsAlone(e.ID, failedAt) {
		return true, nil
	}
	if p.reported {
		return false, nil
	}
	p.reported = true

	cause := retry.Cause(failure.Error(), e.Record.Value)
	if p.probe != nil {
		failures := p.probe.Failures + 1
		wait := cmp.Or(asked, retry.Probes.Ceiling(failures+1))
		g.setOutage(true, wait, failures)
		return false, g.store.FailProbe(ctx, g.rate.Limit, failures, wait, cause)
	}
	wait, err := g.store.ReportOutage(ctx, g.rate.Limit, cause, cmp.Or(asked, retry.Probes.Initial), asked)
	if err == nil {
		g.setOutage(true, wait, 0)
	}
	return false, err
}

// failsAlone reports whether an event that was last unavailable at failedAt, or never, is so all
// by itself. Only another event's success shows that; the end of a hold does not, since an
// operator may have ended it.
func (g *Gate) failsAlone(id string, failedAt time.Time) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	o := &g.outage
	alone := !failedAt.IsZero() && !o.held && (o.succeededAt.After(failedAt) || o.alone == id)
	o.alone = ""
	if alone {
		o.alone = id
	}
	return alone
}

// Inconclusive notes that the call has said nothing of the dependency. If it was the probe,
// another event is asked after wait.
func (p *Permit) Inconclusive(ctx context.Context, wait time.Duration) error {
	if p.probe == nil || p.reported {
		return nil
	}
	p.gate.setOutage(true, wait, p.probe.Failures)
	return p.gate.store.FailProbe(ctx, p.gate.rate.Limit, p.probe.Failures, wait, "")
}

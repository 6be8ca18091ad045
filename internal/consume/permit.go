package consume

import (
	"context"
	"slices"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

// permit is what Postgres has granted a turn, on behalf of all the group's replicas.
type permit struct {
	asking bool // other turns of its share wait until it has its answer
	probe  *probe
	// noOther means that no other event is ready to be the probe.
	noOther bool

	grant park.Grant
	// A call of the grant counts as begun at its deadline, so it may begin no later.
	asked, deadline time.Time
	unused          int
}

func (p *permit) granted() bool { return p.probe != nil || !p.asked.IsZero() }

// probe is the one call that a held handler may make.
type probe struct {
	token    string
	failures int
}

// takePermits asks for what the turn's handler needs. If that is refused, the turn has no room left.
func (e *Engine) takePermits(t *turn, conn *pgx.Conn) (err error) {
	if t.handler == nil || t.mode != forGroup {
		return nil
	}
	h, sh, p := t.handler, t.handler.ready.share, &t.permit
	e.scheduler.mu.Lock()
	held, paused, lateness := sh.held, h.ready.paused, sh.lateness
	e.scheduler.mu.Unlock()
	if paused {
		t.room = 0
		return nil
	}
	if held {
		if err := e.takeProbe(t, conn); err != nil {
			return err
		}
	}
	if h.Rate > 0 && t.room > 0 {
		calls := 1
		if h.Job != nil {
			calls = t.room
		}
		slack := max(min(h.Per/50, time.Second), 5*time.Millisecond, 3*lateness)
		p.asked = time.Now()
		p.deadline = p.asked.Add(slack * 3 / 4) // the rest is for the handler's goroutine to get going
		if p.grant, err = e.store.TakeCalls(t.ctx, conn, h.Name, h.Rate, calls, h.Per+slack); err != nil {
			return err
		}
		if p.unused = p.grant.Calls; p.unused < calls {
			t.room = p.unused
		}
	}
	if p.asking || p.grant.Wait > 0 {
		e.scheduler.update(func(now time.Time) {
			// Another replica may give calls back, so a long wait is not taken on trust.
			sh.notBefore = now.Add(min(p.grant.Wait, patience))
			sh.asking = sh.asking && !p.asking
			p.asking = false
		})
	}
	return nil
}

func (e *Engine) takeProbe(t *turn, conn *pgx.Conn) error {
	sh, token := t.handler.ready.share, envelope.NewID()
	answer, err := e.store.TakeProbe(t.ctx, conn, sh.Name, token, t.parts[0][0].ID, t.permit.noOther)
	switch {
	case err != nil:
		return err
	case answer == nil:
		e.scheduler.update(func(now time.Time) { sh.setHeld(false, 0, now) })
	case answer.Granted:
		t.room = 1
		t.permit.probe = &probe{token, answer.Failures}
		e.keep(func(l *leases) { l.probes[token] = true })
		e.scheduler.update(func(time.Time) { sh.probing = true })
	default:
		t.room = 0
		e.scheduler.update(func(now time.Time) { sh.setHeld(true, answer.Wait, now) })
	}
	return nil
}

func (sh *share) setHeld(held bool, wait time.Duration, now time.Time) {
	sh.held = held
	sh.heldChanged = now
	sh.probeAt = now.Add(wait)
}

// inTime reports whether a call that begins now is within its rate's grant.
func (e *Engine) inTime(h *Handler, p *permit) bool {
	if p.asked.IsZero() {
		return true
	}
	e.scheduler.mu.Lock()
	defer e.scheduler.mu.Unlock()
	now, sh := time.Now(), h.ready.share
	sh.lateness = max(now.Sub(p.asked), sh.lateness*3/4)
	return now.Before(p.deadline)
}

// returnPermits gives back what a turn has not used. If that fails, they lapse by themselves.
func (e *Engine) returnPermits(ctx context.Context, conn *connection, h *Handler, p *permit) {
	if p.unused > 0 && conn.usable() && e.store.RefundCalls(ctx, conn.Conn, h.Name, p.grant, p.unused) == nil {
		e.scheduler.update(func(time.Time) { h.ready.share.notBefore = time.Time{} })
	}
	if p.unused = 0; p.probe != nil {
		e.endProbe(h, p, true, 0, func() error {
			if !conn.usable() {
				return errNoConnection
			}
			return e.store.EndProbe(ctx, conn.Conn, h.Name, p.probe.token, p.probe.failures, 0, "")
		})
	}
}

// endProbe stops renewing the probe's lease, and has write say what came of it.
func (e *Engine) endProbe(h *Handler, p *permit, held bool, wait time.Duration, write func() error) {
	e.keep(func(l *leases) { delete(l.probes, p.probe.token) })
	err := write()
	p.probe = nil
	e.scheduler.update(func(now time.Time) {
		h.ready.share.probing = false
		h.ready.share.setHeld(held || err != nil, wait, now)
	})
}

// noteCall tells the handler's hold how a call ended: it lifts it, keeps it or makes it. An
// event that is unavailable all alone instead gets the blame.
func (e *Engine) noteCall(t *turn, conn *pgx.Conn, it *item, end *ending) error {
	h, p := end.handler, &t.permit
	if t.mode != forGroup || end.blame == retry.Stop || end.blame == retry.Database {
		return nil
	}
	sh := h.ready.share
	e.scheduler.mu.Lock()
	previous := sh.unavailableFor
	switch end.blame {
	case retry.Nobody:
		sh.unavailableFor = ""
	case retry.Dependency:
		sh.unavailableFor = it.ID
	}
	e.scheduler.mu.Unlock()

	asked, cause := time.Duration(0), ""
	if end.blame == retry.Dependency {
		asked, cause = retry.Asked(end.err), retry.Cause(end.err.Error(), it.Record.Value)
	}
	switch {
	case p.probe != nil && end.blame == retry.Nobody:
		e.endProbe(h, p, false, 0, func() error { return e.store.Lift(t.ctx, conn, h.Name, p.probe.token) })
	case p.probe != nil:
		// Any other answer says nothing of the dependency, so the next event is asked soon.
		failures, wait := p.probe.failures, time.Duration(0)
		switch end.blame {
		case retry.Dependency:
			failures++
			wait = probeWait(asked, failures)
		case retry.Handler:
			wait = retry.Probes.Initial
		}
		e.endProbe(h, p, true, wait, func() error { return e.store.EndProbe(t.ctx, conn, h.Name, p.probe.token, failures, wait, cause) })
	case end.blame == retry.Dependency:
		// Its last answer made a hold, which only another event's success can have lifted. But
		// if the call before this one was another event's and said the same, it is a new outage.
		if it.history.Unavailable && (previous == "" || previous == it.ID) {
			holds, err := e.store.Holds(t.ctx, conn)
			if err != nil {
				return err
			}
			if !slices.ContainsFunc(holds, func(held park.Held) bool { return !held.Paused && held.Handler == h.Name }) {
				end.blame = retry.Handler
				return nil
			}
		}
		wait, err := e.store.ReportOutage(t.ctx, conn, h.Name, it.ID, cause, probeWait(asked, 0), asked)
		if err != nil {
			return err
		}
		e.scheduler.update(func(now time.Time) { sh.setHeld(true, wait, now) })
	}
	return nil
}

func probeWait(asked time.Duration, failedProbes int) time.Duration {
	if asked > 0 {
		return asked
	}
	return retry.Probes.Ceiling(failedProbes + 1)
}

// readHolds brings the pauses and outages up to date.
func (e *Engine) readHolds(ctx context.Context, conn *pgx.Conn) error {
	began := time.Now()
	holds, err := e.store.Holds(ctx, conn)
	if err != nil {
		return err
	}
	s := e.scheduler
	s.update(func(now time.Time) {
		if began.Before(s.holdsRead) {
			return
		}
		s.holdsRead = began
		for _, sh := range s.shares {
			if sh.Name == "" {
				continue
			}
			for _, rq := range sh.queues {
				rq.paused = slices.ContainsFunc(holds, func(h park.Held) bool { return h.Paused && (h.Handler == "" || h.Handler == rq.handler.PauseName()) })
			}
			if sh.heldChanged.After(began) {
				continue // this replica knows better
			}
			at := slices.IndexFunc(holds, func(h park.Held) bool { return !h.Paused && h.Handler == sh.Name })
			if sh.held = at >= 0; sh.held {
				sh.probeAt = now.Add(holds[at].Wait)
			}
		}
	})
	return nil
}

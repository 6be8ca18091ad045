package consume

import "time"

// chainTime is how long one connection goes from turn to turn. The pool's other users, and
// those of a pooler behind it, then get their chance.
const chainTime = 50 * time.Millisecond

// commitAndChain commits a pass whose calls have succeeded. Under a backlog, the same round
// trip begins the next turn's pass, which leaves an event only one besides its handler's.
func (p *pass) commitAndChain(l *lender) error {
	t := p.turn
	if t.share == nil || t.next != nil || t.permit.granted() || l.escaped.Load() || p.cleansConnections || time.Since(p.conn.since) > chainTime {
		return p.commit()
	}
	t.next = p.scheduler.handOver(t)
	if t.next == nil || anyRevoked(t.next.parts) {
		return p.commit()
	}
	next := p.newPass(t.next, p.conn, p.set)
	next.prepare()
	p.tx.Chain(next.tx, next.asked)
	err := p.commit()
	if next.tx.Begun() {
		t.next.begun = next
	}
	return err
}

// handOver gives t's permits to the turn that would get them at t's end, if that can go on
// with t's connection and need not ask Postgres first.
func (s *scheduler) handOver(t *turn) *turn {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := time.Now()
	s.occupy(t.share, -t.occupied)
	owner, sh, rq := s.pick(now)
	if owner != s || sh.kind != inTransaction || len(sh.borrowers) > 0 || sh.held || sh.Rate > 0 || (rq.handler.RunSQL == nil) != (t.handler.RunSQL == nil) {
		s.occupy(t.share, t.occupied)
		return nil
	}
	t.occupied = 0
	return s.cut(rq, now)
}

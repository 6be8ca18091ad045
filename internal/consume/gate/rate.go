package gate

import (
	"context"
	"time"

	"github.com/kazmaps/eventkit/internal/inboxdb"
)

// maxRateWait bounds how long the rate is taken to have no room: a deploy may change it.
const maxRateWait = 2 * time.Second

// grant is the answer to the workers that asked together.
type grant struct {
	inboxdb.Grant
	// Postgres counts each call as begun at the end of a slack, so none may begin after the deadline.
	askedAt, deadline time.Time
	err               error
}

func (p *Permit) takeCall(ctx context.Context) (granted bool, err error) {
	answer, place := p.gate.asks.Do([]struct{}{{}}, func(asks []struct{}) grant { return p.gate.askRate(ctx, len(asks)) })
	p.askedAt, p.deadline = answer.askedAt, answer.deadline
	return place < answer.Calls, answer.err
}

func (g *Gate) askRate(ctx context.Context, calls int) grant {
	g.mu.Lock()
	opensAt, lateness := g.rateOpensAt, g.lateness
	g.mu.Unlock()
	answer := grant{askedAt: time.Now()}
	if opensAt.After(answer.askedAt) {
		return answer // the round before has used up the room
	}

	slack := max(min(g.rate.Per/50, time.Second), 5*time.Millisecond, 3*lateness)
	answer.deadline = answer.askedAt.Add(slack * 3 / 4) // the rest is for the handler to get going
	answer.Grant, answer.err = g.store.TakeCalls(ctx, g.rate, calls, slack)
	g.mu.Lock()
	defer g.mu.Unlock()
	g.rateOpensAt = time.Now().Add(min(answer.Wait, maxRateWait))
	return answer
}

// InTime reports whether a call that begins now is within what the rate has granted.
func (p *Permit) InTime() bool {
	if p.deadline.IsZero() {
		return true
	}
	g, now := p.gate, time.Now()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.lateness = max(now.Sub(p.askedAt), g.lateness*3/4)
	return now.Before(p.deadline)
}

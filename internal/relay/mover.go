package relay

import (
	"context"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// movePoll bounds how late an event is that was scheduled after the last look. For the
	// others, the mover sleeps until the very time.
	movePoll = 750 * time.Millisecond
	// movePause is the least between two passes, so that events which fall due close together share one.
	movePause = 25 * time.Millisecond
	moveRows  = 200

	moveDue = `SELECT moved, busy, more, next_due_ms FROM {{schema}}.outbox_move($1, $2, $3, $4)`
)

// mover puts scheduled events into the outbox when they fall due. Every relay has one,
// lease or not, since the active relay may be of a version that knows no schedule.
type mover struct {
	*Relay
	// turn rotates through the busy aggregates, so that one which stays locked starves no other.
	turn int
}

// page is what one call of outbox_move came to.
type page struct {
	moved     int64
	busy      []string
	more      bool
	nextDueMS int64
}

func (m *mover) run(ctx, work context.Context) {
	m.config.Telemetry.countMoved(ctx, 0) // a rate needs a first point
	for ctx.Err() == nil {
		// While Postgres is away, the lease's loop alone asks whether it is back.
		if m.lease.Err() != nil {
			retry.Sleep(ctx, standbyInterval)
			continue
		}
		next, err := m.pass(ctx, work)
		if m.moving.report(ctx, err) {
			retry.Sleep(ctx, time.Until(next))
		}
	}
}

// pass moves all that is due and free, queues for one aggregate that is not, and returns
// when to look again.
func (m *mover) pass(ctx, work context.Context) (next time.Time, err error) {
	busy := []string{}
	for more := true; more && ctx.Err() == nil; {
		asked := time.Now()
		p, err := m.move(work, busy, "")
		if err != nil {
			return next, err
		}
		busy = append(busy, p.busy...)
		more = p.more
		next = asked.Add(min(movePoll, max(movePause, time.Duration(p.nextDueMS)*time.Millisecond)))
	}
	if len(busy) == 0 {
		return next, nil
	}
	m.turn++
	if _, err = m.move(work, []string{}, busy[m.turn%len(busy)]); query.HasCode(err, statementCancelled) {
		err = nil // the role's statement_timeout is shorter than the wait, which comes to the same
	}
	return time.Now().Add(movePause), err
}

func (m *mover) move(ctx context.Context, passed []string, awaited string) (p page, err error) {
	err = m.query(ctx, moveDue, []any{m.config.Service, passed, awaited, moveRows}, func(rows pgx.Rows) error {
		return rows.Scan(&p.moved, &p.busy, &p.more, &p.nextDueMS)
	})
	if err == nil && p.moved > 0 {
		m.config.Added.Wake()
		m.config.Telemetry.countMoved(ctx, p.moved)
	}
	return p, err
}

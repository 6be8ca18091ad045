package consume

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
	"github.com/kazmaps/eventkit/internal/wire/deadletter"
)

// ErrNotMine is wrapped by the error of a guarded function for a record that it
// leaves alone. The record gets no claim, since a copy in another version may follow.
var ErrNotMine = errors.New("the record is of another type or version")

var errLaneBusy = errors.New("another transaction holds the aggregate")

// Guard gives the group's claims to a caller that does its own routing and
// retrying. It registers no handler and parks nothing.
type Guard struct {
	engine    *Engine
	migrated  atomic.Bool
	nextPrune atomic.Pointer[time.Time]
	pruning   *retry.Outage
	// Owners maps a topic to the name of the one Router handler that may read it.
	Owners sync.Map
}

// Guard returns the engine's one Guard.
func (e *Engine) Guard() *Guard {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.guard == nil {
		e.guard = &Guard{engine: e, pruning: retry.NewOutage(e.telemetry.logger, "inbox: pruning old claims")}
	}
	return e.guard
}

// Once calls run in the transaction that claims the record, unless the group has
// that event already. An error that is not run's own fault is retry.Blameless.
func (g *Guard) Once(ctx context.Context, r envelope.Record, run func(context.Context, pgx.Tx) error) error {
	e := g.engine
	if group := r.Header(deadletter.HeaderRedriveGroup); group != "" && group != e.config.Group {
		return nil
	}
	env, err := envelope.Read(r)
	if err != nil {
		return retry.Permanent(err)
	}
	if err := g.maintain(ctx); err != nil {
		return retry.Blameless(err)
	}
	it := &item{route: route.Route{Envelope: env, Handler: route.Raw(r.Topic)}}
	it.Event = park.File(e.config.Group, r, it.route, "")
	it.handler = &Handler{
		Handler: route.Handler{Key: it.route.Handler},
		Run:     func(ctx context.Context, tx pgx.Tx, _ []Delivery) error { return run(ctx, tx) },
	}
	for tries := 1; ; tries++ {
		var failed error
		err := e.alone(ctx, it, func(p *pass, answer park.Answer) { failed = p.claimAndCall(ctx, it, answer) })
		switch {
		case errors.Is(err, errLaneBusy) && retry.Sleep(ctx, lockBackoff.Delay(tries)):
		case err != nil:
			return retry.Blameless(err)
		default:
			return g.confirm(ctx, failed)
		}
	}
}

// alone calls work in a transaction that holds the item's lane, and rolls back
// whatever work has not committed.
func (e *Engine) alone(ctx context.Context, it *item, work func(*pass, park.Answer)) error {
	return e.withConn(ctx, it.handler, func(conn *pgxpool.Conn) error {
		p := e.newPass(nil, conn)
		p.runs = []*item{it}
		answer, err := p.tx.Look(ctx, park.Question{
			Lanes: []int64{it.Lane}, Probe: []bool{true}, IDs: []string{it.ID}, IdleLimit: e.idleLimit(),
		})
		defer p.rollback(ctx)
		switch {
		case err != nil:
			return err
		case !answer.Locked[0]:
			return errLaneBusy
		}
		work(p, answer)
		return nil
	})
}

func (p *pass) claimAndCall(parent context.Context, it *item, answer park.Answer) error {
	switch status := answer.Statuses[0]; {
	case status.Final() || status == park.Parked:
		p.telemetry.settled(parent, settlement{item: it, outcome: Duplicate})
		return nil
	case status == park.Unknown && !answer.Crowded[0]:
		p.tx.Claim(it.ID)
	default:
		// A Consumer of the same group may have events that wait for this one.
		p.tx.Finish(it.ID, park.Handled)
	}
	ctx, span := p.telemetry.begin(parent, p.runs)
	err := p.call(ctx)
	switch {
	case errors.Is(err, ErrNotMine) && !retry.IsPermanent(err):
		span.end(ctx, nil)
		return nil
	case errors.Is(err, errRevoked) && errors.Is(parent.Err(), context.DeadlineExceeded):
		// The deadline is that of an outer middleware, and the handler missed it.
		span.end(ctx, parent.Err())
		return fmt.Errorf("the handler timed out: %w", parent.Err())
	case err == nil:
		if _, err = p.tx.Commit(ctx, p.config.HandlerTimeout); !errors.Is(err, park.ErrRefused) {
			err = retry.Blameless(err)
		}
	}
	span.end(ctx, err)
	if err == nil {
		p.telemetry.settled(ctx, settlement{item: it, outcome: Handled})
		return nil
	}
	if p.rollback(ctx); judge(err, p.conn == nil).blameless {
		return retry.Blameless(err)
	}
	return err
}

// confirm blames a handler only if Postgres answers now: an outage can reach it as
// a timeout, or as an error from any other connection.
func (g *Guard) confirm(ctx context.Context, failed error) error {
	if failed == nil || retry.IsBlameless(failed) {
		return failed
	}
	if _, err := g.engine.store.Generation(context.WithoutCancel(ctx)); err != nil {
		return retry.Blameless(errors.Join(err, failed))
	}
	return failed
}

// maintain does between records what Run does in the background: it checks the
// schema once, and prunes a page of old claims when that is due.
func (g *Guard) maintain(ctx context.Context) error {
	e := g.engine
	if !g.migrated.Load() {
		checkCtx, cancel := context.WithTimeout(ctx, park.Timeout)
		defer cancel()
		if err := schema.Check(checkCtx, e.pool, e.config.Schema); err != nil {
			return err
		}
		g.migrated.Store(true)
	}
	due, now := g.nextPrune.Load(), time.Now()
	if due != nil && now.Before(*due) || !g.nextPrune.CompareAndSwap(due, new(now.Add(min(pruneInterval, e.config.Retention)))) {
		return nil
	}
	more, err := e.store.PrunePage(ctx, e.config.Retention)
	g.pruning.Observe(ctx, err)
	if more {
		g.nextPrune.Store(nil)
	}
	return nil
}

package consume

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/decide"
	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

// errStaleSet ends a pass that finds the group's handlers changed.
var errStaleSet = errors.New("the group's handlers have changed")

// pass is one transaction over a turn's items.
type pass struct {
	*Engine
	turn  *turn
	conn  *connection
	tx    *park.Tx
	set   *route.Set
	marks decide.Marks

	asked    park.Question
	statuses map[string]park.Status
	blockers map[*item]*park.Blockers
	// watched are the items whose calls must leave a trace if they crash.
	watched map[*item]bool

	steps []step
	runs  []*item
}

// perform takes a turn. Items that it leaves pending are for a later one. An error means
// that the database is in trouble, or that the turn's context has ended.
func (e *Engine) perform(t *turn) error {
	err := e.makePasses(t)
	if errors.Is(err, errStaleSet) {
		_, err = e.reload(t.ctx)
	}
	for _, items := range t.parts {
		for _, it := range items {
			e.withdrawStart(it)
			if err != nil && !errors.Is(err, errPoolFull) {
				it.excuse()
				// If one item is why the pass failed, the others get past it.
				it.alone = it.alone || !retry.IsDisconnection(err)
			}
		}
	}
	return err
}

func (e *Engine) makePasses(t *turn) (err error) {
	p := t.begun
	if p == nil {
		var set *route.Set // a guest has no routing, and waits for nothing
		if t.mode != forGuest {
			if set, err = e.current(t.ctx); err != nil {
				return err
			}
		}
		p = e.newPass(t, &connection{pool: e.pool, forSQL: t.handler != nil && t.handler.RunSQL != nil}, set)
	}
	defer func() { p.leave() }()
	if t.begun == nil {
		if err := p.conn.acquire(t.ctx); err != nil {
			return err
		}
		err := e.takePermits(t, p.conn.Conn)
		if t.refused = t.handler != nil && t.room == 0; err != nil || t.refused {
			return err
		}
		p.prepare()
	}
	for {
		if again, err := p.run(); err != nil || !again {
			return err
		}
		p = e.newPass(t, p.conn, p.set)
		p.prepare()
	}
}

func (e *Engine) newPass(t *turn, conn *connection, set *route.Set) *pass {
	return &pass{Engine: e, turn: t, conn: conn, set: set}
}

// prepare does all that comes before the look.
func (p *pass) prepare() {
	// Read before the look: whatever a mark says was consumed, the look then sees.
	if s := p.session.Load(); s != nil {
		p.marks = *s.marks.Load()
	}
	p.tx, p.asked = p.store.Open(p.conn.Conn), p.question()
}

// leave ends the turn's use of the connection, unless that is in the next turn's transaction.
func (p *pass) leave() {
	t := p.turn
	if t.next != nil && t.next.begun != nil {
		return
	}
	if p.conn.usable() {
		_ = p.store.Open(p.conn.Conn).Rollback(t.ctx) // a connection that fails is closed
	}
	p.returnPermits(t.ctx, p.conn, t.handler, &t.permit)
	p.conn.release()
}

// run reports whether the turn needs another pass, which may go on in the same transaction.
func (p *pass) run() (again bool, err error) {
	busy, err := p.look()
	if err != nil {
		return false, err
	}
	for _, items := range p.turn.parts {
		if !slices.Contains(busy, items[0].LockID) {
			if err := p.plan(items); err != nil {
				return false, err
			}
		}
	}
	switch {
	case len(p.runs) == 0:
		return false, p.commit()
	case p.turn.handler.Job != nil:
		return false, p.startJobs()
	case p.recordStarts():
		_, err := p.tx.Commit(p.turn.ctx, 0)
		return true, err
	}
	return p.transact()
}

// look locks the aggregates that are free, reads all that the decisions need, and returns the others.
func (p *pass) look() (busy []int64, err error) {
	answer, err := p.tx.Look(p.turn.ctx, p.asked)
	if err != nil {
		return nil, err
	}
	if p.set != nil && p.set.Generation != answer.Generation {
		return nil, errStaleSet
	}
	p.statuses = answer.Statuses
	var more []*park.Blockers
	for _, items := range p.turn.parts {
		locked := !slices.Contains(answer.Busy, items[0].LockID)
		for _, it := range items {
			if history, read := answer.Histories[it.ID]; read {
				it.history = history
			}
			it.hasParked = slices.Contains(answer.WithParked, items[0].LockID) || it.Stored() || p.statuses[it.ID] == park.Parked
			for _, entry := range it.Route.After {
				it.hasParked = it.hasParked || p.statuses[entry.ID] == park.Parked
			}
			if it.hasParked && locked && p.blockers[it] == nil && !p.statuses[it.ID].Final() && !it.onlyFinishes() {
				more = append(more, p.askBlockers(it))
			}
		}
	}
	if len(more) > 0 {
		err = p.tx.LoadBlockers(p.turn.ctx, more)
	}
	return answer.Busy, err
}

func (p *pass) question() park.Question {
	t := p.turn
	// The limit frees the locks of a frozen replica, but must not cut a handler short.
	q := park.Question{Replica: p.replica, IdleLimit: park.Timeout}
	if t.handler != nil && t.handler.Job == nil {
		q.IdleLimit = cmp.Or(t.handler.idleLimit, t.handler.Timeout+2*grace)
	}
	ask := func(id string) {
		if id != "" {
			q.IDs = append(q.IDs, id)
		}
	}
	for _, items := range t.parts {
		q.LockIDs = append(q.LockIDs, items[0].LockID)
		if slices.ContainsFunc(items, func(it *item) bool { return !it.Stored() }) {
			q.Probed = append(q.Probed, items[0].LockID)
		}
		for _, it := range items {
			if it.set != p.set && p.set != nil {
				p.route(p.set, it)
			}
			ask(it.ID)
			ask(it.Alias)
			for _, entry := range it.Route.After {
				if p.set.Handles(entry) {
					ask(entry.ID)
				}
			}
			if it.Stored() && !it.onlyFinishes() {
				q.Blockers = append(q.Blockers, p.askBlockers(it))
			}
			watched := t.handler != nil && t.mode == forGroup && (it.start != "" || p.watch.covers(it))
			if watched {
				if p.watched == nil {
					p.watched = map[*item]bool{}
				}
				p.watched[it] = true
			}
			if watched || it.Stored() || it.history.Crashes > 0 {
				q.Histories = append(q.Histories, it.ID)
			}
		}
	}
	// A parked event keeps its lock from a failure to its record: another replica would
	// find it still due, and run it once too often.
	q.Savepoint = t.room > 0 && t.handler.Job == nil && len(t.parts) == 1 && t.parts[0][0].Stamp.Seq != 0
	return q
}

func (p *pass) askBlockers(it *item) *park.Blockers {
	b := &park.Blockers{Event: &it.Event.Event, FromRow: it.scanFrom.row, FromOffset: -1}
	if offset, ok := it.scanFrom.offsets[it.partition()]; ok {
		b.FromOffset = offset
	}
	for _, entry := range decide.Unfinished(&it.Event, p.set, p.statuses) {
		b.Predecessors = append(b.Predecessors, entry.ID)
	}
	if p.blockers == nil {
		p.blockers = map[*item]*park.Blockers{}
	}
	p.blockers[it] = b
	return b
}

// commit makes the planned steps real.
func (p *pass) commit() error {
	if len(p.steps) == 0 {
		return nil
	}
	for i := range p.steps {
		p.write(&p.steps[i])
	}
	var patience time.Duration
	if len(p.runs) > 0 && p.turn.handler.Job == nil {
		patience = p.turn.handler.Timeout
	}
	woken, err := p.tx.Commit(p.turn.ctx, patience)
	if err != nil {
		return err
	}
	s := p.session.Load()
	for i := range p.steps {
		st := &p.steps[i]
		it := st.item
		it.outcome, it.err = st.outcome, st.Hold.Err
		if st.blame == retry.Snoozed {
			it.err = it.ending.err
		}
		it.ending = nil
		if st.Action == decide.Run && len(woken) > 0 {
			it.advanceScan(st)
		}
		if st.endsStarts {
			it.start = ""
		}
		p.telemetry.committed(p.turn.ctx, st)
		p.tellFailure(p.turn.ctx, st)
		if s != nil {
			s.follow(st)
		}
	}
	set := p.Engine.set.Load()
	if set == nil {
		return nil // no session has a use for them
	}
	for _, w := range woken {
		it := p.storedItem(set, w.Stored)
		at := slices.IndexFunc(p.steps, func(st step) bool { return st.item.ID == w.By })
		if by := p.steps[at].item; by.LockID == w.LockID && by.Position.Outbox == it.Position.Outbox {
			it.scanFrom, by.scanFrom = by.scanFrom, scanFrom{}
		}
		p.turn.woken = append(p.turn.woken, it)
	}
	return nil
}

// complete gives one item turns on the caller's goroutine, until it has an outcome or a
// guest's call has failed. It waits for its aggregate's lock until ctx ends.
func (e *Engine) complete(ctx context.Context, it *item, next func() (t *turn, giveBack func(), err error)) (failed, err error) {
	for tries := 1; ; tries++ {
		t, giveBack, err := next()
		if err != nil {
			return nil, err
		}
		t.parts = [][]*item{{it}}
		err = e.perform(t)
		giveBack()
		e.scheduler.push(t.woken...)
		if err != nil || t.failed != nil || it.outcome != pending {
			return t.failed, err
		}
		if !retry.Sleep(ctx, lockBackoff.Delay(tries)) {
			return nil, ctx.Err()
		}
	}
}

package consume

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/jackc/pgx/v5/pgxpool"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/retry"
)

// errStaleSet ends a pass that finds the group's handlers changed.
var errStaleSet = errors.New("the group's handlers have changed")

// pass is one transaction over the items of some lanes.
type pass struct {
	*Engine
	set   *route.Set
	marks marks
	conn  *pgxpool.Conn
	tx    *park.Tx

	// triage: it has many lanes of a handler that takes one event at a time, so it
	// parks and drops what it can, and runs nothing.
	triage bool

	statuses map[string]park.Status
	surveys  map[*item]*park.Survey

	runs    []*item // for one handler, in order
	settled []settlement
}

// settlement is an outcome that holds once the pass commits.
type settlement struct {
	item    *item
	outcome Outcome
	hold    park.Hold // if it is parked
}

func (e *Engine) newPass(set *route.Set, conn *pgxpool.Conn) *pass {
	return &pass{Engine: e, set: set, conn: conn, tx: e.store.Open(conn.Conn())}
}

// idleLimit is how long Postgres lets a pass sit idle, which frees the locks of a frozen replica.
func (e *Engine) idleLimit() time.Duration { return e.config.HandlerTimeout + 2*grace }

// advance tries to settle the items of each lane, in order, and returns the parked
// events that this woke. Items that it leaves unsettled are for a later call. An
// error means that the database is in trouble, or that ctx has ended.
func (e *Engine) advance(ctx context.Context, lanes [][]*item) (woken []*item, err error) {
	head := lanes[0][0]
	for {
		var set *route.Set
		if set, err = e.current(ctx); err != nil {
			break
		}
		err = e.withConn(ctx, head.handler, func(conn *pgxpool.Conn) (err error) {
			p := e.newPass(set, conn)
			p.triage = len(lanes) > 1 && !head.batchable()
			defer p.rollback(ctx)
			woken, err = p.run(ctx, lanes)
			if err == nil && head.failure != nil && p.conn != nil && len(p.runs) > 0 {
				// Record the failure at once and, if the event is parked, under the same lock:
				// another replica would find it still due, and run it once too often.
				woken, err = e.newPass(set, conn).run(ctx, [][]*item{{head}})
			}
			return err
		})
		if !errors.Is(err, errStaleSet) {
			break
		}
		if _, err = e.reload(ctx); err != nil {
			break
		}
	}
	if err != nil {
		// The outage may be why the handler failed, so that attempt is not spent.
		head.failure = nil
	}
	return woken, err
}

func (p *pass) run(ctx context.Context, lanes [][]*item) ([]*item, error) {
	// Read before the look: whatever a mark says was consumed, the look then sees.
	if s := p.session.Load(); s != nil {
		p.marks = *s.marks.Load()
	}
	if err := p.prepare(ctx, lanes); err != nil {
		p.rollback(ctx)
		return nil, err
	}
	if len(p.runs) == 0 {
		return p.commit(ctx)
	}
	ctx, span := p.telemetry.begin(ctx, p.runs)
	err := p.call(ctx)
	var woken []*item
	if err == nil {
		if woken, err = p.commit(ctx); !errors.Is(err, park.ErrRefused) {
			err = retry.Blameless(err)
		}
	}
	span.end(ctx, err)
	if err != nil {
		p.blame(ctx, err)
	}
	return woken, nil
}

// prepare locks, looks, and plans what happens to each item.
func (p *pass) prepare(ctx context.Context, lanes [][]*item) error {
	if len(lanes) == 1 && len(lanes[0]) == 1 {
		if admitted, err := p.admit(ctx, lanes[0][0]); admitted || err != nil {
			return err
		}
	}
	answer, err := p.look(ctx, lanes)
	if err != nil {
		return err
	}
	if err := p.survey(ctx, lanes, answer); err != nil {
		return err
	}
	for i, items := range lanes {
		if !answer.Locked[i] {
			continue
		}
		for _, it := range items {
			if len(p.runs) > 0 && it.handler != p.runs[0].handler {
				break
			}
			if it.crowded && p.surveys[it] == nil {
				break
			}
			if err := p.plan(ctx, it); err != nil {
				return err
			}
			// What was found about the rest of a crowded lane may no longer hold.
			if it.crowded {
				break
			}
		}
	}
	return nil
}

func (p *pass) look(ctx context.Context, lanes [][]*item) (answer park.Answer, err error) {
	q := park.Question{IdleLimit: p.idleLimit()}
	p.statuses = map[string]park.Status{}
	ask := func(id string) {
		if _, asked := p.statuses[id]; !asked {
			p.statuses[id], q.IDs = park.Unknown, append(q.IDs, id)
		}
	}
	for _, items := range lanes {
		q.Lanes = append(q.Lanes, items[0].Lane)
		q.Probe = append(q.Probe, slices.ContainsFunc(items, func(it *item) bool { return !it.stored() }))
		for _, it := range items {
			if it.set != p.set {
				p.direct(p.set, it)
			}
			ask(it.ID)
		}
	}
	for _, items := range lanes {
		for _, it := range items {
			for _, entry := range it.route.After {
				if _, asked := p.statuses[entry.ID]; asked || !p.set.Handles(entry) {
					continue
				}
				if p.recent.has(entry.ID) {
					p.statuses[entry.ID] = park.Handled
				} else {
					ask(entry.ID)
				}
			}
		}
		if it := items[0]; it.stored() || it.crowded {
			// It is all but sure to need one.
			q.Surveys = append(q.Surveys, p.newSurvey(it))
			q.Savepoint = it.stored() && len(lanes) == 1 && it.failure == nil
		}
	}
	if answer, err = p.tx.Look(ctx, q); err != nil {
		return answer, err
	}
	if answer.Generation != p.set.Generation {
		return answer, errStaleSet
	}
	for i, id := range q.IDs {
		p.statuses[id] = answer.Statuses[i]
	}
	return answer, nil
}

// survey finds the parked neighbours of each lane's first item, where there are any.
func (p *pass) survey(ctx context.Context, lanes [][]*item, answer park.Answer) error {
	var surveys []*park.Survey
	for i, items := range lanes {
		for _, it := range items {
			it.crowded = answer.Crowded[i] || it.stored() || p.statuses[it.ID] == park.Parked
			for _, entry := range it.route.After {
				it.crowded = it.crowded || p.statuses[entry.ID] == park.Parked
			}
		}
		it := items[0]
		if p.statuses[it.ID].Final() && !it.stored() {
			// A duplicate changes nothing, so the items behind it can be planned too.
			it.crowded = false
		}
		if it.crowded && answer.Locked[i] && p.surveys[it] == nil {
			surveys = append(surveys, p.newSurvey(it))
		}
	}
	if len(surveys) == 0 {
		return nil
	}
	return p.tx.Survey(ctx, surveys)
}

func (p *pass) newSurvey(it *item) *park.Survey {
	s := &park.Survey{Event: &it.Event, RowFloor: it.floors.row, OffsetFloor: -1}
	if offset, ok := it.floors.offsets[it.partition()]; ok {
		s.OffsetFloor = offset
	}
	for _, entry := range p.unfinished(it) {
		s.Predecessors = append(s.Predecessors, entry.ID)
	}
	if p.surveys == nil {
		p.surveys = map[*item]*park.Survey{}
	}
	p.surveys[it] = s
	return s
}

// commit makes the planned outcomes real.
func (p *pass) commit(ctx context.Context) ([]*item, error) {
	stored, err := p.tx.Commit(ctx, p.config.HandlerTimeout)
	if err != nil {
		p.rollback(ctx)
		return nil, err
	}
	for _, s := range p.settled {
		s.item.outcome, s.item.err, s.item.failure = s.outcome, s.hold.Err, nil
		p.telemetry.settled(ctx, s)
		if s.outcome == Handled {
			p.recent.add(s.item.ID)
		}
	}
	if s := p.session.Load(); s != nil {
		s.follow(p.settled)
	}
	woken := make([]*item, len(stored))
	for i, w := range stored {
		woken[i] = p.storedItem(p.set, w.Stored)
		at := slices.IndexFunc(p.runs, func(it *item) bool { return it.ID == w.By })
		if at >= 0 && p.runs[at].Lane == w.Lane && p.runs[at].Position.Outbox == woken[i].Position.Outbox {
			woken[i].floors, p.runs[at].floors = p.runs[at].floors, floors{}
		}
	}
	return woken, nil
}

// rollback undoes the pass, and forgets a connection that turns out to be lost.
func (p *pass) rollback(ctx context.Context) {
	if p.conn != nil && p.tx.Rollback(ctx) != nil {
		p.conn = nil
	}
}

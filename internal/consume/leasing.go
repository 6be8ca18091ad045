package consume

import (
	"context"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema/query"
)

const (
	// pollInterval is how soon a replica finds the queues that others have made ready.
	pollInterval = 250 * time.Millisecond
	// returnDelay is how long a queue that is done with waits for others to go back with it, unless it has a next event.
	// A busy line asks for more a little sooner, and so the same exchange does both.
	returnDelay = 150 * time.Millisecond
	// maxWant bounds the events that one statement leases for a handler.
	maxWant = 2000
)

// leasing is the one loop of a replica that leases the queues that are due, and gives all leases back.
type leasing struct {
	engine    *Engine
	replica   string
	heartbeat *heartbeat
	outage    *retry.Outage
	wake      retry.Signal
	watches   []*watch
	// lastNumber is that of the latest lease.
	lastNumber atomic.Int64

	// These belong to the loop.
	held      map[int64]*lease // by number
	returning []*lease
	returnBy  time.Time
	polledAt  time.Time
	sweeps    sweeps

	// These are what the other goroutines leave for it.
	mu             sync.Mutex
	accepted, done []*lease
	news           []intake.News
}

func newLeasing(e *Engine, replica string, lines []*line, h *heartbeat) *leasing {
	ls := &leasing{engine: e, replica: replica, heartbeat: h, outage: e.telemetry.Outage("leasing queues"), wake: retry.NewSignal(), held: map[int64]*lease{}}
	for _, l := range lines {
		ls.watches = append(ls.watches, &watch{line: l, since: longAgo})
	}
	return ls
}

// expect takes intake's news.
func (ls *leasing) expect(news intake.News) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	ls.news = append(ls.news, news)
	ls.wake.Wake()
}

// giveBack takes a lease that is done with.
func (ls *leasing) giveBack(l *lease) {
	ls.mu.Lock()
	defer ls.mu.Unlock()
	if !l.kept {
		ls.done = append(ls.done, l)
	}
	ls.wake.Wake()
}

// run loops until ctx ends. An exchange that is under way then has until workCtx ends.
func (ls *leasing) run(ctx, workCtx context.Context) {
	for failures := 0; ctx.Err() == nil; {
		wait, err := ls.step(workCtx)
		ls.outage.Observe(ctx, err)
		if err == nil {
			failures = 0
			ls.wake.Wait(ctx, wait)
			continue
		}
		failures++
		ls.sweeps.trouble()
		retry.Sleep(ctx, retry.Server.Delay(failures))
	}
}

// step makes an exchange with Postgres if there is a reason to, and says how long until the next may be due.
func (ls *leasing) step(ctx context.Context) (wait time.Duration, err error) {
	now := time.Now()
	ls.collect(now)
	if err := ls.expire(ctx); err != nil {
		return 0, err
	}
	if ls.sweeps.due(now) {
		// A sweep leases nothing, so its success alone must not end an outage. The step goes on.
		if err := ls.sweep(ctx); err != nil {
			return 0, err
		}
		now = time.Now()
	}

	var wants []inboxdb.Want
	next, hungry := ls.polledAt.Add(pollInterval), false
	for _, w := range ls.watches {
		room := w.line.Room()
		hungry = hungry || room.Events > 0 && w.active(now)
		want, wantAt := w.want(now, room, suspects.free(now))
		switch {
		case want.Events > 0 && !ls.heartbeat.cutOff():
			want.Suspect = want.Suspect && suspects.take(ls, now)
			want.FirstNumber = ls.lastNumber.Add(int64(want.Events)) - int64(want.Events) + 1
			wants = append(wants, want)
		case wantAt.After(now) && wantAt.Before(next):
			next = wantAt
		}
	}
	if len(ls.returning) > 0 && ls.returnBy.Before(next) {
		next = ls.returnBy
	}
	hasNext := slices.ContainsFunc(ls.returning, (*lease).hasNext)
	returnNow := hungry && hasNext
	if len(wants) == 0 && !returnNow && next.After(now) {
		return next.Sub(now), nil
	}
	_, err = ls.exchange(ctx, wants, hasNext || !ls.returnBy.After(now))
	return 0, err
}

// collect takes in what the other goroutines have left for the loop.
func (ls *leasing) collect(now time.Time) {
	ls.mu.Lock()
	accepted, done, news := ls.accepted, ls.done, ls.news
	ls.accepted, ls.done, ls.news = nil, nil, nil
	ls.mu.Unlock()

	for _, l := range accepted {
		ls.held[l.Number] = l
	}
	if slices.ContainsFunc(done, func(l *lease) bool { return l.inDoubt }) {
		ls.sweeps.trouble()
	}
	if len(ls.returning) == 0 {
		ls.returnBy = now.Add(returnDelay)
	}
	ls.returning = append(ls.returning, done...)
	for _, n := range news {
		for _, l := range ls.held {
			l.grown = l.grown || n.Queues[l.QueueID]
		}
	}
	for _, w := range ls.watches {
		w.note(now, news, accepted, ls.returning)
	}
}

// exchange gives back the queues that are done with if it is told to, leases more, and learns when
// the next are due. It returns how long Postgres took to find that out.
func (ls *leasing) exchange(ctx context.Context, wants []inboxdb.Want, giveBack bool) (time.Duration, error) {
	x := inboxdb.Exchange{Replica: ls.replica, Wants: wants}
	var returned []*lease
	if giveBack {
		returned = ls.returning
	}
	for _, l := range returned {
		x.Returns = append(x.Returns, l.giveBack())
	}
	for _, w := range ls.watches {
		x.Watches = append(x.Watches, inboxdb.Watch{Handler: w.line.name, Since: w.since})
	}
	ls.polledAt = time.Now()
	result, err := ls.engine.store.Exchange(ctx, x)
	if err != nil {
		suspects.update(ls, nil, nil)
		ls.excuse()
		return 0, err
	}

	now := time.Now()
	ls.returning = ls.returning[len(returned):]
	leases := map[string][]*lease{}
	for _, leased := range result.Leases {
		l := &lease{Lease: leased, leasedAt: now}
		ls.held[l.Number] = l
		if l.Left() == 0 {
			ls.giveBack(l)
		} else {
			leases[l.Handler] = append(leases[l.Handler], l)
		}
	}
	suspects.update(ls, returned, result.Leases)
	for i, w := range ls.watches {
		asked := slices.ContainsFunc(wants, func(want inboxdb.Want) bool { return want.Handler == w.line.name })
		got := leases[w.line.name]
		w.learn(now, result.Due[i], got, asked)
		w.line.Push(got...)
	}
	for _, l := range returned {
		delete(ls.held, l.Number)
		l.report(ctx, ls.engine.telemetry, result.Recorded)
	}
	return result.Due[len(result.Due)-1].Took, nil
}

// excuse is for failures that cannot be recorded. A pool that is only busy excuses nobody: the handlers may be why.
func (ls *leasing) excuse() {
	if query.PoolIsFull(ls.engine.pool) {
		return
	}
	for _, l := range ls.returning {
		l.excuse()
	}
}

// leave gives back all that the replica holds, but for the leases of jobs that are still running.
// If that fails, they run out by themselves.
func (ls *leasing) leave(ctx context.Context, running []inboxdb.Leased) {
	ls.collect(time.Now())
	_ = ls.engine.leave(ctx, ls.replica, ls.returning, running)
	suspects.update(ls, ls.returning, nil)
}

// leave ends a replica, whose leases are done with or running.
func (e *Engine) leave(ctx context.Context, replica string, done []*lease, running []inboxdb.Leased) error {
	ctx, cancel := retry.Outlasting(ctx, execute.Grace/2)
	defer cancel()
	var returns []inboxdb.Return
	for _, l := range done {
		returns = append(returns, l.giveBack())
	}
	recorded, err := e.store.Leave(ctx, replica, returns, running)
	for _, l := range done {
		l.report(ctx, e.telemetry, recorded)
	}
	return err
}

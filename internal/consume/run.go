package consume

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/kazmaps/eventkit/envelope"
	"github.com/kazmaps/eventkit/internal/consume/dispatch"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/intake"
	"github.com/kazmaps/eventkit/internal/consume/route"
	"github.com/kazmaps/eventkit/internal/consume/telemetry"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/schema"
)

const pruneInterval = time.Minute

// Broker is inbox.Broker.
type Broker = intake.Broker

// replica is one call of Run.
type replica struct {
	engine    *Engine
	broker    Broker         // nil when only webhooks feed the group
	reader    *intake.Reader // nil then too
	lines     []*line
	heartbeat *heartbeat
	leasing   *leasing

	reviewing *retry.Outage

	// stopping is done once nothing new starts. fail ends Run with an error.
	stopping context.Context
	fail     context.CancelCauseFunc
}

// fatalError is the cause with which a replica fails.
type fatalError struct{ error }

// Run consumes until ctx ends. It returns an error only for what waiting cannot mend.
func (e *Engine) Run(ctx context.Context, broker Broker) error {
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	r, err := e.start(ctx, broker, func(err error) { cancel(&fatalError{err}) })
	if err != nil {
		return err
	}
	defer e.running.Store(nil)
	r.run(ctx)
	if fatal, failed := errors.AsType[*fatalError](context.Cause(ctx)); failed {
		return fatal.error
	}
	return nil
}

// start makes the engine's one running replica.
func (e *Engine) start(ctx context.Context, broker Broker, fail context.CancelCauseFunc) (*replica, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if err := e.usable(); err != nil {
		return nil, err
	}
	if e.running.Load() != nil {
		return nil, errors.New("the consumer is already running")
	}
	r := &replica{
		engine: e, broker: broker, stopping: ctx, fail: fail,
		lines:     append([]*line{e.lines.unrouted()}, e.lines.all()...),
		reviewing: e.telemetry.Outage("looking at blocked events"),
	}
	me := inboxdb.Replica{ID: envelope.NewID()}
	for _, l := range e.lines.all() {
		me.Handlers = append(me.Handlers, l.name)
	}
	r.heartbeat = e.newHeartbeat(me)
	r.leasing = newLeasing(e, me.ID, r.lines, r.heartbeat)
	if broker != nil {
		var err error
		r.reader, err = e.intake.NewReader(broker, e.tracker, intake.Replica{
			CutOff: r.heartbeat.cutOff, Held: r.held, Accept: r.leasing.accept, AbsentAfter: e.config.AbsentAfter,
		})
		if err != nil {
			return nil, err
		}
	}
	e.handlers.Forget()
	e.running.Store(r)
	return r, nil
}

func (r *replica) held(key route.Key) bool {
	paused, outage := r.engine.lines.holds(key)
	return paused || outage
}

// run has the three stages of a stop. When ctx ends, nothing new starts. StopTimeout later, the
// handlers are cancelled. A little after that, so are our own last writes.
func (r *replica) run(ctx context.Context) {
	e := r.engine
	callCtx, cancelCalls := retry.Outlasting(ctx, e.config.StopTimeout)
	defer cancelCalls()
	workCtx, cancelWork := retry.Outlasting(callCtx, 3*execute.Grace)
	defer cancelWork()

	shared, leaveShared, err := e.joinShared(r.lines)
	defer leaveShared()
	if err != nil {
		r.fail(err)
		return
	}
	defer r.heartbeat.close()
	defer e.watchAbandoned(ctx)() // registering too can wait for their locks
	if !r.register(ctx) {
		r.leasing.leave(workCtx, nil)
		return
	}
	defer e.telemetry.Observe(ctx, r.gauges())()

	// These two last until the calls are over: the group must know that we live, and gets our queues back.
	drainCtx, drained := context.WithCancel(workCtx)
	var loops sync.WaitGroup
	closeLines := r.openLines(execute.Contexts{Call: callCtx, Work: workCtx}, shared)
	loops.Go(func() { r.heartbeat.run(drainCtx) })
	loops.Go(func() { r.leasing.run(drainCtx, workCtx) })
	for _, loop := range []func(context.Context){r.review, r.copyDeadLetters, r.prune, r.exportStatus} {
		loops.Go(func() { loop(ctx) })
	}
	if r.reader != nil {
		loops.Go(func() {
			// After a migration, one batch of records could meet more blocked events than its transaction has time for.
			r.reviewing.Observe(ctx, e.intake.Review(ctx))
			if err := r.reader.Run(ctx); err != nil {
				r.fail(err)
			}
		})
	}

	<-ctx.Done()
	closeLines()
	drained()
	loops.Wait()
	r.leasing.leave(workCtx, r.heartbeat.executor.JobEvents())
	listenCtx, cancel := context.WithTimeout(workCtx, execute.Grace)
	defer cancel()
	e.telemetry.AwaitListeners(listenCtx)
}

// register registers the handlers, and makes the first heartbeat, which tells of pauses. It reports false if ctx ends first.
func (r *replica) register(ctx context.Context) bool {
	return retry.Persist(ctx, r.heartbeat.outage, func() error {
		_, err := r.engine.handlers.Current(ctx)
		if schema.Unusable(err) {
			r.fail(err)
		}
		if err != nil {
			return err
		}
		return r.heartbeat.beat(ctx)
	})
}

// openLines has the dispatcher give the lines' leases to workers. What it returns waits for the last of them.
func (r *replica) openLines(ctx execute.Contexts, shared sharedSlots) (closeLines func()) {
	for _, l := range r.lines {
		l.Open(dispatch.Service[*lease]{
			Shared: shared[l], GiveBack: r.leasing.giveBack,
			NewWorker: func() dispatch.Worker[*lease] { return r.engine.newWorker(ctx, l, r.heartbeat.executor) },
		})
	}
	// While it is open it counts as an idle handler, so transactions that hang leave a connection for Complete.
	completes := r.engine.lines.connections
	hasJobs := slices.ContainsFunc(r.lines, func(l *line) bool { return l.handler.Job != nil })
	if hasJobs {
		completes.Open(dispatch.Service[*lease]{})
	}
	return func() {
		for _, l := range r.lines {
			l.Stop()
		}
		for _, l := range r.lines {
			l.Close()
		}
		if hasJobs {
			completes.Close()
		}
	}
}

func (r *replica) gauges() telemetry.Gauges {
	g := telemetry.Gauges{Holds: r.engine.lines.holds, RunningJobs: r.heartbeat.executor.JobCount, Census: r.engine.store.Census}
	for _, l := range r.engine.lines.all() {
		g.Handlers = append(g.Handlers, l.handler.Key)
	}
	return g
}

// every runs a chore at once, and then after each interval or wake-up. While Postgres is
// away it leaves the tries to the heartbeat, which backs off for them all.
func (r *replica) every(ctx context.Context, interval time.Duration, wake retry.Signal, chore func()) {
	for alive := true; alive; alive = wake.Wait(ctx, interval) {
		if r.heartbeat.outage.Err() == nil {
			chore()
		}
	}
}

func (r *replica) review(ctx context.Context) {
	r.every(ctx, intake.ReviewInterval, nil, func() { r.reviewing.Observe(ctx, r.engine.intake.Review(ctx)) })
}

func (r *replica) prune(ctx context.Context) {
	e := r.engine
	pruning := e.telemetry.Outage("pruning old claims")
	r.every(ctx, min(pruneInterval, max(e.config.Retention, time.Second)), nil, func() {
		pruning.Observe(ctx, e.store.Prune(ctx, e.config.Retention))
	})
}

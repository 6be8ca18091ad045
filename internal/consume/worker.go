package consume

import (
	"errors"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/internal/consume/dispatch"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/gate"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// maxSetbacks is how often in a row an event is tried again at once after it has lost a conflict or
// a deadlock. Then its failure is recorded, which spends no attempt either but shows it to operators.
const maxSetbacks = 3

// worker runs one handler's tasks on one goroutine.
type worker struct {
	engine   *Engine
	ctx      execute.Contexts
	line     *line
	executor *execute.Executor
	session  *execute.Session

	// These are for tests: no pause, outage or rate applies, and rehearse is as in execute.Call.
	ungated, rehearse bool
}

func (e *Engine) newWorker(ctx execute.Contexts, l *line, x *execute.Executor) *worker {
	return &worker{engine: e, ctx: ctx, line: l, executor: x, session: x.NewSession()}
}

func (w *worker) Close() { w.session.Close(w.ctx.Work) }

// Run runs a task. If Postgres does not let it, its leases go back after a pause.
func (w *worker) Run(task dispatch.Task[*lease]) {
	err := w.run(task)
	if err == nil {
		return
	}
	w.Close()
	for _, part := range task.Parts {
		part.Lease.end()
	}
	w.engine.recording.Observe(w.ctx.Call, err)
	retry.Sleep(w.ctx.Call, setbackBackoff.Delay(2))
}

// run reads the task's events, gets a permit, calls the handler, and moves each lease on.
func (w *worker) run(task dispatch.Task[*lease]) error {
	events, err := w.prepare(task)
	if err != nil || len(events) == 0 {
		return err
	}
	call := execute.Call{
		Handler: w.line.handler, Rehearse: w.rehearse,
		Deliveries: make([]handler.Delivery, len(events)), Leased: make([]inboxdb.Leased, len(events)),
	}
	for i := range events {
		call.Deliveries[i], call.Leased[i] = events[i].delivery, events[i].leased
	}

	var permit *gate.Permit
	if !w.ungated {
		if permit, err = w.enter(); permit == nil {
			return err // the leases wait in their line
		}
		call.InTime = permit.InTime
		call.Chain = task.More && permit.Plain() && w.engine.lines.chains
	}
	outcomes, err := w.call(call)
	if err != nil {
		return err
	}

	events = events[:len(outcomes)]
	failures := failuresOf(w.line.handler, events, outcomes)
	if permit != nil {
		w.tellGate(permit, failures)
	}
	for i, e := range events {
		w.conclude(e, failures[i])
	}
	return nil
}

func (w *worker) enter() (*gate.Permit, error) {
	if w.line.gateState().Outage {
		w.Close() // asking for the probe takes a connection
	}
	return w.line.gate.Enter(w.ctx.Work, w.line.handler.Key)
}

func (w *worker) call(c execute.Call) ([]execute.Outcome, error) {
	if c.Handler.Job != nil {
		return w.executor.RunJob(w.ctx, c), nil
	}
	return w.session.Transact(w.ctx, c)
}

// tellGate says what the call has shown of the handler's dependency. An event that is unavailable
// all by itself gets the blame instead. If Postgres does not take the news, the next call has it again.
func (w *worker) tellGate(permit *gate.Permit, failures []*failure) {
	ctx := w.ctx.Work
	if slices.Contains(failures, nil) {
		_ = permit.Succeeded(ctx)
	}
	nextProbe := time.Duration(0)
	for _, f := range failures {
		if f == nil || f.Together {
			continue
		}
		if f.Blame == retry.Dependency {
			if alone, _ := permit.Unavailable(ctx, f.event, f.unavailableAt, f.Err); alone {
				f.Blame = retry.Handler
			}
		}
		if f.Blame == retry.Handler {
			nextProbe = retry.Probes.Initial
		}
	}
	_ = permit.Inconclusive(ctx, nextProbe)
}

// conclude moves an event's lease on. f is nil if the event is finished.
func (w *worker) conclude(e prepared, f *failure) {
	l := e.lease
	switch {
	case f == nil:
		l.advance()
		w.engine.telemetry.Handled(w.ctx.Work, w.line.handler.Key, e.delivery)
		w.engine.recording.Observe(w.ctx.Work, nil)
	case errors.Is(f.Err, execute.ErrTooLate), errors.Is(f.Err, execute.ErrRehearsed):
		// It is called again at once.
	case errors.Is(f.Err, inboxdb.ErrLeaseLost) && !f.MayStand:
		l.refused = append(l.refused, e.leased.EventID)
		l.end()
	case f.Blame == retry.Stop:
		l.kept = f.StillRunning
		l.end()
	case f.Together && f.Blame == retry.Database && f.Lost:
		// The commit may have gone through. A new lease shows what is left.
		l.end()
	case f.Together && !f.MayStand:
		// Only an event that fails by itself spends an attempt.
		l.alone++
	case f.Blame == retry.Database && !f.Lost && l.setbacks+1 < maxSetbacks && w.line.handler.Job == nil:
		l.setbacks++
	default:
		l.failures = append(l.failures, *f)
		l.end()
	}
}

package execute

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/kazmaps/eventkit/internal/consume/admit"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// job is a call that holds no connection.
type job struct {
	x    *Executor
	call Call
	// leaseCtx ends when the lease can no longer be counted on.
	leaseCtx context.Context
	lose     context.CancelFunc

	completing sync.Mutex
	completed  atomic.Bool
	over       atomic.Bool // its call has returned, or was abandoned

	mu    sync.Mutex
	steps map[string]bool // the names that this call has used
	// Each of these fails the job even if it then returns nil.
	repeatedStep, failedComplete error
}

// RunJob calls a job, and finishes the events for which it has succeeded. It waits for the job
// however long that ignores its context, and gives up only once ctx.Call has ended.
func (x *Executor) RunJob(ctx Contexts, c Call) []Outcome {
	j := &job{x: x, call: c}
	j.leaseCtx, j.lose = context.WithCancel(ctx.Work)
	defer j.lose()
	x.jobs.add(j)

	callCtx, cancel := context.WithCancelCause(ctx.Call)
	defer cancel(nil)
	defer context.AfterFunc(j.leaseCtx, func() { cancel(inboxdb.ErrLeaseLost) })()
	callCtx, span := x.Telemetry.Begin(callCtx, c.Handler.Key, c.Deliveries)
	result, abandoned := j.run(callCtx, ctx.Call)
	if c.Rehearse && result.Err == nil && !j.completed.Load() {
		result, abandoned = j.run(callCtx, ctx.Call)
	}
	j.over.Store(true)

	if j.completed.Load() {
		if result.Err != nil {
			cause := slog.String("error", retry.Cause(result.Err.Error(), c.Deliveries[0].Record.Value))
			x.Telemetry.Log(callCtx, slog.LevelWarn, "inbox: job failed after Complete; its event stays handled", c.Deliveries[0].Envelope, cause)
		}
		x.jobs.remove(j)
		span.End(ctx.Work, nil, retry.Nobody)
		return []Outcome{{}}
	}
	whole, outcomes := j.outcomes(result)
	span.End(ctx.Work, whole.Err, whole.Blame)
	if abandoned {
		return repeat(Outcome{Blame: retry.Stop, Err: result.Err, StillRunning: true}, len(c.Leased))
	}
	x.jobs.remove(j)
	x.finishSuccesses(ctx.Work, c, outcomes)
	return outcomes
}

func (j *job) run(ctx, giveUp context.Context) (result retry.Call, abandoned bool) {
	c := j.call
	j.mu.Lock()
	j.steps = nil
	j.mu.Unlock()
	call := j.x.wrap(c, c.Deliveries, j, func(ctx context.Context) error { return c.Handler.Job(ctx, c.Deliveries) })
	return j.x.invoke(ctx, invocation{timeout: c.Handler.Timeout, giveUp: giveUp, body: func(ctx context.Context) error {
		if err := call(ctx); err != nil {
			return err
		}
		j.mu.Lock()
		defer j.mu.Unlock()
		return errors.Join(j.repeatedStep, j.failedComplete)
	}})
}

// outcomes returns that of the whole call, and that of each event.
func (j *job) outcomes(result retry.Call) (whole Outcome, each []Outcome) {
	judge := func(err error) Outcome {
		c := result
		c.Err = err
		// A job has no connection of ours, so only our own trouble tells that a lost one is our server's.
		c.Lost = c.Stalled && retry.IsDisconnection(err)
		return outcomeOf(c)
	}
	events := j.call.Leased
	named, isNamed := errors.AsType[handler.EventErrors](result.Err)
	if !isNamed {
		whole = judge(result.Err)
		return whole, repeat(whole, len(events))
	}

	byEvent := maps.Clone(named.ByEvent)
	for _, e := range events {
		o := judge(byEvent[e.EventID])
		delete(byEvent, e.EventID)
		each = append(each, o)
		if whole.Err == nil {
			whole = o
		}
	}
	maps.DeleteFunc(byEvent, func(_ string, err error) bool { return err == nil })
	if len(byEvent) > 0 {
		// The event that was meant would count as handled.
		stranger := slices.Min(slices.Collect(maps.Keys(byEvent)))
		whole = judge(fmt.Errorf("BatchErrors names %q, which is the id of no event of the batch: %s", stranger, byEvent[stranger].Error()))
		return whole, repeat(whole, len(events))
	}
	return whole, each
}

// finished is the result of the statement that jobs which end together share.
type finished struct {
	ids map[string]bool
	err error
}

// finishSuccesses finishes the events whose outcome is a success, and changes that of any which it cannot.
func (x *Executor) finishSuccesses(ctx context.Context, c Call, outcomes []Outcome) {
	var events []inboxdb.Leased
	for i, o := range outcomes {
		if o.Blame == retry.Nobody {
			events = append(events, c.Leased[i])
		}
	}
	if len(events) == 0 {
		return
	}
	done := x.finish(ctx, events)
	for i, o := range outcomes {
		if o.Blame == retry.Nobody && !done[c.Leased[i].EventID] {
			outcomes[i] = Outcome{Blame: retry.Stop, Err: inboxdb.ErrLeaseLost}
			x.Telemetry.Log(ctx, slog.LevelWarn, "inbox: job has lost its lease, and records nothing", c.Deliveries[i].Envelope)
		}
	}
}

// finish tries until Postgres has answered, which spares the job's work, or ctx has ended.
func (x *Executor) finish(ctx context.Context, events []inboxdb.Leased) map[string]bool {
	for failures := 1; ; failures++ {
		result, _ := x.finishes.Do(events, func(all []inboxdb.Leased) finished {
			ids, err := x.Store.Finish(ctx, x.Replica, all, admit.Handled)
			x.Recording.Observe(ctx, err)
			result := finished{ids: make(map[string]bool, len(ids)), err: err}
			for _, id := range ids {
				result.ids[id] = true
			}
			return result
		})
		if result.err == nil || !retry.Sleep(ctx, retry.Server.Delay(failures)) {
			return result.ids
		}
	}
}

package consume

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/consume/park"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	maxStepBytes = 1 << 20
	// A step's name may be any bytes, since it is often made of the event's data.
	maxStepName = 255
)

var errNoJob = retry.Permanent(errors.New("the context is not that of a job: call it from a handler given to HandleJob, with that handler's context"))

func jobOf(ctx context.Context) (*job, error) {
	info, _ := ctx.Value(callKey{}).(callInfo)
	switch j := info.job; {
	case j == nil:
		return nil, errNoJob
	case j.completed.Load():
		return nil, errors.New("the job is complete: Complete must come last")
	case j.over.Load():
		return nil, errors.New("the job's handler has returned or timed out")
	case j.leaseCtx.Err() != nil:
		return nil, retry.Blameless(park.ErrLeaseLost)
	default:
		return j, nil
	}
}

// Step returns the stored result of the job's step, after running do if there is none.
func Step(ctx context.Context, name string, do func(context.Context) ([]byte, error)) ([]byte, error) {
	j, err := jobOf(ctx)
	if err != nil {
		return nil, err
	}
	if name == "" || len(name) > maxStepName {
		return nil, retry.Permanent(fmt.Errorf("the name has %d bytes, want 1 to %d", len(name), maxStepName))
	}
	store := j.engine.store
	result, err := j.persist(ctx, func(ctx context.Context) ([]byte, error) { return store.LoadStep(ctx, j.lease(), name) })
	if result != nil || err != nil {
		return result, err
	}
	stepCtx, end := j.engine.telemetry.beginStep(ctx, &j.item, name)
	result, err = do(stepCtx)
	if end(err); err != nil {
		return nil, err
	}
	if len(result) > maxStepBytes {
		return nil, retry.Permanent(fmt.Errorf("the result has %d bytes as JSON, want at most %d: store it elsewhere, and return its address", len(result), maxStepBytes))
	}
	// The work is done, so its result is stored even if the job has been cancelled meanwhile.
	return j.persist(j.leaseCtx, func(ctx context.Context) ([]byte, error) { return store.StoreStep(ctx, j.lease(), name, result) })
}

// persist tries a statement under the lease until it works, the lease is lost, or ctx ends.
func (j *job) persist(ctx context.Context, try func(context.Context) ([]byte, error)) ([]byte, error) {
	for failures := 1; ; failures++ {
		result, err := try(ctx)
		switch {
		case errors.Is(err, park.ErrLeaseLost):
			j.lose()
			return nil, retry.Blameless(err)
		case err != nil && failures == 1 && ctx.Err() != nil && j.leaseCtx.Err() == nil:
			return nil, err // the handler's own context had ended
		}
		if !j.over.Load() {
			j.engine.noteWrite(ctx, j.item.Lease, err)
		}
		if err == nil || j.over.Load() || !retry.Sleep(ctx, retry.Server.Delay(failures)) {
			return result, retry.Blameless(err)
		}
	}
}

// Complete finishes the job's event, in one transaction with write.
func Complete(ctx context.Context, write func(pgx.Tx) error) error {
	j, err := jobOf(ctx)
	switch {
	case err != nil:
		return err
	case write == nil:
		return retry.Permanent(errors.New("write is nil"))
	case !j.completing.TryLock():
		return errors.New("the job has another call of Complete under way")
	}
	defer j.completing.Unlock()
	e, it := j.engine, j.item
	it.endSuspect, it.Route.After = nil, nil
	// Its transaction keeps the aggregate locked past the lease, so it may not idle for longer.
	h := &Handler{Handler: it.handler.Handler, Limits: Limits{Timeout: it.handler.Timeout}, idleLimit: park.LeaseTime}
	h.Run = func(_ context.Context, tx pgx.Tx, _ []Delivery) error {
		if err := write(tx); err != nil {
			return err
		}
		return retry.Blameless(context.Cause(j.leaseCtx))
	}
	it.handler = h
	var failed error
	// A refused claim is tried again here, which spares the job's work.
	_, _ = j.persist(ctx, func(ctx context.Context) ([]byte, error) {
		failed, err = e.complete(ctx, &it, func() (*turn, func(), error) {
			giveBack, err := e.scheduler.borrow(ctx, e.scheduler.guests)
			return &turn{ctx: j.turn.ctx, callCtx: ctx, startCtx: ctx, handler: h, room: 1, mode: forGuest}, giveBack, err
		})
		if errors.Is(err, park.ErrUnrecorded) {
			return nil, err
		}
		return nil, nil
	})
	switch {
	case failed != nil && ctx.Err() != nil && !retry.IsPermanent(failed):
		return fmt.Errorf("%w: %s", ctx.Err(), failed.Error()) // the job's time is up, which is no outage
	case failed != nil:
		return failed
	case err != nil && ctx.Err() != nil:
		return ctx.Err()
	case err != nil:
		return retry.Blameless(err)
	case it.outcome == stale:
		j.lose()
		return retry.Blameless(park.ErrLeaseLost)
	}
	j.completed.Store(true)
	j.expiry.Stop()
	return nil
}

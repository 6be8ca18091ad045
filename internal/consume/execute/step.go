package execute

import (
	"context"
	"errors"
	"fmt"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

const (
	maxStepBytes = 1 << 20
	// A step's name may be any bytes, since it is often made of the event's data.
	maxStepName = 255
)

var (
	errNoJob    = retry.Permanent(errors.New("the context is not that of a job: call it from a handler given to HandleJob, with that handler's context"))
	errBatchJob = retry.Permanent(errors.New("the context is that of a batch, which has no single event: use HandleJob"))
)

func jobOf(ctx context.Context) (*job, error) {
	info, _ := ctx.Value(callKey{}).(callInfo)
	switch j := info.job; {
	case j == nil:
		return nil, errNoJob
	case j.call.Handler.BatchSize > 0:
		return nil, errBatchJob
	case j.completed.Load():
		return nil, errors.New("the job is complete: Complete must come last")
	case j.over.Load():
		return nil, errors.New("the job's handler has returned")
	case j.leaseCtx.Err() != nil:
		return nil, retry.Blameless(inboxdb.ErrLeaseLost)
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
	if err := j.beginStep(name); err != nil {
		return nil, err
	}
	result, err := j.step(ctx, name, do)
	if err != nil {
		j.forgetStep(name) // so the job may try it again
	}
	return result, err
}

// beginStep refuses a name that this call has used. The second step would get the first one's
// result, and never run.
func (j *job) beginStep(name string) error {
	j.mu.Lock()
	defer j.mu.Unlock()
	if j.steps[name] {
		j.repeatedStep = retry.Permanent(fmt.Errorf("step %q is used twice in one call: in a loop, make each item a part of its name", name))
		return j.repeatedStep
	}
	if j.steps == nil {
		j.steps = map[string]bool{}
	}
	j.steps[name] = true
	return nil
}

func (j *job) forgetStep(name string) {
	j.mu.Lock()
	defer j.mu.Unlock()
	delete(j.steps, name)
}

func (j *job) step(ctx context.Context, name string, do func(context.Context) ([]byte, error)) (result []byte, err error) {
	x, event := j.x, j.call.Leased[0]
	err = j.persist(ctx, func(ctx context.Context) (err error) {
		result, err = x.Store.LoadStep(ctx, x.Replica, event, name)
		return err
	})
	if result != nil || err != nil {
		return result, err
	}

	stepCtx, end := x.Telemetry.BeginStep(ctx, j.call.Deliveries[0], name)
	fresh, err := do(stepCtx)
	end(err)
	if err != nil {
		return nil, err
	}
	if len(fresh) > maxStepBytes {
		return nil, retry.Permanent(fmt.Errorf("the result has %d bytes as JSON, want at most %d: store it elsewhere, and return its address", len(fresh), maxStepBytes))
	}
	// The work is done, so its result is stored even if the job has been cancelled meanwhile.
	err = j.persist(j.leaseCtx, func(ctx context.Context) (err error) {
		result, err = x.Store.StoreStep(ctx, x.Replica, event, name, fresh)
		return err
	})
	return result, err
}

// persist tries a write under the lease until it works, the lease is lost, or ctx ends.
func (j *job) persist(ctx context.Context, try func(context.Context) error) error {
	for failures := 1; ; failures++ {
		err := try(ctx)
		switch {
		case errors.Is(err, inboxdb.ErrLeaseLost):
			j.lose()
			return retry.Blameless(err)
		case err != nil && failures == 1 && ctx.Err() != nil && j.leaseCtx.Err() == nil:
			return err // the handler's own context had ended
		}
		j.x.Recording.Observe(ctx, err)
		if err == nil || j.over.Load() || !retry.Sleep(ctx, retry.Server.Delay(failures)) {
			return retry.Blameless(err)
		}
	}
}

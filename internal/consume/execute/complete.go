package execute

import (
	"context"
	"errors"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/internal/inboxdb"
	"github.com/kazmaps/eventkit/internal/retry"
)

// Complete finishes the job's event, in one transaction with write.
func Complete(ctx context.Context, write func(pgx.Tx) error) error {
	j, err := jobOf(ctx)
	if err != nil {
		return err
	}
	if !j.completing.TryLock() {
		return errors.New("the job has another call of Complete under way")
	}
	defer j.completing.Unlock()

	err = j.complete(ctx, write)
	j.mu.Lock()
	defer j.mu.Unlock()
	j.failedComplete = nil
	if err != nil {
		j.failedComplete = fmt.Errorf("the job returned nil, but its Complete had failed: %w", err)
	}
	return err
}

func (j *job) complete(ctx context.Context, write func(pgx.Tx) error) error {
	j.mu.Lock()
	repeatedStep := j.repeatedStep
	j.mu.Unlock()
	switch {
	case write == nil:
		return retry.Permanent(errors.New("write is nil"))
	case repeatedStep != nil:
		return repeatedStep
	}

	// What Postgres refuses whatever write does is tried again here, which spares the job's work.
	var outcome Outcome
	err := j.persist(ctx, func(ctx context.Context) (err error) {
		outcome, err = j.tryComplete(ctx, write)
		return err
	})
	switch {
	case err == nil && outcome.Blame == retry.Nobody:
		j.completed.Store(true)
		return nil
	case outcome.Blame == retry.Fatal:
		return retry.Permanent(outcome.Err)
	case ctx.Err() != nil:
		// The job's time is up, which is no outage.
		return fmt.Errorf("%w: %s", ctx.Err(), errors.Join(err, outcome.Err).Error())
	case err != nil:
		return err
	case outcome.Blame == retry.Stop, outcome.Blame == retry.Database:
		return retry.Blameless(outcome.Err)
	}
	return outcome.Err
}

func (j *job) tryComplete(ctx context.Context, write func(pgx.Tx) error) (Outcome, error) {
	x, timeout := j.x, j.call.Handler.Timeout
	giveBack, err := x.Borrow(ctx)
	if err != nil {
		return Outcome{}, err
	}
	defer giveBack()
	s := x.NewSession()
	if err := s.begin(ctx, j.call.Handler); err != nil {
		return Outcome{}, err
	}
	result := s.call(ctx, timeout, func(g *guard) body {
		return func(context.Context) error { return write(g.pgxTx()) }
	})
	// Once the commit is on its way, only its answer tells whether the event is finished.
	result, trouble := s.end(context.WithoutCancel(ctx), result, x.Store.Finishing(x.Replica, j.call.Leased), inboxdb.JobLeaseTime, false)
	switch {
	case errors.Is(trouble, inboxdb.ErrUnrecorded):
		return Outcome{}, trouble
	case errors.Is(result.Err, inboxdb.ErrLeaseLost):
		return Outcome{}, result.Err
	}
	return outcomeOf(result), nil
}

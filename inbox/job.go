package inbox

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume/execute"
	"github.com/kazmaps/eventkit/internal/consume/handler"
	"github.com/kazmaps/eventkit/internal/retry"
	"github.com/kazmaps/eventkit/internal/wire/payload"
)

// HandleJob is [Handle] for work that calls other systems or takes minutes. h holds no
// transaction and no connection while it runs, and returning nil finishes the event.
// By default a call may take 10 minutes, and a replica makes 25 at once.
//
// A job holds back its aggregate's later events, and retries, dies and is replayed as any
// event does. It runs at least once: if its replica dies, another takes it over within
// 30 s. Use [Step] so that finished parts are not repeated, and [Complete] for writes
// that must happen once.
//
// h must return when its context ends. That happens at its timeout, at a stop, and before
// another replica may start the same job. Until it returns, its aggregate waits.
func HandleJob[T event.Payload](c *Consumer, h func(context.Context, event.Event[T]) error, opts ...Option) {
	c.register(typed[T](h == nil, opts, func(r *handler.Handler) {
		r.Job = func(ctx context.Context, ds []handler.Delivery) error { return h(ctx, eventOf[T](ds[0])) }
	}))
}

// HandleJobBatch is [HandleJob] for many events in one call, as for another system's bulk API. A
// batch has the first event of each of several aggregates. It fills up to its [BatchSize], and
// waits for that at most 250 ms, or its [Linger].
//
// An error fails every event of the batch, unless it is a [BatchErrors]. The context belongs to
// no single event, so it serves neither [Step] nor [Complete].
func HandleJobBatch[T event.Payload](c *Consumer, h func(context.Context, []event.Event[T]) error, opts ...Option) {
	c.register(typed[T](h == nil, opts, func(r *handler.Handler) {
		r.BatchSize, r.Linger = defaultBatchSize, jobBatchLinger
		r.Job = func(ctx context.Context, ds []handler.Delivery) error {
			err := h(ctx, eventsOf[T](ds))
			if failed, ok := errors.AsType[BatchErrors](err); ok {
				return handler.EventErrors{Whole: err, ByEvent: failed}
			}
			return err
		}
	}))
}

// BatchErrors is the error of a batch job that fails only some of its events. It maps their ids
// to their errors, each of which counts as if a job had returned it for that event alone. The
// other events have succeeded, so an empty one is as good as nil.
type BatchErrors map[string]error

// Error counts the failures, and quotes one.
func (b BatchErrors) Error() string {
	var failed []string
	for id, err := range b {
		if err != nil {
			failed = append(failed, id)
		}
	}
	if len(failed) == 0 {
		return "no event of the batch failed"
	}
	first := slices.Min(failed)
	return fmt.Sprintf("%d of the batch's events failed, such as %s: %v", len(failed), first, b[first])
}

// Step runs do until it has succeeded once for the job's event. Its result is stored at
// once, and later attempts, after a failure, a crash or a replay, get that instead of
// running do again. Use it for a part of a job that is slow or should not be repeated.
//
// The name tells the steps of one job apart, so using one twice in a call is a permanent
// error: in a loop, make each item a part of it.
//
// The result goes through JSON, also the first
// time, and one that would not come back as it went in is a permanent error. It may have
// 1 MiB, and is kept until the event is finished. A crash between do's effect and the store
// still repeats do, so give other systems an idempotency key. Outside a job, Step returns
// an error and does not call do.
func Step[R any](ctx context.Context, name string, do func(context.Context) (R, error)) (R, error) {
	var result R
	stored, err := execute.Step(ctx, name, func(ctx context.Context) ([]byte, error) {
		fresh, err := do(ctx)
		if err != nil {
			return nil, err
		}
		encoded, err := payload.EncodeValue(fresh)
		if err != nil {
			return nil, retry.Permanent(fmt.Errorf("its result cannot be stored: %w", err))
		}
		return encoded, nil
	})
	if err == nil {
		if result, err = payload.DecodeValue[R](stored); err != nil {
			err = retry.Permanent(fmt.Errorf("its stored result is no %T, so give the step a new name: %w", result, err))
		}
	}
	if err != nil {
		return *new(R), fmt.Errorf("step %s: %w", name, err)
	}
	return result, nil
}

// Complete finishes a job's event in one transaction with write, so that what write does,
// events added to an outbox included, takes effect once. Call it last, and return its error.
//
// write runs under the rules of [Handle], and should be brief. While Postgres refuses the claim,
// it is rolled back and called again. Once Complete has returned nil the event is handled,
// whatever the job then returns; if it has failed, so has the job.
// Outside a job, Complete returns an error and does not call write.
func Complete(ctx context.Context, write func(pgx.Tx) error) error {
	if err := execute.Complete(ctx, write); err != nil {
		return fmt.Errorf("inbox.Complete: %w", err)
	}
	return nil
}

package inbox

import (
	"context"
	"fmt"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/event"
	"github.com/kazmaps/eventkit/internal/consume"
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
// another replica may start the same job.
func HandleJob[T event.Payload](c *Consumer, h func(context.Context, event.Event[T]) error, opts ...Option) {
	c.register(typed[T](h == nil, opts, func(handler *consume.Handler) {
		handler.Job = func(ctx context.Context, d consume.Delivery) error { return h(ctx, eventOf[T](d)) }
	}))
}

// Step runs do until it has succeeded once for the job's event. Its result is stored at
// once, and later attempts, after a failure, a crash or a replay, get that instead of
// running do again. Use it for a part of a job that is slow or should not be repeated.
//
// The name tells the steps of one job apart. The result goes through JSON, also the first
// time, and one that would not come back as it went in is a permanent error. It may have
// 1 MiB, and is kept until the event is finished. A crash between do's effect and the store
// still repeats do, so give other systems an idempotency key. Outside a job, Step returns
// an error and does not call do.
func Step[R any](ctx context.Context, name string, do func(context.Context) (R, error)) (R, error) {
	var result R
	stored, err := consume.Step(ctx, name, func(ctx context.Context) ([]byte, error) {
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
// whatever the job then returns. Outside a job, Complete returns an error and does not call write.
func Complete(ctx context.Context, write func(pgx.Tx) error) error {
	if err := consume.Complete(ctx, write); err != nil {
		return fmt.Errorf("inbox.Complete: %w", err)
	}
	return nil
}

package bank

import (
	"context"
	"errors"
	"time"

	"github.com/jackc/pgx/v5"

	"github.com/kazmaps/eventkit/dev/chaos/check"
	"github.com/kazmaps/eventkit/inbox"
)

// job has two steps, and writes its effect with Complete. All that it does goes into the journal.
func (b bookkeeper) job(ctx context.Context, e Entry) error {
	b.called(e)
	run := newToken()
	note := func(act check.Act, step string) {
		b.outside.Note(check.Sighting{Act: act, Group: b.group, Token: e.Token, Run: run, Step: step})
	}
	step := func(name string, do func(context.Context) error) (time.Time, error) {
		ended, err := inbox.Step(ctx, name, func(ctx context.Context) (time.Time, error) {
			note(check.StepRan, name)
			err := do(ctx)
			return time.Now(), err
		})
		if err == nil {
			note(check.StepStored, name)
		}
		return ended, err
	}

	note(check.Began, "")
	if err := b.outside.callProvider(); err != nil {
		return err
	}
	ordered, err := step("order", func(context.Context) error { return nil })
	if err != nil {
		return err
	}
	if !e.Calm && e.Takes == 0 && e.Token%8 == 0 && inbox.Attempt(ctx) == 1 {
		return errors.New("flaky between its steps")
	}
	// The end counts from the first step, so a job that is taken over does not begin anew.
	_, err = step("work", func(ctx context.Context) error {
		for ctx.Err() == nil {
			note(check.Worked, "")
			if Sleep(ctx, 100*time.Millisecond); time.Since(ordered) > e.Takes {
				break
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	return inbox.Complete(ctx, func(tx pgx.Tx) error {
		ctx, cancel := context.WithTimeout(ctx, handlerTimeout)
		defer cancel()
		return b.write(ctx, tx, e)
	})
}

package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/dev/chaos/check"
)

// deployCleanly restarts the consumers in turn, with work under way and nothing going wrong.
// The checker then expects each handler to have been called once.
func (w *world) deployCleanly(ctx context.Context, times int) error {
	w.say("clean rolling deploys: %d", times)
	if err := w.setRate(ctx, 2*trickle); err != nil {
		return err
	}
	for range times {
		for _, r := range w.consumers.regulars() {
			if err := w.occupy(ctx, bank.Entry{Takes: 2 * time.Second, Calm: true}, patience); err != nil {
				return err
			}
			if err := r.restart(ctx, nil); err != nil {
				return err
			}
		}
	}
	if err := w.setRate(ctx, 0); err != nil {
		return err
	}
	bank.Sleep(ctx, time.Second) // the producers finish their round
	err := until(ctx, "the calm's events have taken effect", func(ctx context.Context) error {
		now, err := w.progress(ctx)
		if err == nil && now.effects < now.owed() {
			return errNotYet
		}
		return err
	})
	w.outside.Note(check.Sighting{Act: check.CalmEnded})
	return errors.Join(err, execute(ctx, w.producerDB, "UPDATE orders SET calm = false"))
}

// occupy plants slow jobs, and a few slow transactions, and waits up to limit for the jobs to begin.
func (w *world) occupy(ctx context.Context, job bank.Entry, limit time.Duration) error {
	if _, err := w.plant(ctx, 4, bank.Plain, bank.Entry{Takes: time.Second, Calm: job.Calm}); err != nil {
		return err
	}
	tokens, err := w.plant(ctx, 8, bank.Job, job)
	if err != nil {
		return err
	}
	awhile(ctx, limit, w.consumerDB, `
		SELECT EXISTS (SELECT FROM eventkit.running_jobs JOIN eventkit.parked p USING (event_id, group_name) WHERE token_of(p.record_value) = ANY ($1))
			OR EXISTS (SELECT FROM turns, unnest($1::bigint[]) token WHERE grp = $2 AND account = 'planted-' || token)`, tokens, bank.SingleGroup)
	return nil
}

// plant is Teller.Plant, as soon as Postgres is up.
func (w *world) plant(ctx context.Context, n int, style bank.Style, model bank.Entry) (tokens []int64, err error) {
	err = until(ctx, "events are planted", func(ctx context.Context) (err error) {
		tokens, err = w.teller.Plant(ctx, n, style, model)
		return err
	})
	return tokens, err
}

package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/dev/chaos/check"
)

// plantedApplied asks whether of the planted tokens $1, the group $2 has applied at least $3.
const plantedApplied = `SELECT count(*) >= $3 FROM turns, unnest($1::bigint[]) token WHERE grp = $2 AND account = 'planted-' || token`

// deployCleanly restarts the consumers in turn, with work under way and nothing going wrong.
// The checker then expects each handler to have been called once.
func (w *world) deployCleanly(ctx context.Context, times int) error {
	w.say("clean rolling deploys: %d", times)
	// On a slow machine, events would pile up while the replicas start, and all be applied in the calm.
	if err := w.probe(ctx, w.applied); err != nil {
		return err
	}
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
	return errors.Join(err, execute(ctx, w.producers.db, "UPDATE orders SET calm = false"))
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
	awhile(ctx, limit, w.consumers.db, `
		SELECT EXISTS (SELECT FROM eventkit.running_jobs JOIN eventkit.events e USING (event_id, group_name) WHERE token_of(e.record_value) = ANY ($1))
			OR (`+plantedApplied+`)`, tokens, bank.SingleGroup, 1)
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

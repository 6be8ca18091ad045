package chaos

import (
	"context"
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
	"github.com/kazmaps/eventkit/dev/chaos/check"
)

const isDead = `SELECT EXISTS (SELECT FROM dead_letters WHERE token = $1)`

// lethal plants an event that kills its process, and waits until it is a dead letter.
func lethal(style bank.Style) func(turn, context.Context) error {
	return func(t turn, ctx context.Context) error {
		tokens, err := t.plant(ctx, 1, style, bank.Entry{Poison: true, Lethal: true})
		if err == nil {
			awhile(ctx, patience, t.consumers.db, isDead, tokens[0])
		}
		return err
	}
}

// stopProvider lasts until both a job and a transactional handler are held, and a while longer.
func (t turn) stopProvider(ctx context.Context) error {
	if err := t.outside.Begin(bank.ProviderDown); err != nil {
		return err
	}
	for _, style := range []bank.Style{bank.Job, bank.SQL} {
		if _, err := t.plant(ctx, 4, style, bank.Entry{}); err != nil {
			return err
		}
	}
	awhile(ctx, 2*time.Minute, t.consumers.db, "SELECT count(*) >= 2 FROM eventkit.holds WHERE kind = 'outage'")
	t.linger(ctx, 3*time.Second, 6*time.Second)
	return t.outside.End(bank.ProviderDown)
}

// burst makes more calls due at once than their rate allows, in two groups.
func (t turn) burst(ctx context.Context) error {
	tokens, err := t.plant(ctx, 2*check.RateCalls, bank.Limited, bank.Entry{})
	if err == nil {
		awhile(ctx, 20*time.Second, t.consumers.db, plantedApplied, tokens, bank.SingleGroup, len(tokens))
	}
	return err
}

func (t turn) pauseGroup(ctx context.Context) error { return t.pause(ctx, "--group", t.anyGroup()) }

func (t turn) pauseType(ctx context.Context) error {
	group := t.anyGroup()
	types := bank.Types(group, 0)
	return t.pause(ctx, "--group", group, "--type", types[t.IntN(len(types))])
}

func (t turn) pause(ctx context.Context, what ...string) error {
	t.history.Lock()
	defer t.history.Unlock()
	what = append(what, "--reason", "chaos")
	if err := t.operate(ctx, append([]string{"group", "pause"}, what...)...); err != nil {
		return err
	}
	t.linger(ctx, 3*time.Second, 5*time.Second)
	return t.operate(ctx, append([]string{"group", "resume"}, what...)...)
}

// replayDead makes a dead letter with a successor, and replays all that there are.
func (t turn) replayDead(ctx context.Context) error {
	tokens, err := t.plant(ctx, 1, bank.Style(t.IntN(int(bank.Coalesced)+1)), bank.Entry{Poison: true})
	if err != nil {
		return err
	}
	awhile(ctx, 20*time.Second, t.consumers.db, isDead, tokens[0])
	t.linger(ctx, 0, 2*time.Second)
	return t.replay(ctx)
}

// replay mends the cause of each dead letter so far, and has eventctl replay them all.
func (w *world) replay(ctx context.Context) error {
	err := w.rememberDead(ctx)
	for _, letter := range w.deadSoFar() {
		err = errors.Join(err, w.outside.Begin(bank.Mended(letter.Token)))
	}
	for _, group := range bank.Groups {
		err = errors.Join(err, w.operate(ctx, "dlq", "replay", "--all", "--group", group, "--reason", "mended"))
	}
	return err
}

// rememberDead keeps the database's record of dead letters, which a restore would lose.
func (w *world) rememberDead(ctx context.Context) error {
	return until(ctx, "Postgres lists the dead letters", func(ctx context.Context) error {
		letters, err := check.LoadDeadLetters(ctx, w.consumers.db)
		w.mu.Lock()
		defer w.mu.Unlock()
		for _, letter := range letters {
			w.dead[letter] = true
		}
		return err
	})
}

func (w *world) deadSoFar() []check.DeadLetter {
	w.mu.Lock()
	defer w.mu.Unlock()
	return slices.Collect(maps.Keys(w.dead))
}

// operate runs eventctl on the consumers' database until it succeeds.
func (w *world) operate(ctx context.Context, args ...string) error {
	return every(ctx, time.Second, "eventctl succeeds", func(ctx context.Context) error { return w.eventctl(ctx, w.consumers, args...) })
}

package chaos

import (
	"context"
	"errors"
	"time"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

// plantLethal waits until two events that kill their process, a job's and a transaction's,
// are dead letters.
func (t turn) plantLethal(ctx context.Context) error {
	lethal := bank.Entry{Poison: true, Lethal: true}
	job, jobErr := t.plant(ctx, 1, bank.Job, lethal)
	transaction, transactionErr := t.plant(ctx, 1, bank.SQL, lethal)
	if err := errors.Join(jobErr, transactionErr); err != nil {
		return err
	}
	awhile(ctx, patience, t.consumerDB, "SELECT count(DISTINCT token) = 2 FROM dead_letters WHERE token IN ($1, $2)", job[0], transaction[0])
	return nil
}

// stopProvider lasts until both a job and a transactional handler are held, and a while longer.
func (t turn) stopProvider(ctx context.Context) error {
	if err := t.outside.StopProvider(); err != nil {
		return err
	}
	for _, style := range []bank.Style{bank.Job, bank.SQL} {
		if _, err := t.plant(ctx, 4, style, bank.Entry{}); err != nil {
			return err
		}
	}
	awhile(ctx, 2*time.Minute, t.consumerDB, "SELECT count(*) >= 2 FROM eventkit.holds WHERE kind = 'outage'")
	t.linger(ctx, 3*time.Second, 6*time.Second)
	return t.outside.StartProvider()
}

func (t turn) pauseGroup(ctx context.Context) error { return t.pause(ctx) }

func (t turn) pauseType(ctx context.Context) error {
	types := bank.Types(0)
	return t.pause(ctx, "--type", types[t.IntN(len(types))])
}

func (t turn) pause(ctx context.Context, what ...string) error {
	what = append(what, "--group", bank.Groups[t.IntN(len(bank.Groups))], "--reason", "chaos")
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
	awhile(ctx, 20*time.Second, t.consumerDB, "SELECT EXISTS (SELECT FROM dead_letters WHERE token = $1)", tokens[0])
	t.linger(ctx, 0, 2*time.Second)
	return t.replay(ctx)
}

// replay mends the cause of each dead letter so far, and has eventctl replay them all.
func (w *world) replay(ctx context.Context) error {
	err := execute(ctx, w.consumerDB, "INSERT INTO mended SELECT token FROM dead_letters ON CONFLICT DO NOTHING")
	for _, group := range bank.Groups {
		err = errors.Join(err, w.operate(ctx, "dlq", "replay", "--all", "--group", group, "--reason", "mended"))
	}
	return err
}

// operate runs eventctl on the consumers' database until it succeeds.
func (w *world) operate(ctx context.Context, args ...string) error {
	return every(ctx, time.Second, "eventctl succeeds", func(ctx context.Context) error { return w.eventctl(ctx, "consumer", args...) })
}

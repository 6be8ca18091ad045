package chaos

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/twmb/franz-go/pkg/kadm"

	"github.com/kazmaps/eventkit/dev/chaos/bank"
)

func (t turn) kill(ctx context.Context, r *replica) error {
	r.kill()
	t.linger(ctx, 0, 2*time.Second)
	return r.start()
}

func (t turn) killConsumer(ctx context.Context) error { return t.kill(ctx, t.pick(t.consumers)) }

func (t turn) killRelay(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err != nil {
		return err
	}
	return t.kill(ctx, r)
}

func (t turn) pause(ctx context.Context, r *replica, past time.Duration) error {
	r.signal(syscall.SIGSTOP)
	t.linger(ctx, past, past+2*time.Second)
	r.signal(syscall.SIGCONT)
	t.linger(ctx, time.Second, 2*time.Second) // the zombie gets its chance before the next kill
	return nil
}

func (t turn) pauseRelay(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err != nil {
		return err
	}
	return t.pause(ctx, r, pastLease)
}

func (t turn) pauseConsumer(ctx context.Context) error {
	return t.pause(ctx, t.pick(t.consumers), pastSession)
}

func (t turn) restartRelay(ctx context.Context) error {
	r, err := t.activeRelay(ctx)
	if err != nil {
		return err
	}
	return errors.Join(r.stop(ctx), r.start())
}

func (t turn) visit(ctx context.Context, f fleet) error {
	f.guest().spec.Release = f[0].spec.Release
	if err := f.guest().start(); err != nil {
		return err
	}
	t.linger(ctx, time.Second, 4*time.Second)
	return f.guest().stop(ctx)
}

func (t turn) visitProducers(ctx context.Context) error { return t.visit(ctx, t.producers) }

func (t turn) visitConsumers(ctx context.Context) error { return t.visit(ctx, t.consumers) }

// deploy upgrades one consumer, lets the new types flow while the other still runs
// the old release, and then upgrades that one.
func (t turn) deploy(ctx context.Context) error {
	release := t.consumers[0].spec.Release + 1
	upgrade := func(r *replica) error {
		r.spec.Release = release
		return errors.Join(r.stop(ctx), r.start())
	}
	if err := upgrade(t.consumers[0]); err != nil {
		return err
	}
	// Order is promised only among the types that a group has registered.
	if err := untilTrue(ctx, t.consumerDB, "both groups have registered the new types",
		"SELECT count(*) = $1 FROM eventkit.handlers", len(bank.Groups)*bank.Types(release)); err != nil {
		return err
	}
	if err := execute(ctx, t.producerDB, "UPDATE orders SET release = $1", release); err != nil {
		return err
	}
	t.linger(ctx, 5*time.Second, 8*time.Second)
	return upgrade(t.consumers[1])
}

// rewind moves each committed offset back. Kafka allows that only for an empty group.
func (t turn) rewind(ctx context.Context) error {
	if err := errors.Join(t.consumers[0].stop(ctx), t.consumers[1].stop(ctx)); err != nil {
		return err
	}
	for _, group := range bank.Groups {
		back := 50 + t.Int64N(250)
		err := until(ctx, "the offsets of "+group+" are rewound", func(ctx context.Context) error {
			committed, err := t.admin.FetchOffsets(ctx, group)
			if err = errors.Join(err, committed.Error()); err != nil {
				return err
			}
			var rewound kadm.Offsets
			committed.Each(func(o kadm.OffsetResponse) { rewound.AddOffset(o.Topic, o.Partition, max(0, o.At-back), -1) })
			return t.admin.CommitAllOffsets(ctx, group, rewound)
		})
		if err != nil {
			return err
		}
	}
	return errors.Join(t.consumers[0].start(), t.consumers[1].start())
}

// replayDead waits until there is a dead letter, making one if need be, and replays.
func (t turn) replayDead(ctx context.Context) error {
	const anyDead = "SELECT EXISTS (SELECT FROM eventkit.parked WHERE state = 'dead')"
	if dead, err := number(ctx, t.consumerDB, anyDead+"::int"); err != nil {
		return err
	} else if dead == 0 {
		if err := until(ctx, "a poisoned event is committed", t.teller.Poison); err != nil {
			return err
		}
	}
	if err := untilTrue(ctx, t.consumerDB, "there is a dead letter", anyDead); err != nil {
		return err
	}
	t.linger(ctx, 0, 2*time.Second) // successors gather behind it
	return t.replay(ctx)
}

// replay mends the cause of each dead letter so far, and has eventctl replay them all.
func (w *world) replay(ctx context.Context) error {
	if err := execute(ctx, w.consumerDB, "INSERT INTO mended SELECT token FROM dead_letters ON CONFLICT DO NOTHING"); err != nil {
		return err
	}
	for _, group := range bank.Groups {
		err := until(ctx, "eventctl has replayed for "+group, func(ctx context.Context) error {
			_, err := w.eventctl(ctx, w.consumerDB.Config().ConnString(), "dlq", "replay", "--all", "--group", group, "--reason", "mended")
			return err
		})
		if err != nil {
			return err
		}
	}
	return nil
}
